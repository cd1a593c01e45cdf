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
def displaced(site):
    files = manifests.Displaced(site.sidecar)
    yield files
    files.sweep(closing=True)


def update(site, displaced, *, durable=True):
    return manifests.write(site, displaced, "index.json", site.folder.read("index.json"), b"new", durable=durable)


def late(site):
    return list(manifests.late_versions(site, 1000).values())


@pytest.fixture
def open_under_way(file):
    """An agent's open() that found the manifest before the exchange, and returns only when this is called."""
    found = os.open(file, os.O_PATH)
    yield lambda: open(f"/proc/self/fd/{found}", "r+b", buffering=0)  # noqa: SIM115
    os.close(found)


@pytest.mark.parametrize(("exists", "swap"), [(False, "exchange"), (True, "exchange"), (True, "rename")])
@pytest.mark.parametrize("durable", [True, False])
def test_an_undisturbed_write(site, displaced, run, disk, workspace, exists, swap, durable):
    site.sidecar._swap = swap
    file = run / "index.json"
    if exists:
        write(file, "old").chmod(0o640)
    set_times(run, MTIME)
    assert update(site, displaced, durable=durable) == stamp_of(file.stat())
    assert file.read_bytes() == b"new" and run.stat().st_mtime_ns == MTIME < file.stat().st_mtime_ns
    assert not exists or file.stat().st_mode & 0o777 == 0o640
    assert ("fsync staging/*" in disk.steps) == ("fsync one" in disk.steps) == durable
    assert len(displaced) == (exists and swap == "exchange")
    assert not displaced.sweep() and not late(site) and not leftovers(workspace)


@pytest.mark.parametrize("content", [b"theirs", None])
def test_a_save_or_deletion_since_the_read_calls_it_off(site, displaced, file, disk, workspace, content):
    disk.before(r"write staging/\*", lambda: write(file, content) if content else file.unlink())
    with pytest.raises(Busy):
        update(site, displaced)
    assert (file.read_bytes() if file.exists() else None) == content and not leftovers(workspace)


@pytest.mark.parametrize(("code", "error"), [(errno.ENOENT, Busy), (errno.EIO, OSError)])
def test_a_failed_exchange_leaves_nothing(site, displaced, file, disk, workspace, code, error):
    disk.fail(EXCHANGE, code)
    with pytest.raises(error):
        update(site, displaced)
    assert file.read_bytes() == b"old" and not leftovers(workspace)


@pytest.mark.parametrize("save", [write, save_by_rename])
def test_a_save_at_the_instant_of_the_exchange_is_kept_for_merging(site, displaced, file, disk, save):
    disk.before(EXCHANGE, lambda: save(file, b"OLD"))
    update(site, displaced)
    assert late(site) == [b"OLD"]


def test_a_version_that_an_agent_holds_is_merged_once_it_lets_go_even_after_a_restart(site, displaced, file, start):
    with open(file, "ab") as agent:
        update(site, displaced)
        displaced.sweep(closing=True)
        site = start()
        recovery.recover(site)
        assert not late(site)
        agent.write(b" and a row")
    assert late(site) == [b"old and a row"]


@pytest.mark.parametrize(("lease", "seconds"), [(True, 0.9), (False, 9)])
@pytest.mark.parametrize("text", [b"OLD", b"old and a row"])
def test_a_write_through_an_open_that_was_under_way_is_saved_once(start, open_under_way, clock, lease, seconds, text):
    site = start(lease=lease)
    displaced = manifests.Displaced(site.sidecar)
    update(site, displaced)
    clock.advance(seconds)
    assert not displaced.sweep()
    with open_under_way() as agent:
        agent.write(text)
        os.utime(agent.fileno(), ns=(MTIME, MTIME))
    assert displaced.sweep() == {"one"} and not displaced.sweep() and late(site) == [text]
    clock.advance(seconds / 4)
    assert not displaced.sweep() and not len(displaced)


def test_it_is_watched_for_as_long_as_that_agent_holds_it(site, displaced, open_under_way, clock):
    update(site, displaced)
    with open_under_way() as agent:
        agent.write(b"half ")
        clock.advance()
        assert not displaced.sweep()
        agent.write(b"and whole")
    assert displaced.sweep() == {"one"} and late(site) == [b"half and whole"]


def test_on_closing_what_it_has_written_so_far_is_saved(site, displaced, open_under_way):
    update(site, displaced)
    before = len(os.listdir("/proc/self/fd"))
    with open_under_way() as agent:
        agent.write(b"so far")
        assert displaced.sweep(closing=True) == {"one"}
    assert late(site) == [b"so far"] and not len(displaced) and len(os.listdir("/proc/self/fd")) == before - 1


def test_nothing_is_saved_into_a_workspace_that_was_given_up(site, displaced, open_under_way, workspace):
    update(site, displaced)
    with open_under_way() as agent:
        agent.write(b"late row")
    site.sidecar.release()
    displaced.sweep(closing=True)
    assert not leftovers(workspace)


def test_in_a_crowd_the_newest_stay_open(site, displaced, file, monkeypatch):
    monkeypatch.setattr(manifests, "_MOST_LINGERING", 4)
    for _ in range(4):
        update(site, displaced)
    assert not displaced.crowded
    found = os.open(file, os.O_PATH)
    update(site, displaced)
    assert displaced.crowded and not displaced.sweep() and len(displaced) == 2
    with open(f"/proc/self/fd/{found}", "ab") as agent:
        agent.write(b" row")
    os.close(found)
    assert displaced.sweep() == {"one"}


def test_merged_versions_are_kept_for_agents_that_read_the_manifest_without_them(site, clock, workspace):
    write(workspace / ".runclerk/journal" / site.journal_name("1", "manifest"), "merged")
    clock.stop(after=own_files(workspace, "journal")[0])
    for left in (5, 2.5):
        assert manifests.let_go(site, ["1", "absent"], 5) == left and late(site) == [b"merged"]
        clock.advance(2.5)
    assert manifests.let_go(site, ["1"], 5) is None and not leftovers(workspace)


@pytest.mark.parametrize("flags", [True, False], ids=["exchange", "plain renames"])
def test_wherever_it_is_stopped_a_held_version_is_not_lost(at_every_step, start, run, disk, flags):
    disk.has_rename_flags = flags
    file, agents = run / "index.json", []

    def build():
        agents.append(open(write(file, "old"), "ab"))  # noqa: SIM115
        return start()

    for site in at_every_step(build, lambda site: update(site, manifests.Displaced(site.sidecar))):
        agents[-1].write(b" and a row")
        for agent in agents:
            agent.close()
        recovery.recover(site)
        assert b"old and a row" in [file.read_bytes(), *late(site)] and file.read_bytes() in (b"new", b"old and a row")


def test_on_fat_each_late_version_is_kept(site, displaced, file, disk):
    site.sidecar._swap = "rename"
    for text in ("first", "second"):
        disk.before(r"rename staging/\* one/", lambda text=text: write(file, text))
        update(site, displaced)
    assert late(site) == [b"first", b"second"]


def test_no_file_is_added_during_a_sweep_which_would_drop_it(site, displaced, file, open_under_way, disk):
    def add_from_another_thread():
        adding.start()
        adding.join(0.05)
        assert adding.is_alive()

    update(site, displaced)
    with open_under_way() as agent, open(file) as another:
        agent.write(b"a late row")
        adding = threading.Thread(target=displaced.add, args=(site, another.fileno(), file.stat()))
        disk.before("pread", add_from_another_thread)
        displaced.sweep(closing=True)
        adding.join()
    assert len(displaced) == 1
