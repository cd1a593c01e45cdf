"""What a power cut can leave: a name without its content, and a size without its bytes."""

import fcntl
import os
from contextlib import contextmanager

import pytest
from support import append, leftovers, write

from runclerk.schemas.errors import Busy
from runclerk.storage.flush import flush
from runclerk.storage.folder import Folder
from runclerk.storage.writes import appends, notes, recovery, rewrite, rewrite_in_place
from runclerk.storage.writes.change import Change
from runclerk.storage.writes.journal import JournaledFolder
from runclerk.storage.writes.sidecar import Sidecar

BLANKS = pytest.mark.parametrize("blank", [b"", bytes(300)], ids=["empty", "NULs"])
OLD, NEW, LOG = b"# A\nevent\nwords\n", b"# A\nwords\n", b"event\n"


class Cut(BaseException):
    pass


def cut(*_, **__):
    raise Cut


@pytest.fixture
def owner(workspace):
    write(workspace / "a/progress.md", OLD)
    with Folder.open(str(workspace)) as top, top.child("a") as folder:
        sidecar = Sidecar(top)
        sidecar.acquire()
        yield JournaledFolder(sidecar, folder, "a", "a", lease=True)
        sidecar.release()


@contextmanager
def cut_at(monkeypatch, module, name):
    with monkeypatch.context() as patch, pytest.raises(Cut):
        patch.setattr(module, name, cut)
        yield


@pytest.mark.parametrize("refused", [False, True])
def test_macos_is_asked_for_a_full_sync(tmp_path, monkeypatch, refused):
    calls = []

    def full_sync(descriptor, command):
        calls.append(command)
        if refused:
            raise OSError

    with open(tmp_path / "file", "w") as file:
        monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
        monkeypatch.setattr(fcntl, "fcntl", full_sync)
        monkeypatch.setattr(os, "fsync", lambda _: calls.append("fsync"))
        flush(file.fileno())
    assert calls == ([51, "fsync"] if refused else [51])


@BLANKS
def test_blank_files_of_its_own_heal_and_a_kept_file_is_not_lost_with_its_entry(
    owner, workspace, blank
):
    home = workspace / ".runclerk"
    owner.remember(merged_sha="x")
    entries = [
        f"journal/{owner.journal_name(f'a{number}', kind)}"
        for number, kind in enumerate(["swap", "gzip"])
    ]
    entries += [
        f"journal/{owner.journal_name('b', kind)}"
        for kind in ("rewrite", "mtime", "append", "note")
    ]
    for name in (
        ".gitignore",
        "lock",
        "staging/exchanged.0.1.2.index.md",
        *entries,
        *home.glob("runs/*"),
    ):
        write(home / name, blank)
    write(home / "journal" / owner.journal_name("a0", "kept"), "a late line")
    owner.sidecar.acquire()
    recovery.recover(owner)
    assert (
        (home / ".gitignore").read_text() == "*\n"
        and owner.sidecar.metadata("a") == {}
        and not leftovers(workspace)
    )
    assert [path.read_text() for path in home.glob("rescued/*")] == ["a late line"]


@pytest.mark.parametrize("late", [b"", b"late\n"])
@pytest.mark.parametrize(("step", "text"), [("apply_effects", OLD), ("_conclude", NEW)])
def test_nuls_in_place_of_the_marker_are_taken_out(owner, workspace, monkeypatch, step, text, late):
    file = workspace / "a/progress.md"
    with cut_at(monkeypatch, rewrite_in_place, step):
        rewrite.rewrite(owner, Change("progress.md", OLD, NEW, "events.log", LOG))
    write(file, text.ljust(file.stat().st_size, b"\0") + late)
    recovery.recover(owner)
    assert file.read_bytes() == text + late and not leftovers(workspace)


@pytest.mark.parametrize(
    ("found", "healed"),
    [
        (b"one\nt\0\0\0", b""),
        (b"\0\0\0\0two\n", b""),
        (bytes(8), b""),
        (b"\0theirs\n", b"\0theirs\n"),
    ],
)
def test_an_append_that_came_back_with_holes_is_made_again(owner, workspace, found, healed):
    log = write(workspace / "a/events.log", b"old\n" + found)
    appends.complete_append(owner.folder, "events.log", b"one\ntwo\n", 4)
    assert log.read_bytes() == b"old\n" + healed + b"one\ntwo\n"


NOTE = b"- a long note " + b"x" * 6000 + b"\n"
PAGE = NOTE[: 4096 - len(OLD)]


@pytest.mark.parametrize(
    ("written", "healed"),
    [
        (b"", b""),
        (b"- another's line\n", b"- another's line\n"),
        (NOTE, NOTE),
        (b"- first\n" + NOTE, b"- first\n" + NOTE),
        (PAGE, NOTE),
        (PAGE + b"xylophone\n", NOTE + b"xylophone\n"),
        (PAGE.ljust(len(NOTE), b"\0") + b"late\n", NOTE + b"late\n"),
    ],
    ids=[
        "not begun",
        "only another's",
        "whole",
        "whole, later",
        "torn",
        "torn, then another's",
        "holes",
    ],
)
def test_a_note_is_there_whole_or_not_at_all(owner, workspace, monkeypatch, written, healed):
    with notes.turn(owner) as journal:
        with cut_at(monkeypatch, appends, "append_lines"), monkeypatch.context() as patch:
            patch.setattr(Folder, "remove", cut)
            notes.append(owner, journal, "progress.md", NOTE)
        with pytest.raises(Busy, match="a note is being added"):
            recovery.recover(owner)
    append(workspace / "a/progress.md", written)
    recovery.recover(owner)
    assert (workspace / "a/progress.md").read_bytes() == OLD + healed and not leftovers(workspace)
