"""Symbolic links lead to the same content after a move, and changing one harms nothing else."""

import os
import shutil

import pytest
from support import leftovers, write
from support.disk import rescued, save_by_rename, set_times

from runclerk.schemas.errors import Busy
from runclerk.storage.writes import links
from runclerk.storage.writes.links import Retarget

CHANGE = Retarget("one/link", "old", "new")
EXCHANGE = r"exchange staging/\* one/link"
MTIME = 1_700_000_000_123_456_789


@pytest.fixture
def link(run):
    (run / "link").symlink_to("old")
    return run / "link"


@pytest.mark.parametrize(
    ("path", "text", "changes"),
    [
        ("latest", "one", True),
        ("latest", "{workspace}/one/out/file", True),
        ("latest", "{alias}/one/out/file", True),
        ("latest", "{above}/runs/one/out/file", True),
        ("two/link", "../one/inner/file", True),
        ("two/link", "../one-more/file", False),
        ("two/link", "./../one-more/", False),
        ("one/link", "../one-more/file", True),
        ("one/link", "../../outside/file", True),
        ("one/link", "../../way-out/file", True),
        ("one/link", "{workspace}/one-more/file", False),
        ("one/link", "{workspace}/one/inner/deep/file", True),
        ("one/link", "out/file", False),
        ("one/link", "./inner/file", False),
        ("one/out/link", "../../one/out/file", False),
    ],
)
def test_after_a_move_a_link_leads_where_it_did(
    open_folder, top, run, workspace, path, text, changes
):
    for file in (
        run / "out/file",
        run / "out/deep/file",
        workspace / "one-more/file",
        workspace / "../outside/file",
    ):
        write(file)
    (workspace / "two").mkdir()
    (workspace / "done").mkdir()
    (run / "inner").symlink_to("out")
    for name, target in (("alias", workspace), ("above", workspace.parent), ("way-out", "outside")):
        (workspace.parent / name).symlink_to(target)
    text = text.format(
        workspace=workspace, alias=workspace.parent / "alias", above=workspace.parent / "above"
    )
    os.symlink(text, workspace / path)
    target = (workspace / path).stat()
    change = links.retarget(top, links.read(top, path), "one", "done/one")
    run.rename(workspace / "done/one")
    assert bool(change) == changes
    if change:
        assert change.new.startswith("/") == text.startswith("/") and change.path == path.replace(
            "one/", "done/one/"
        )
        links.apply(open_folder.sidecar, change)
    assert os.path.samestat((workspace / path.replace("one/", "done/one/")).stat(), target)


def test_changing_one_keeps_the_folders_mtime(open_folder, link, run, workspace):
    set_times(run, MTIME)
    os.utime(link, ns=(MTIME, MTIME), follow_symlinks=False)
    links.apply(open_folder.sidecar, CHANGE)
    assert link.lstat().st_mtime_ns == MTIME
    assert (
        os.readlink(link) == "new" and run.stat().st_mtime_ns == MTIME and not leftovers(workspace)
    )


def test_what_is_no_longer_that_link_is_not_touched(open_folder, link, disk):
    save_by_rename(link, b"a file now")
    links.apply(open_folder.sidecar, CHANGE)
    assert not disk.steps


@pytest.mark.parametrize("content", [b"a file now", None])
def test_nor_when_that_happens_at_the_last_moment(open_folder, link, disk, workspace, content):
    disk.before(EXCHANGE, lambda: save_by_rename(link, content) if content else link.unlink())
    links.apply(open_folder.sidecar, CHANGE)
    assert (link.read_bytes() if os.path.lexists(link) else None) == content and not leftovers(
        workspace
    )


def test_a_file_that_is_displaced_and_cannot_go_back_is_rescued(
    open_folder, link, disk, start, workspace
):
    disk.before(EXCHANGE, lambda: save_by_rename(link, b"a file now"))
    disk.fail(EXCHANGE, nth=2)
    with pytest.raises(OSError, match="Input/output"):
        links.apply(open_folder.sidecar, CHANGE)
    start()
    assert rescued(workspace) == [b"a file now"]


def test_wherever_it_is_stopped_the_link_is_the_old_or_the_new(
    at_every_step, start, run, workspace
):
    def build():
        (run / "link").symlink_to("old")
        return start()

    for _ in at_every_step(build, lambda open_folder: links.apply(open_folder.sidecar, CHANGE)):
        assert (
            os.readlink(run / "link") in ("old", "new")
            and not leftovers(workspace)
            and not rescued(workspace)
        )


def test_links_from_outside_a_run_are_found(open_folder, run, workspace):
    file = write(run / "out/file")
    texts = {"latest": "one", "two/deep/link": "../../one/out/file", "two/gone": "../one/absent"}
    others = {"one/own": "out", "two/node_modules/link": "../../one", "two/out": "../.."}
    for path, text in {**texts, **others}.items():
        (workspace / path).parent.mkdir(parents=True, exist_ok=True)
        (workspace / path).symlink_to(text)
    assert {
        link.path: link.text for link in links.leading_into(open_folder.sidecar, "one")
    } == texts
    assert links.leading_to(open_folder.sidecar, file.stat()) == "two/deep/link"
    assert links.leading_to(open_folder.sidecar, workspace.parent.stat()) is None


def test_runs_with_links_move_one_at_a_time(open_folder):
    with (
        links.one_at_a_time(open_folder.sidecar),
        pytest.raises(Busy),
        links.one_at_a_time(open_folder.sidecar),
    ):
        pass


@pytest.mark.parametrize("owned", [True, False])
def test_a_search_is_made_again_when_a_link_has_changed_or_time_has_passed(
    open_folder, workspace, clock, owned
):
    def found():
        return {link.path: link.text for link in links.leading_into(open_folder.sidecar, "one")}

    if not owned:
        open_folder.sidecar.release()
        shutil.rmtree(workspace / ".runclerk")
    assert found() == {} and links.read(open_folder.sidecar.top, "one") is None
    (workspace / "latest").symlink_to("one")
    clock.advance()
    assert found() == {"latest": "one"}
    for text, expected in (("./one", {"latest": "./one"}), ("elsewhere", {})):
        (workspace / "latest").unlink()
        (workspace / "latest").symlink_to(text)
        assert found() == expected
    (workspace / "new").symlink_to("one")
    links.forget_search(open_folder.sidecar)
    assert found() == {"new": "one"}
