"""Who has a file open, and keeping them out for a moment."""

import errno
import fcntl
import os
import signal

import pytest
from support import write

from runclerk.schemas.errors import Busy
from runclerk.storage.system.leases import has_writer, open_for_writing, sole_access


@pytest.fixture
def file(workspace):
    return write(workspace / "a", "text")


def can_open(path):
    try:
        os.close(os.open(path, os.O_WRONLY | os.O_NONBLOCK))
    except BlockingIOError:
        return False
    return True


def test_a_lease_keeps_openers_out_until_it_ends_and_they_do_not_kill_its_holder(file):
    with open(file, "r+b") as ours:
        with sole_access(ours.fileno(), "a") as leased:
            assert leased and fcntl.fcntl(ours, fcntl.F_GETSIG) == signal.SIGURG
            assert not can_open(file)
        assert can_open(file)


def test_it_waits_out_a_writer_that_closes_soon_but_not_one_that_stays(file, clock):
    with open(file, "r+b") as ours, open(file, "ab") as writer:
        with pytest.raises(Busy), sole_access(ours.fileno(), "a"):
            pass
        assert 0 < clock.slept < 0.1
        clock.on_sleep = writer.close
        with sole_access(ours.fileno(), "a") as leased:
            assert leased


def test_a_lease_that_the_kernel_took_back_ends_quietly(file):
    with open(file, "r+b") as ours, sole_access(ours.fileno(), "a") as leased:
        assert leased
        fcntl.fcntl(ours, fcntl.F_SETLEASE, fcntl.F_UNLCK)


def test_asking_about_writers_overlooks_readers_and_leaves_no_lease(file):
    with open(file, "rb") as ours, open(file, "rb"):
        assert has_writer(ours.fileno()) is False and can_open(file)
        with open(file, "ab"):
            assert has_writer(ours.fileno()) is True


def refuse_leases(monkeypatch):
    def refuse(*_):
        raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(fcntl, "fcntl", refuse)


@pytest.mark.parametrize("why", ["the disk", "the system"])
def test_without_leases_the_answer_is_unknown_never_no(file, monkeypatch, why):
    refuse_leases(monkeypatch) if why == "the disk" else monkeypatch.setattr(
        "sys.platform", "darwin"
    )
    with open(file, "rb") as ours, sole_access(ours.fileno(), "a") as leased:
        assert leased is False and has_writer(ours.fileno()) is None


@pytest.mark.parametrize("how", ["leases", "leases turned off", "leases refused", "unreadable"])
def test_writers_in_other_processes_are_found(
    top, workspace, held_elsewhere, monkeypatch, disk, how
):
    paths = ["absent", "out/written", "closed", "read", "updated"]
    for path in paths[1:]:
        write(workspace / path)
    with (
        held_elsewhere(workspace / "out/written"),
        held_elsewhere(workspace / "read", "rb"),
        held_elsewhere(workspace / "updated", "r+b"),
    ):
        if how == "leases refused":
            refuse_leases(monkeypatch)
        elif how == "unreadable":
            disk.fail("open out/written", errno.EACCES)
        elif how == "leases turned off":  # As on FUSE, which grants one whoever has the file open.
            monkeypatch.setattr(fcntl, "fcntl", lambda *_: 0)
        assert open_for_writing(top, paths, lease=how != "leases turned off") == {
            "out/written",
            "updated",
        }
