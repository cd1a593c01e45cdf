"""Finding writers without leases."""

import os
import struct
import subprocess
import time
from contextlib import contextmanager

from support import age, append, linux_only, write

from runclerk.daemon.watch.held_files import HeldFiles
from runclerk.storage.folder import Folder
from runclerk.storage.system import processes
from runclerk.storage.system.leases import open_for_writing


@contextmanager
def holding(path, mode="ab", also=()):
    with open(path, mode) as file:
        child = subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=[*also, file.fileno()])
    with child:
        yield child


def held(workspace, **options):
    with Folder.open(str(workspace)) as folder:
        return open_for_writing(folder, os.listdir(workspace), lease=False, **options)


def test_a_writer_is_found_under_another_name_and_a_reader_is_not(workspace, tmp_path):
    os.link(write(workspace / "written"), tmp_path / "alias")
    with holding(tmp_path / "alias"), holding(write(workspace / "read"), "rb"):
        assert held(workspace) == {"written"}
    assert held(workspace) == set()


@linux_only
def test_one_descriptor_that_cannot_be_examined_hides_no_other(workspace, monkeypatch):
    real = os.stat

    def stat(path, **options):
        if path == str(first.fileno()):
            raise PermissionError
        return real(path, **options)

    with open(os.devnull, "wb") as first, holding(write(workspace / "log"), also=[first.fileno()]):
        monkeypatch.setattr(os, "stat", stat)
        assert held(workspace) == {"log"}


@linux_only
def test_a_long_listing_is_shared_only_by_files_that_have_not_changed(workspace, monkeypatch):
    listings, real, now = [], processes._list_writers, time.time()
    monkeypatch.setattr(processes, "_list_writers", lambda: listings.append(1) or real())
    monkeypatch.setattr(
        processes, "_latest", processes._Listing({}, now + 5, time.monotonic() + 60)
    )
    with holding(write(workspace / "log")):
        assert held(workspace) == set() and not listings
        assert held(workspace, fresh=True) == {"log"}
        monkeypatch.setattr(
            processes, "_latest", processes._Listing({}, now, time.monotonic() + 60)
        )
        assert held(workspace) == {"log"}


def test_only_a_move_overlooks_a_virtual_machines_hold_and_only_on_a_quiet_file(
    workspace, monkeypatch
):
    write(workspace / "old")
    age(workspace, 7200)
    with holding(workspace / "old"), holding(write(workspace / "new")):
        assert held(workspace, moving=True) == {"old", "new"}
        monkeypatch.setattr(processes, "_VIRTUAL_MACHINES", (b"cat",))
        assert held(workspace, moving=True) == {"new"} and held(workspace) == {"old", "new"}


class FakeLibproc:
    """Process 7 has a socket, a file that it reads, one that is closed meanwhile, and 600 that it
    writes.
    """

    def answer(self, data, buffer, size):
        buffer.raw = data[:size]
        return len(data[:size])

    def proc_listpids(self, kind, argument, *room):
        return self.answer(struct.pack("2i", 7, 8), *room)

    def proc_pidinfo(self, pid, flavor, argument, *room):
        table = b"".join(struct.pack("iI", number, 1 if number else 2) for number in range(603))
        return (
            self.answer({1: table, 9: struct.pack("IHHQ", 5, 0, 1, 77)}[flavor], *room)
            if pid == 7
            else 0
        )

    def proc_pidfdinfo(self, pid, descriptor, flavor, *room):
        info = struct.pack("IIqiI", 1 if descriptor == 1 else 3, 0, 0, 1, 0) + struct.pack(
            "IHHQ", 5, 0, 1, descriptor
        )
        info = info.ljust(176, b"\0") + (b"/runs/log\0old" if flavor == 2 else b"")
        return 0 if descriptor == 2 else self.answer(info, *room)


def test_the_answers_of_macos_are_read(monkeypatch):
    monkeypatch.setattr(processes, "_system", lambda: processes.Libproc(FakeLibproc()))
    assert processes._list_writers().writers == {(5, inode): {7} for inode in range(3, 603)}
    assert processes.working_folders() == {(5, 77): 7}
    assert processes.written_paths() == {"/runs/log"}


def test_a_held_log_that_grows_is_reported_without_any_event(workspace, tmp_path):
    class Listener:
        path = str(workspace)

        def on_path_event(self, relative, *, is_folder):
            reported.append(relative)

    reported, listeners = [], [Listener()]
    files = HeldFiles(lambda: listeners)
    with holding(log := write(workspace / "a/out.log")), holding(write(tmp_path / "elsewhere.log")):
        files.search()
        for text in ("", "", "more"):
            append(log, text)
            files.check()
    assert reported == ["a/out.log"] * 2
