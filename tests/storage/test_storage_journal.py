"""The journal, and what recovery does with its entries."""

import json
from contextlib import suppress

import pytest
from disk import Crash, own_files, set_times
from support import leftovers, write

from runclerk.schemas.errors import Problem
from runclerk.storage import recovery
from runclerk.storage.change import Change, nothing_logged
from runclerk.storage.journal import JournaledFolder, rebind_journal
from runclerk.storage.sidecar import fingerprint

MTIME = 1_700_000_000_123_456_789


def test_entries_come_back_whole_in_order_and_by_kind(site, start):
    first = site.record("a", {"fact": 1}, b"one\n", b"", b"\0two", b"three")
    site.record("b", {})
    last = site.record("a", {"fact": 2})
    site = start()
    assert [(entry.sequence, entry.kind, entry.facts["fact"], entry.parts) for entry in site.entries("a")] == [
        (first.sequence, "a", 1, [b"one\n", b"", b"\0two", b"three"]),
        (last.sequence, "a", 2, []),
    ]
    assert first[1:] == ("a", {"fact": 1}, [b"one\n", b"", b"\0two", b"three"]) and len(site.sequences()) == 3
    site.drop(first.sequence, "a")
    assert site.sequences("a") == [last.sequence]


def test_the_order_holds_when_the_clock_is_set_back(site, monkeypatch):
    sequences = [site.record("a", {}).sequence for _ in range(2)]
    monkeypatch.setattr("time.time_ns", lambda: MTIME)
    sequences += [site.record("a", {}).sequence for _ in range(3)]
    assert site.sequences() == sequences and len(set(sequences)) == 5


def test_a_folder_sees_only_its_own_entries_and_only_while_it_is_owned(site, top, workspace):
    write(workspace / f".runclerk/journal/{site.inode}0.1.a")
    assert site.sequences() == []
    site.record("a", {})
    assert JournaledFolder(site.sidecar, top, ".", "/", lease=True).entries("a") == []
    site.sidecar.release()
    assert site.sequences() == site.entries("a") == []


@pytest.mark.parametrize(
    "damage",
    [
        lambda entry: entry[:-1],
        lambda entry: entry + b"x",
        lambda entry: entry.replace(b'"version": 1', b'"version": 99'),
        lambda entry: b"[]",
        lambda entry: b"{}",
    ],
)
def test_a_damaged_or_newer_entry_is_never_acted_on(site, workspace, damage):
    site.record("rewrite", {}, b"part")
    (path,) = own_files(workspace, "journal")
    write(path, damage(path.read_bytes()))
    with pytest.raises(Problem) as raised:
        recovery.recover(site)
    assert raised.value.finding[:2] == ("bad-journal", str(path)) and path.exists()


def test_the_memo_is_written_only_when_it_changes(site, disk, start):
    site.remember(merged_sha="a", written={})
    site.remember(written=None)
    disk.reset()
    site.remember(merged_sha="a")
    assert site.memo == {"merged_sha": "a"} and not disk.steps
    assert start().memo == {"merged_sha": "a", "key": "one", "version": 1}


def test_a_changes_effects_say_what_was_written_and_where_the_log_ended(site, run):
    write(run / "log", "12345")
    site.remember(written={"other.md": {}})
    effects = Change("a.md", b"old", b"newer", "log", b"line\n").effects(site, site.identity)
    version = {"sha": fingerprint(b"newer"), "size": 5, "identity": site.identity}
    assert effects == {"log_path": "log", "log_offset": 5, "memo": {"written": {"other.md": {}, "a.md": version}}}
    assert site.identity[0] == run.stat().st_ino and nothing_logged(site, effects)
    write(run / "log", "123456")
    assert not nothing_logged(site, effects) and nothing_logged(site, {**effects, "log_path": ""})


def test_entries_follow_a_workspace_that_was_copied(at_every_step, start, run, workspace):
    def build():
        site = start()
        site.record("gzip", {}, sequence="1")
        write(workspace / ".runclerk/journal" / site.journal_name("1", "kept"), "a user's file")
        run.rename(workspace / "original")
        run.mkdir()
        return start()

    def rebind(site):
        rebind_journal(site.sidecar, {site.inode})

    for site in at_every_step(build, rebind):
        rebind(site)
        assert sorted(leftovers(workspace)) == [site.journal_name("1", "gzip"), site.journal_name("1", "kept")]


def test_rebinding_passes_over_what_it_cannot_place(site, workspace):
    entry = json.dumps({"version": 1, "folder": "one", "parts": []}) + "\n"
    others = {
        "1.1.gzip": "damaged",
        "2.1.gzip": entry.replace("one", "gone"),
        "3.1.kept": entry,  # A user's file, whatever it holds.
        "4.1.gzip": entry,  # Its folder was only renamed.
        "stranger": entry,
    }
    for name, content in {**others, "5.1.gzip": entry}.items():
        write(workspace / ".runclerk/journal" / name, content)
    rebind_journal(site.sidecar, {4, site.inode})
    assert set(leftovers(workspace)) == {*others, site.journal_name("1", "gzip")}


def test_recovery_deletes_a_kept_file_only_if_no_entry_wants_it(site, workspace):
    site.record("gzip", {}, sequence="1")
    for name in (site.journal_name("1", "kept"), site.journal_name("2", "kept"), "7.3.kept", "7.4.kept~"):
        write(workspace / ".runclerk/journal" / name, "text")
    assert recovery.recover(site) is False
    assert site.sequences("kept") == ["1"] and {"7.3.kept", "7.4.kept~"} < set(leftovers(workspace))


@pytest.mark.parametrize(("later", "restored"), [(1.5, True), (2.5, False)])
def test_a_folders_mtime_is_put_back_after_a_crash_unless_it_is_someone_elses(
    site, run, disk, start, clock, workspace, later, restored
):
    set_times(run, MTIME)
    clock.stop(after=run)
    disk.crash("unlink journal")
    with suppress(Crash), recovery.folder_mtime_journalled(site):
        set_times(run, run.stat().st_ctime_ns + int(later * 10**9))
    recovery.recover(start())
    assert (run.stat().st_mtime_ns == MTIME) == restored and not leftovers(workspace)


def test_without_a_crash_no_entry_is_left(site, workspace):
    with recovery.folder_mtime_journalled(site):
        assert leftovers(workspace)
    assert not leftovers(workspace)


def test_a_change_to_the_whole_file_fits_nothing_longer():
    assert Change("a", b"old", b"").fits(b"old and more") and not Change("a", b"old", b"").fits(b"ol")
    assert Change("a", b"old", b"", whole=True).fits(b"old") and not Change("a", b"old", b"", whole=True).fits(b"old!")
