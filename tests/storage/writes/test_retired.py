"""A writer that stalls in its open() for a long time still gets its line into the file."""

import os

import pytest
from support import append, leftovers, write
from support.disk import own_files, rescued

from runclerk.storage.writes import retired, rewrite, rewrite_by_swap
from runclerk.storage.writes.change import Change

OLD, NEW = b"# Notes\n- 2026-01-01 step\nwords\n", b"# Notes\nwords\n"


@pytest.fixture
def open_folder(start):
    return start(lease=False)


@pytest.fixture
def one_pass(open_folder, clock):
    def one_pass(seconds=60, runs=("one",)):
        """Collect as the daemon's tick and the run's pass do, and return the runs that were due."""
        clock.advance(seconds)
        files = retired.RetiredFiles(open_folder.sidecar)
        due = files.check(runs)
        for file in files.written.get(open_folder.inode, ()):
            rewrite_by_swap.take_back(open_folder, file)
        for path, source in rewrite_by_swap.late_arrivals(open_folder).items():
            rewrite_by_swap.carry_over(open_folder, path, source)
        return due

    return one_pass


@pytest.fixture
def stalled(open_folder, run, one_pass):
    """A path that leads to the swapped-out file, and shows in no list of writers."""
    descriptor = os.open(write(run / "out/100%.md", OLD), os.O_PATH)
    rewrite.rewrite(open_folder, Change("out/100%.md", OLD, NEW))
    one_pass()
    yield f"/proc/self/fd/{descriptor}"
    os.close(descriptor)


def test_late_lines_arrive_once_each_however_often_they_come(stalled, run, workspace, one_pass):
    assert not leftovers(workspace) and not one_pass(retired.KEPT_FOR / 2)
    for line in (b"first\n", b"second\n"):
        append(stalled, line)
        assert one_pass() == {"one"}
        assert not one_pass() and not one_pass()
    assert (run / "out/100%.md").read_bytes() == NEW + b"first\nsecond\n"
    assert not leftovers(workspace) and not rescued(workspace)


def test_a_line_waits_for_a_swap_that_is_under_way(stalled, open_folder, run, one_pass):
    rewrite.rewrite(open_folder, Change("out/100%.md", NEW, b"# New\n"))
    append(stalled, "late\n")
    for _ in range(4):
        one_pass()
    assert (run / "out/100%.md").read_bytes() == b"# New\nlate\n"


def test_it_goes_after_an_hour_unless_it_is_open(stalled, workspace, one_pass):
    with open(stalled, "ab"):
        one_pass(retired.KEPT_FOR + 1)
        assert own_files(workspace, retired.NAME)
    one_pass()
    assert not own_files(workspace, retired.NAME)


@pytest.mark.parametrize("limit", ["MOST_FILES", "MOST_BYTES"])
def test_the_oldest_go_early_past_a_limit(
    stalled, open_folder, workspace, one_pass, monkeypatch, limit
):
    monkeypatch.setattr(retired, limit, 1)
    rewrite.rewrite(open_folder, Change("out/100%.md", NEW, b"# New\n"))
    one_pass()
    one_pass()
    assert [path.read_bytes() for path in own_files(workspace, retired.NAME)] == [NEW]


def test_a_whole_save_is_rescued(stalled, run, workspace, one_pass):
    with open(stalled, "wb") as file:
        file.write(OLD.upper())
    os.utime(stalled, (1, 1))
    one_pass()
    assert rescued(workspace) == [OLD.upper()] and (run / "out/100%.md").read_bytes() == NEW


@pytest.mark.parametrize("gone", ["file", "run"])
def test_a_line_for_what_has_gone_is_rescued(stalled, run, workspace, one_pass, gone):
    (run / "out/100%.md").unlink()
    append(stalled, "late\n")
    one_pass(runs=[] if gone == "run" else ["one"])
    assert rescued(workspace) == [OLD + b"late\n"]
