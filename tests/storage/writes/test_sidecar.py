"""`.runclerk/`: the owner's lock, staging, memos and rescued files."""

import errno
import os
import shutil

import pytest
from support import leftovers, write
from support.disk import own_files, rescued, set_times

from runclerk.storage.state.app_paths import AppPaths
from runclerk.storage.system import locks
from runclerk.storage.writes.observed_sidecar import OutsideSidecar, passing_sidecar
from runclerk.storage.writes.sidecar import WORKSPACE_KEY, OwnedElsewhere, Sidecar, unique


@pytest.fixture
def sidecar(open_folder):
    return open_folder.sidecar


def test_a_second_owner_is_refused_and_touches_nothing(sidecar, top, workspace, clock):
    second = Sidecar(top)
    with sidecar.staged() as (name, _), pytest.raises(OwnedElsewhere) as raised:
        try:
            second.acquire()
        finally:
            assert sidecar.staging.names() == [name]
    assert (
        raised.value.finding[:2] == ("owned-elsewhere", str(workspace)) and raised.value.pid is None
    )
    assert sidecar.owned and not second.owned and not second.intact() and not clock.slept


def test_it_can_wait_for_the_owner_to_finish(sidecar, top, clock):
    second = Sidecar(top)
    with pytest.raises(OwnedElsewhere):
        second.acquire(timeout=1)
    assert 1 <= clock.slept < 1.1
    clock.on_sleep = sidecar.release
    second.acquire(timeout=1)
    assert second.owned and not sidecar.owned
    second.release()


def test_a_daemon_signs_the_lock_and_is_named_while_it_lives(
    sidecar, top, workspace, held_elsewhere, monkeypatch
):
    assert (workspace / ".runclerk/lock").read_bytes() == b""
    with held_elsewhere(workspace / "other") as daemon, monkeypatch.context() as patch:
        patch.setattr(os, "getpid", lambda: daemon.pid)
        sidecar.acquire(sign=True)
        with top.open_file(".runclerk/lock") as lock:
            assert locks.signer(lock) is None
        patch.undo()
        with pytest.raises(OwnedElsewhere, match=str(daemon.pid)) as raised:
            Sidecar(top).acquire()
    assert raised.value.pid == daemon.pid and daemon.returncode == 0
    with top.open_file(".runclerk/lock") as lock:
        assert locks.signer(lock) is None


@pytest.mark.parametrize("content", ["", "words", "9999999999"])
def test_a_damaged_lock_file_names_no_one(top, workspace, content):
    write(workspace / "lock", content)
    with top.open_file("lock") as lock:
        assert locks.signer(lock) is None


def test_a_full_disk_does_not_keep_the_owner_out(sidecar, disk):
    disk.fail("pwrite lock", errno.ENOSPC)
    sidecar.acquire(sign=True)
    assert sidecar.intact()


def test_it_hides_from_git_unless_the_user_says_otherwise(sidecar, workspace):
    assert (workspace / ".runclerk/.gitignore").read_text() == "*\n"
    write(workspace / ".runclerk/.gitignore", "lock\n")
    sidecar.acquire()
    assert (workspace / ".runclerk/.gitignore").read_text() == "lock\n"


@pytest.mark.parametrize("part", ["lock", "staging", "journal"])
def test_it_notices_that_a_part_was_deleted_or_replaced(sidecar, workspace, part):
    assert sidecar.intact()
    (workspace / ".runclerk" / part).rename(workspace / "away")
    assert not sidecar.intact()
    write(workspace / ".runclerk" / part)
    assert not sidecar.intact()


def test_a_new_owner_clears_staging_but_not_the_journal(sidecar, workspace):
    write(workspace / ".runclerk/staging/half-made", "x")
    write(workspace / ".runclerk/staging/folder/file", "x")
    write(workspace / ".runclerk/journal/1.2.kept", "x")
    sidecar.acquire()
    assert leftovers(workspace) == ["folder", "1.2.kept"] and not rescued(workspace)


def test_a_staged_file_is_new_and_goes_unless_it_is_renamed(sidecar, workspace):
    with sidecar.staged() as (name, descriptor), sidecar.staged() as (other, _):
        assert (
            name != other
            and os.fstat(descriptor).st_mode == write(workspace / "plain").stat().st_mode
        )
    assert not leftovers(workspace)
    with pytest.raises(OSError, match="Bad file"):
        os.fstat(descriptor)


def test_a_private_files_copy_is_private_from_the_start(sidecar, workspace, disk):
    private, modes = write(workspace / "private"), []
    private.chmod(0o400)
    disk.before("fchmod", lambda: modes.append(os.fstat(disk.descriptor).st_mode & 0o777))
    with sidecar.staged(private.stat()) as (_, descriptor):
        assert [*modes, os.fstat(descriptor).st_mode & 0o777] == [0o600, 0o400]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can make another user's file")
def test_a_staged_file_has_the_owner_of_its_model_or_of_the_folder(sidecar, workspace):
    os.chown(write(workspace / "model"), 4242, 4343)
    os.chown(workspace / ".runclerk/staging", 4444, 4545)
    with sidecar.staged((workspace / "model").stat()) as (_, like), sidecar.staged() as (_, plain):
        assert [(os.fstat(file).st_uid, os.fstat(file).st_gid) for file in (like, plain)] == [
            (4242, 4343),
            (4444, 4545),
        ]


def test_its_own_files_reach_the_disk_before_their_names_do(sidecar, disk):
    sidecar.put(sidecar.journal, "1.2.kind", b"one ", b"two")
    assert sidecar.journal.read_bytes("1.2.kind") == b"one two"
    assert sidecar.journal.stat("1.2.kind").st_mtime > 10**9
    disk.assert_order(
        r"write staging/\*",
        r"fsync staging/\*",
        r"rename staging/\* journal/\*.kind",
        "fsync journal",
    )


def test_names_differ_within_one_tick_of_the_clock(monkeypatch):
    monkeypatch.setattr("time.time_ns", lambda: 1)
    assert len({unique() for _ in range(3)}) > 1


def test_metadata_files_are_kept_apart_by_key(sidecar, workspace):
    keys = "one", "two/../caf\udce9", WORKSPACE_KEY
    for key in keys:
        sidecar.write_metadata(key, {"about": key})
    sidecar.forget("one")
    assert [sidecar.metadata(key).get("about") for key in keys] == [None, *keys[1:]]
    assert sidecar.metadata(keys[1])["key"] == keys[1]


def test_metadata_files_of_the_first_release_are_found(sidecar, workspace):
    write(workspace / ".runclerk/workspace.json", {"version": 1, "a": 1})
    write(
        workspace / ".runclerk/runs/7692c3ad3540bb803c020b3aee66cd88.json", {"version": 1, "a": 2}
    )
    assert (sidecar.metadata(WORKSPACE_KEY)["a"], sidecar.metadata("one")["a"]) == (1, 2)


@pytest.mark.parametrize("content", ["", "{", "[]", '{"version": 99}', "[" * 5000], ids=range(5))
def test_a_damaged_or_newer_metadata_is_empty(sidecar, workspace, content):
    write(workspace / ".runclerk/workspace.json", content)
    assert sidecar.metadata(WORKSPACE_KEY) == {}


def test_rescued_files_never_replace_each_other_and_are_findings_until_deleted(
    sidecar, top, workspace
):
    assert not sidecar.rescues_changed()
    for content in ("first", "second"):
        write(workspace / "file", content)
        sidecar.rescue(top, "file", "x" * 300 + "/out/a.log")
    assert rescued(workspace) == [b"first", b"second"] and sidecar.rescues_changed()
    paths = own_files(workspace, "rescued", "*-out-a.log")
    assert [finding[:2] for finding in sidecar.rescue_findings()] == [
        ("rescued", str(path)) for path in paths
    ]
    assert not sidecar.rescues_changed()
    shutil.rmtree(workspace / ".runclerk/rescued")
    assert sidecar.rescues_changed() and not sidecar.rescue_findings()


def test_a_file_of_its_own_can_take_the_mode_and_mtime_of_a_users(sidecar, workspace):
    write(workspace / "model").chmod(0o400)
    sidecar.put(sidecar.journal, "a", b"text", like=(workspace / "model").stat(), mtime_ns=10**18)
    assert (sidecar.journal.stat("a").st_mode & 0o777, sidecar.journal.stat("a").st_mtime_ns) == (
        0o400,
        10**18,
    )


def test_a_mode_that_could_not_be_set_is_an_error(sidecar, workspace, disk):
    disk.fail("fchmod")
    with pytest.raises(OSError, match="Input/output"), sidecar.staged(workspace.stat()):
        pass


def test_a_name_in_staging_is_never_used_twice(sidecar, monkeypatch):
    monkeypatch.setattr("runclerk.storage.writes.sidecar.unique", lambda: "same")
    with sidecar.staged(), pytest.raises(FileExistsError), sidecar.staged():
        pass


def test_a_rescued_file_is_on_disk_in_its_new_place(sidecar, top, workspace, disk):
    write(workspace / "file")
    sidecar.rescue(top, "file", "file")
    disk.assert_order("move file rescued/.*", "fsync rescued")


def test_only_the_metadata_files_of_other_keys_are_forgotten(sidecar):
    assert not sidecar.metadata_apart_from(["one"])
    for key in ("one", "gone"):
        sidecar.write_metadata(key, {})
    for name in sidecar.metadata_apart_from(["one"]):
        sidecar.forget_named(name)
    assert sidecar.metadata("one") and not sidecar.metadata("gone")


def test_a_disk_that_invents_modes_is_known_by_the_lock(sidecar, workspace):
    lock = workspace / ".runclerk/lock"
    for mode, invented in ((0o666, False), (0o601, True)):
        lock.chmod(mode)
        assert sidecar.invents_modes() is invented
    lock.unlink()
    assert not sidecar.invents_modes()


def test_an_outside_one_writes_nothing_in_the_workspace_and_has_one_owner(workspace):
    first, second, other = (
        OutsideSidecar(AppPaths.find(), f"{workspace}{ending}") for ending in ("", "", "#other")
    )
    before = os.listdir("/proc/self/fd")
    assert first.metadata("one") == {} and first.rescue_findings() == []
    for owner in (first, first, other):
        owner.acquire()
    first.write_metadata("one", {"a": 1})
    with pytest.raises(OwnedElsewhere) as raised:
        second.acquire()
    assert raised.value.finding.path == str(workspace)
    assert (first.metadata("one")["a"], second.metadata("one")["a"], other.metadata("one")) == (
        1,
        1,
        {},
    )
    first.release()
    other.release()
    other.discard()
    assert second.metadata("one") and not os.path.exists(other.top.path)
    assert not os.listdir(workspace) and os.listdir("/proc/self/fd") == before
    assert os.stat(AppPaths.find().state).st_mode & 0o777 == 0o700


@pytest.mark.parametrize("holds", [None, "rescued/file", "journal/1.2.kept"])
def test_a_passing_one_goes_again_unless_it_holds_something(top, workspace, holds):
    set_times(workspace, 10**18)
    with passing_sidecar(top) as sidecar:
        assert sidecar.owned
        if holds:
            write(workspace / ".runclerk" / holds)
    assert (workspace / ".runclerk" / (holds or "")).exists() == bool(holds)
    assert not sidecar.owned and workspace.stat().st_mtime_ns == 10**18
