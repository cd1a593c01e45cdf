"""Machine lines that a stale copy of the narrative brings back are not logged again."""

from datetime import UTC, datetime

import pytest
from support import append, event, make_run, write
from support.layouts import gate, json_lines, ralph_run
from support.repositories import sync

from runclerk.commands.session import Session
from runclerk.commands.sync import sync_workspaces

ONE, TWO, THREE = map(event, (1, 2, 3))


def logged_after(clerk, workspace, *texts):
    """The log, after each text has been saved in place and tidied."""
    run = make_run(workspace / "a")
    for text in texts:
        write(run / "progress.md", text)
        sync(clerk, workspace)
    return (run / ".state/events.log").read_text()


@pytest.mark.parametrize(
    ("first", "second", "log"),
    [
        (f"[ ]\n{ONE}a\n{TWO}", f"[x]\n{ONE}a\n{TWO}", ONE + TWO),
        (f"a\n{ONE}{TWO}", f"a\n{ONE}{TWO}b\n", ONE + TWO),
        (f"a\n{ONE}{TWO}", f"a\n{ONE}{TWO}{THREE}", ONE + TWO + THREE),
        (f"a\n{ONE}b\n{TWO}c\n", f"all\n{ONE}new\n{THREE}{TWO}words\n", ONE + TWO + THREE),
        (f"a\n{ONE}b\n{TWO}", f"A\n{ONE}b\n{TWO}".replace("\n", "\r\n"), ONE + TWO),
        (f"a\n{ONE}b\n", f"A\n{ONE}{ONE}b\n", ONE + ONE),
        (f"a\n{ONE}{TWO}b\n", f"A\n{TWO}{ONE}b\n", ONE + TWO + ONE),
        (f"a\n{ONE}{TWO}", f"a\n{TWO}b\n", ONE + TWO + TWO),
    ],
)
def test_only_the_same_lines_in_the_same_order_have_come_back(clerk, workspace, first, second, log):
    assert logged_after(clerk, workspace, first, second) == log


def test_a_copy_that_is_saved_again_and_again_logs_each_line_once(clerk, workspace):
    saves = (f"a\n{ONE}", f"a\n{ONE}{TWO}", f"a\n{ONE}{TWO}b\n{THREE}", f"A\n{ONE}{TWO}b\n{THREE}")
    assert logged_after(clerk, workspace, *saves) == ONE + TWO + THREE


def test_a_line_without_a_time_is_logged_again(clerk, workspace):
    clerk.configure(event_patterns=["^tick"])
    assert (
        logged_after(clerk, workspace, f"a\ntick\n{ONE}", f"A\ntick\n{ONE}") == f"tick\n{ONE}tick\n"
    )


def test_an_event_that_happens_twice_in_the_second_of_a_move_is_logged_twice(clerk, workspace):
    moment = datetime.now(UTC).replace(microsecond=0)
    line = f"- {moment:%Y-%m-%dT%H:%M:%SZ} retry ok=false\n"
    run = make_run(workspace / "a", **{"progress.md": line})
    for _ in range(2):
        with Session(clerk.places) as session:
            session.environment.clock = moment.timestamp
            sync_workspaces(session, session.workspaces([str(workspace)]), skip_waits=True)
        append(run / "progress.md", f"{line}prose\n")
    assert (run / ".state/events.log").read_text() == line * 2


def test_a_sorted_log_knows_its_lines_in_any_order(clerk, tmp_path):
    lines = f"{gate(2, 2)}a\n{gate(1)}"
    run = ralph_run(tmp_path / ".workflow/ralph/task-a", progress=f"# A\n{gate(3, 3)}")
    for title in "ABC":
        clerk.sync(tmp_path)
        write(run / "progress.md", f"# {title}\n{lines}")
    assert len(json_lines(run / ".state/events.jsonl")) == 3
