"""Replacing a manifest that agents edit too: whatever lands on the displaced version is kept."""

import errno
import os
import threading

import pytest
from support import leftovers, write
from support.disk import own_files, save_by_rename, set_times

from runclerk.schemas.errors import Busy
from runclerk.storage.folder import stamp_of
from runclerk.storage.writes import manifests, recovery

MTIME = 1_700_000_000_123_456_789
EXCHANGE = r"exchange journal/\*.manifest one/index.json"


@pytest.fixture
def file(run):
    return write(run / "index.json", "old")


@pytest.fixture
def displaced(open_folder):
    files = manifests.Displaced(open_folder.sidecar)
    yield files
    files.sweep(closing=True)


def update(open_folder, displaced, *, durable=True):
    return manifests.write(
        open_folder,
        displaced,
        "index.json",
        open_folder.folder.read("index.json"),
        b"new",
        durable=durable,
    )


def late(open_folder):
    return list(manifests.late_versions(open_folder, 1000).values())


@pytest.fixture
def open_under_way(file):
    """An agent's open() that found the manifest before the exchange, and returns only when this is
    called.
    """
    found = os.open(file, os.O_PATH)
    yield lambda: open(f"/proc/self/fd/{found}", "r+b", buffering=0)  # noqa: SIM115
    os.close(found)


@pytest.mark.parametrize(
    ("exists", "swap"), [(False, "exchange"), (True, "exchange"), (True, "rename")]
)
@pytest.mark.parametrize("durable", [True, False])
def test_an_undisturbed_write(open_folder, displaced, run, disk, workspace, exists, swap, durable):
    open_folder.sidecar._swap = swap
    file = run / "index.json"
    if exists:
        write(file, "old").chmod(0o640)
    set_times(run, MTIME)
    assert update(open_folder, displaced, durable=durable) == stamp_of(file.stat())
    assert file.read_bytes() == b"new" and run.stat().st_mtime_ns == MTIME < file.stat().st_mtime_ns
    assert not exists or file.stat().st_mode & 0o777 == 0o640
    assert ("fsync staging/*" in disk.steps) == ("fsync one" in disk.steps) == durable
    assert len(displaced) == (exists and swap == "exchange")
    assert not displaced.sweep() and not late(open_folder) and not leftovers(workspace)


@pytest.mark.parametrize("content", [b"theirs", None])
def test_a_save_or_deletion_since_the_read_calls_it_off(
    open_folder, displaced, file, disk, workspace, content
):
    disk.before(r"write staging/\*", lambda: write(file, content) if content else file.unlink())
    with pytest.raises(Busy):
        update(open_folder, displaced)
    assert (file.read_bytes() if file.exists() else None) == content and not leftovers(workspace)


@pytest.mark.parametrize(("code", "error"), [(errno.ENOENT, Busy), (errno.EIO, OSError)])
def test_a_failed_exchange_leaves_nothing(
    open_folder, displaced, file, disk, workspace, code, error
):
    disk.fail(EXCHANGE, code)
    with pytest.raises(error):
        update(open_folder, displaced)
    assert file.read_bytes() == b"old" and not leftovers(workspace)


@pytest.mark.parametrize("save", [write, save_by_rename])
def test_a_save_at_the_instant_of_the_exchange_is_kept_for_merging(
    open_folder, displaced, file, disk, save
):
    disk.before(EXCHANGE, lambda: save(file, b"OLD"))
    update(open_folder, displaced)
    assert late(open_folder) == [b"OLD"]


def test_a_version_that_an_agent_holds_is_merged_once_it_lets_go_even_after_a_restart(
    open_folder, displaced, file, start
):
    with open(file, "ab") as agent:
        update(open_folder, displaced)
        displaced.sweep(closing=True)
        open_folder = start()
        recovery.recover(open_folder)
        assert not late(open_folder)
        agent.write(b" and a row")
    assert late(open_folder) == [b"old and a row"]


@pytest.mark.parametrize(("lease", "seconds"), [(True, 0.9), (False, 9)])
@pytest.mark.parametrize("text", [b"OLD", b"old and a row"])
def test_a_write_through_an_open_that_was_under_way_is_saved_once(
    start, open_under_way, clock, lease, seconds, text
):
    open_folder = start(lease=lease)
    displaced = manifests.Displaced(open_folder.sidecar)
    update(open_folder, displaced)
    clock.advance(seconds)
    assert not displaced.sweep()
    with open_under_way() as agent:
        agent.write(text)
        os.utime(agent.fileno(), ns=(MTIME, MTIME))
    assert displaced.sweep() == {"one"} and not displaced.sweep() and late(open_folder) == [text]
    clock.advance(seconds / 4)
    assert not displaced.sweep() and not len(displaced)


def test_it_is_watched_for_as_long_as_that_agent_holds_it(
    open_folder, displaced, open_under_way, clock
):
    update(open_folder, displaced)
    with open_under_way() as agent:
        agent.write(b"half ")
        clock.advance()
        assert not displaced.sweep()
        agent.write(b"and whole")
    assert displaced.sweep() == {"one"} and late(open_folder) == [b"half and whole"]


def test_on_closing_what_it_has_written_so_far_is_saved(open_folder, displaced, open_under_way):
    update(open_folder, displaced)
    before = len(os.listdir("/proc/self/fd"))
    with open_under_way() as agent:
        agent.write(b"so far")
        assert displaced.sweep(closing=True) == {"one"}
    assert (
        late(open_folder) == [b"so far"]
        and not len(displaced)
        and len(os.listdir("/proc/self/fd")) == before - 1
    )


def test_nothing_is_saved_into_a_workspace_that_was_given_up(
    open_folder, displaced, open_under_way, workspace
):
    update(open_folder, displaced)
    with open_under_way() as agent:
        agent.write(b"late row")
    open_folder.sidecar.release()
    displaced.sweep(closing=True)
    assert not leftovers(workspace)


def test_in_a_crowd_the_newest_stay_open(open_folder, displaced, file, monkeypatch):
    monkeypatch.setattr(manifests, "_MOST_LINGERING", 4)
    for _ in range(4):
        update(open_folder, displaced)
    assert not displaced.crowded
    found = os.open(file, os.O_PATH)
    update(open_folder, displaced)
    assert displaced.crowded and not displaced.sweep() and len(displaced) == 2
    with open(f"/proc/self/fd/{found}", "ab") as agent:
        agent.write(b" row")
    os.close(found)
    assert displaced.sweep() == {"one"}


def test_merged_versions_are_kept_for_agents_that_read_the_manifest_without_them(
    open_folder, clock, workspace
):
    write(workspace / ".runclerk/journal" / open_folder.journal_name("1", "manifest"), "merged")
    clock.stop(after=own_files(workspace, "journal")[0])
    for left in (5, 2.5):
        assert manifests.let_go(open_folder, ["1", "absent"], 5) == left and late(open_folder) == [
            b"merged"
        ]
        clock.advance(2.5)
    assert manifests.let_go(open_folder, ["1"], 5) is None and not leftovers(workspace)


@pytest.mark.parametrize("flags", [True, False], ids=["exchange", "plain renames"])
def test_wherever_it_is_stopped_a_held_version_is_not_lost(at_every_step, start, run, disk, flags):
    disk.has_rename_flags = flags
    file, agents = run / "index.json", []

    def build():
        agents.append(open(write(file, "old"), "ab"))  # noqa: SIM115
        return start()

    for open_folder in at_every_step(
        build, lambda open_folder: update(open_folder, manifests.Displaced(open_folder.sidecar))
    ):
        agents[-1].write(b" and a row")
        for agent in agents:
            agent.close()
        recovery.recover(open_folder)
        assert b"old and a row" in [
            file.read_bytes(),
            *late(open_folder),
        ] and file.read_bytes() in (b"new", b"old and a row")


def test_on_fat_each_late_version_is_kept(open_folder, displaced, file, disk):
    open_folder.sidecar._swap = "rename"
    for text in ("first", "second"):
        disk.before(r"rename staging/\* one/", lambda text=text: write(file, text))
        update(open_folder, displaced)
    assert late(open_folder) == [b"first", b"second"]


def test_no_file_is_added_during_a_sweep_which_would_drop_it(
    open_folder, displaced, file, open_under_way, disk
):
    def add_from_another_thread():
        adding.start()
        adding.join(0.05)
        assert adding.is_alive()

    update(open_folder, displaced)
    with open_under_way() as agent, open(file) as another:
        agent.write(b"a late row")
        adding = threading.Thread(
            target=displaced.add, args=(open_folder, another.fileno(), file.stat())
        )
        disk.before("pread", add_from_another_thread)
        displaced.sweep(closing=True)
        adding.join()
    assert len(displaced) == 1
