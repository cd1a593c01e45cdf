"""Deleting only what was judged, and only when nobody is using it."""

import os
import subprocess
from contextlib import contextmanager

import pytest
from support import append, contents, leftovers, write

from runclerk.schemas.errors import Busy
from runclerk.storage.folder import Folder
from runclerk.storage.writes import deletion, trash
from runclerk.storage.writes.journal import JournaledFolder
from runclerk.storage.writes.sidecar import Sidecar

FILES = {"DONE": b"", "run/a": b"one", "run/deep/b": b"two"}


@pytest.fixture(params=[True, False], ids=["lease", "no-lease"])
def top(request, workspace, monkeypatch):
    monkeypatch.setattr(deletion, "GRACE", 0)
    for name, data in FILES.items():
        write(workspace / name, data)
    with Folder.open(str(workspace)) as folder:
        sidecar = Sidecar(folder)
        sidecar.acquire()
        yield JournaledFolder(sidecar, folder, ".", "/", lease=request.param)
        sidecar.release()


@contextmanager
def process(**options):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, **options) as child:
        yield child


def while_set_aside(monkeypatch, workspace, act):
    """Call `act` with the folder of set-aside entries, in place of the wait."""
    monkeypatch.setattr(
        deletion.time, "sleep", lambda _: act(next(workspace.glob(".runclerk/staging/deleting.*")))
    )


def test_files_links_and_folders_go_and_no_link_is_followed(top, workspace, tmp_path):
    outside = write(tmp_path / "outside/file", "mine")
    (workspace / "link").symlink_to(outside.parent)
    (workspace / "run/link").symlink_to(outside.parent)
    os.link(workspace / "DONE", workspace / "run/twin")
    mtime = workspace.stat().st_mtime_ns
    deletion.delete(top, deletion.look(top.folder, "DONE", "run", "link", "absent"))
    assert os.listdir(workspace) == [".runclerk"] and not leftovers(workspace)
    assert outside.read_text() == "mine" and workspace.stat().st_mtime_ns == mtime


CHANGES = {
    "append": lambda run: append(run / "deep/b", "more"),
    "new file": lambda run: write(run / "deep/c", "new"),
    "new folder": lambda run: (run / "empty").mkdir(),
    "saved over": lambda run: write(run / "a.new", "ONE").rename(run / "a"),
}


@pytest.mark.parametrize("late", [False, True], ids=["before", "while-set-aside"])
@pytest.mark.parametrize("change", CHANGES)
def test_one_change_keeps_everything(top, workspace, monkeypatch, change, late):
    seen = deletion.look(top.folder, "DONE", "run")
    if late:
        while_set_aside(monkeypatch, workspace, lambda aside: CHANGES[change](aside / "1"))
    else:
        CHANGES[change](workspace / "run")
    with pytest.raises(Busy, match="has just changed"):
        deletion.delete(top, seen)
    assert contents(workspace).keys() >= FILES.keys() and not leftovers(workspace)


def test_a_writer_whose_open_was_under_way_keeps_its_file(top, workspace, monkeypatch):
    children = []

    def opens(aside):
        with open(aside / "0", "ab") as file:
            children.append(subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=file))

    with monkeypatch.context() as patch, pytest.raises(Busy, match="DONE open for writing"):
        while_set_aside(patch, workspace, opens)
        deletion.delete(top, deletion.look(top.folder, "DONE"))
    children[0].communicate(b"summary")
    assert (workspace / "DONE").read_bytes() == b"summary"


def test_a_folder_that_someone_works_in_stays(top, workspace):
    with (
        process(cwd=workspace / "run/deep") as child,
        pytest.raises(Busy, match=f"process {child.pid} "),
    ):
        deletion.delete(top, deletion.look(top.folder, "run"))
    assert contents(workspace) == FILES


def test_what_has_lost_its_place_is_rescued(top, workspace, monkeypatch):
    def race(aside):
        append(aside / "0", "first")
        write(workspace / "DONE", "second")

    while_set_aside(monkeypatch, workspace, race)
    with pytest.raises(Busy):
        deletion.delete(top, deletion.look(top.folder, "DONE"))
    assert (workspace / "DONE").read_text() == "second"
    assert [path.read_text() for path in workspace.glob(".runclerk/rescued/*DONE")] == ["first"]


@pytest.mark.parametrize("committed", [False, True])
def test_the_next_owner_undoes_or_finishes_it(top, workspace, monkeypatch, committed):
    with monkeypatch.context() as patch:
        patch.setattr(trash, "clear", lambda *_: None)
        if not committed:
            patch.setattr(trash, "commit", lambda _: None)
        deletion.delete(top, deletion.look(top.folder, "DONE", "run"))
    assert contents(workspace) == {} and leftovers(workspace)
    top.sidecar.acquire()
    assert contents(workspace) == ({} if committed else FILES) and not leftovers(workspace)


def test_a_list_that_came_back_empty_loses_nothing(top, workspace):
    write(workspace / ".runclerk/staging/deleting.1/paths.json")
    write(workspace / ".runclerk/staging/deleting.1/0", "words")
    top.sidecar.acquire()
    assert [path.read_text() for path in workspace.glob(".runclerk/rescued/*")] == ["words"]


def test_a_change_during_an_earlier_judgement_is_seen(top, workspace):
    began = deletion.disk_time(top)
    append(workspace / "run/deep/b", "more")
    with pytest.raises(Busy, match="while it was being checked"):
        deletion.require_older(top, deletion.look(top.folder, "run"), began)
