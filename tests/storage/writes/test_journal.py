"""The journal, and what recovery does with its entries."""

import json

import pytest
from support import leftovers, write
from support.disk import own_files

from runclerk.schemas.errors import Problem
from runclerk.storage.writes import recovery
from runclerk.storage.writes.journal import JournaledFolder, rebind_journal
from runclerk.storage.writes.sidecar import Sidecar

MTIME = 1_700_000_000_123_456_789


def test_entries_come_back_whole_in_order_and_by_kind(open_folder, start):
    first = open_folder.record("a", {"fact": 1}, b"one\n", b"", b"\0two", b"three")
    open_folder.record("b", {})
    last = open_folder.record("a", {"fact": 2})
    open_folder = start()
    assert [
        (entry.sequence, entry.kind, entry.facts["fact"], entry.parts)
        for entry in open_folder.entries("a")
    ] == [
        (first.sequence, "a", 1, [b"one\n", b"", b"\0two", b"three"]),
        (last.sequence, "a", 2, []),
    ]
    assert (
        first[1:] == ("a", {"fact": 1}, [b"one\n", b"", b"\0two", b"three"])
        and len(open_folder.sequences()) == 3
    )
    open_folder.drop(first.sequence, "a")
    assert open_folder.sequences("a") == [last.sequence]


def test_the_order_holds_when_the_clock_is_set_back(open_folder, monkeypatch):
    sequences = [open_folder.record("a", {}).sequence]
    monkeypatch.setattr("time.time_ns", lambda: MTIME)
    sequences += [open_folder.record("a", {}).sequence for _ in range(3)]
    assert open_folder.sequences() == sequences and len(set(sequences)) == 4


def test_a_folder_sees_only_its_own_entries_and_only_while_it_is_owned(open_folder, top, workspace):
    write(workspace / f".runclerk/journal/{open_folder.inode}0.1.a")
    assert open_folder.sequences() == []
    open_folder.record("a", {})
    assert JournaledFolder(open_folder.sidecar, top, ".", "/", lease=True).entries("a") == []
    reader = JournaledFolder(Sidecar(top), open_folder.folder, "one", "one", lease=True)
    assert reader.sequences() == reader.entries("a") == []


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
def test_a_damaged_or_newer_entry_is_never_acted_on(open_folder, workspace, damage):
    open_folder.record("rewrite", {}, b"part")
    (path,) = own_files(workspace, "journal")
    write(path, damage(path.read_bytes()))
    with pytest.raises(Problem) as raised:
        recovery.recover(open_folder)
    assert raised.value.finding[:2] == ("bad-journal", str(path)) and path.exists()


def test_the_metadata_is_written_only_when_it_changes(open_folder, disk, start):
    open_folder.remember(merged_sha="a", written={})
    open_folder.remember(written=None)
    disk.reset()
    open_folder.remember(merged_sha="a")
    assert open_folder.metadata == {"merged_sha": "a"} and not disk.steps
    assert start().metadata == {"merged_sha": "a", "key": "one", "version": 1}


def test_entries_follow_a_workspace_that_was_copied(at_every_step, start, run, workspace):
    def build():
        open_folder = start()
        open_folder.record("gzip", {}, sequence="1")
        write(
            workspace / ".runclerk/journal" / open_folder.journal_name("1", "kept"), "a user's file"
        )
        run.rename(workspace / "original")
        run.mkdir()
        return start()

    def rebind(open_folder):
        rebind_journal(open_folder.sidecar, {open_folder.inode})

    for open_folder in at_every_step(build, rebind):
        rebind(open_folder)
        assert sorted(leftovers(workspace)) == [
            open_folder.journal_name("1", "gzip"),
            open_folder.journal_name("1", "kept"),
        ]


def test_rebinding_passes_over_what_it_cannot_place(open_folder, workspace):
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
    rebind_journal(open_folder.sidecar, {4, open_folder.inode})
    assert set(leftovers(workspace)) == {*others, open_folder.journal_name("1", "gzip")}


def test_only_its_own_entries_count_as_blank_never_a_file_that_a_writer_is_yet_to_fill(
    open_folder, workspace
):
    names = [
        open_folder.journal_name("1", kind)
        for kind in ("swap", "kept", "manifest", "stray", "kept~", "note")
    ]
    for name in [*names, "7.1.swap"]:
        write(workspace / ".runclerk/journal" / name)
    assert open_folder.blank_entries() == names[:1]


def test_where_two_runs_have_had_one_number_each_kept_file_follows_its_own_entry(
    open_folder, workspace
):
    (workspace / "two").mkdir()
    for sequence, folder in (("1", "one"), ("2", "two")):
        write(
            workspace / f".runclerk/journal/7.{sequence}.gzip",
            {"version": 1, "folder": folder, "parts": []},
        )
        write(workspace / f".runclerk/journal/7.{sequence}.kept")
    write(workspace / ".runclerk/journal/7.3.manifest")
    rebind_journal(open_folder.sidecar, ())
    two = (workspace / "two").stat().st_ino
    assert open_folder.sequences() == ["1", "1"]
    assert {f"{two}.2.gzip", f"{two}.2.kept", f"{two}.3.manifest"} < set(leftovers(workspace))
