"""When a listing of processes may be trusted, and what macOS is asked for one."""

import ctypes
import os
import struct
import time
from types import SimpleNamespace

import pytest

from runclerk.storage.system import processes

FILE = (5, 77)


def status(changed_at):
    return SimpleNamespace(
        st_dev=5, st_ino=77, st_ctime=changed_at, st_ctime_ns=int(changed_at * 1e9)
    )


@pytest.fixture
def system(monkeypatch, clock):
    """`tables` holds each process's descriptors. Reading one takes 10 ms."""

    def descriptors(pid):
        clock.advance(0.01)
        return enumerate(fake.tables[pid])

    fake = SimpleNamespace(tables={}, pids=lambda: set(fake.tables), descriptors=descriptors)
    monkeypatch.setattr(processes, "_system", lambda: fake)
    monkeypatch.setattr(processes, "_latest", processes._Listing({}, 0, 0))
    return fake


def test_a_descriptor_that_is_handed_to_a_new_child_during_the_listing_is_found(system):
    system.tables = {7: [], 8: [], 9: [FILE]}
    system.pids = iter([{7}, {8}, {9}]).__next__
    assert processes.writers([status(1.5)]) == {FILE: {9}}


@pytest.mark.parametrize(
    ("descriptors", "later", "changed_at", "reused"),
    [
        (2001, 0.09, lambda: 1.501, True),
        (2000, 0, lambda: 1.501, False),
        (2001, 0.11, lambda: 1.501, False),
        (2001, 0, lambda: time.time() - 0.45, False),
        (2001, 0, lambda: 2.0, False),
    ],
    ids=["long", "short", "expired", "just changed", "FAT"],
)
def test_only_a_long_and_recent_listing_is_reused(
    system, clock, descriptors, later, changed_at, reused
):
    clock.stop()
    system.tables = {7: [None] * descriptors}
    processes.writers([])
    system.tables[7] = [FILE]
    clock.advance(later)
    assert processes.writers([status(changed_at())]) == ({} if reused else {FILE: {7}})


def test_and_never_for_over_a_second(system, clock):
    system.tables = {pid: [None] * 100 for pid in range(-50, 0)}
    processes.writers([])
    system.tables[7] = [FILE]
    clock.advance(1.01)
    assert processes.writers([status(1.501)]) == {FILE: {7}}


def test_macos_is_asked_in_the_terms_of_its_header(monkeypatch):
    file = struct.pack("I20xi4xQ", 2, *FILE).ljust(176, b"\0")
    answers = {
        ("proc_listpids", 1, 0): struct.pack("2i", 7, 8),
        ("proc_pidinfo", 7, 1, 0): struct.pack("iI", 3, 1),
        ("proc_pidfdinfo", 7, 3, 1): file,
        ("proc_pidfdinfo", 7, 3, 2): file + b"/runs/log\0old\0",
        ("proc_name", 7): b"com.docker.backend",
    }

    class Library:
        def __getattr__(self, function):
            def call(*arguments):
                *question, buffer, _ = arguments
                buffer.raw = answer = answers.get(
                    (function, *(getattr(each, "value", each) for each in question)), b""
                )
                return len(answer)

            return call

    monkeypatch.setattr(os, "uname", lambda: SimpleNamespace(sysname="Darwin"))
    monkeypatch.setattr(ctypes, "CDLL", lambda _: Library())
    monkeypatch.setattr(processes, "_system", processes._system.__wrapped__)
    assert processes.writers([status(1.5)], fresh=True) == {
        FILE: {7}
    } and processes.written_paths() == {"/runs/log"}
    assert processes.is_virtual_machine(7) and not processes.is_virtual_machine(8)
