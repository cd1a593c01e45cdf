"""`changes`: what agents did, and nothing that git or runclerk did."""

import shutil
import time

import pytest
from support import age, git, make_run, wait_for, write
from support.layouts import put
from support.prose import prose

from runclerk.cli import changes_screen
from runclerk.commands.changes.command import changes
from runclerk.commands.session import Session
from runclerk.engine import batch
from runclerk.layouts.progress import ticks
from runclerk.layouts.specs import SPECS
from runclerk.model import waits
from runclerk.model.mode import Mode

TASKS = ".kiro/specs/weir/tasks.md"


def boxes(marks):
    return "".join(f"- [{mark}] {number}. Step\n" for number, mark in enumerate(marks, 1))


@pytest.fixture
def shop(clerk, tmp_path):
    project = put(tmp_path.resolve() / "shop", {TASKS: boxes("x   ")})
    for name in ("ends", "breaks", "goes", "loses"):
        make_run(project / "runs" / name, **{"progress.md": prose(1) + name})
    git(project, "init")
    commit(project)
    clerk.configure([project])
    clerk.sync()
    return project


def commit(project):
    git(project, "add", ".")
    git(project, "commit", "-m", "work")


def sync(clerk):
    with Session(clerk.places) as session:
        for workspace in session.workspaces():
            with session.owning(workspace):
                batch.sweep(workspace, Mode())


def news(clerk, since=0):
    with Session(clerk.places) as session:
        items = changes(session, None, since)
    return {
        item["id"]: [each["text"] or each["event"] for each in item["events"]] for item in items
    }


@pytest.mark.parametrize("is_synced", [True, False])
def test_each_kind_of_event_is_told_with_or_without_a_pass(clerk, shop, is_synced):
    assert news(clerk) == {}
    write(shop / TASKS, boxes("xx x"))
    make_run(shop / "runs/new", **{"progress.md": "- [x] Look\n- [ ] Leap\n"})
    write(shop / "runs/ends/DONE")
    write(shop / "runs/ends/run.json", {"status": "done"})
    write(shop / "runs/breaks/run.json", {"status": "failed"})
    age(write(shop / "runs/loses/progress.md", "# Other\n").parent, 1)
    shutil.rmtree(shop / "runs/goes")
    if is_synced:
        sync(clerk)
    assert news(clerk) == {
        "weir": ["2. Step", "4. Step"],
        "new": ["started", "Look"],
        "ends": ["finished"],
        "breaks": ["failed"],
        "loses": ["overwritten"],
        "goes": ["deleted"],
    }
    assert news(clerk, time.time() + 5) == {}


@pytest.mark.parametrize("is_synced", [True, False])
def test_the_run_that_makes_a_workspace_is_news_without_a_daemon(clerk, shop, is_synced):
    write(shop / "openspec/changes/sluice/tasks.md", boxes("x "))
    if is_synced:
        sync(clerk)
    assert news(clerk) == {"sluice": ["started", "1. Step"]}


@pytest.mark.parametrize("is_copy", [False, True])
@pytest.mark.parametrize("place", ["openspec/changes/{}/tasks.md", "docs/plans/{}.md"])
def test_a_new_workspaces_runs_are_news_unless_they_came_at_once(
    clerk, shop, monkeypatch, place, is_copy
):
    first = write(shop / place.format("sluice"), boxes(" "))
    if not is_copy:
        monkeypatch.setattr(waits, "RUNS_COPIED_TOGETHER", 0.01)
        wait_for(lambda: time.time() > first.stat().st_mtime + 0.05)
    write(shop / place.format("gate"), boxes("  "))
    assert news(clerk) == ({} if is_copy else {"sluice": ["started"], "gate": ["started"]})


def test_a_lone_run_that_was_there_before_its_root_was_followed_is_no_news(clerk, tmp_path):
    project = put(tmp_path.resolve() / "shop", {"go.mod": "", TASKS: boxes("x ")})
    clerk.configure([project])
    clerk.sync()
    assert news(clerk) == {}


def test_what_git_checked_out_is_no_news_and_hides_none(clerk, shop):
    git(shop, "checkout", "-b", "other")
    write(shop / TASKS, boxes("xxx "))
    make_run(shop / "runs/theirs", "done", **{"progress.md": "- [x] Theirs\n"})
    git(shop, "rm", "-r", "runs/goes")
    commit(shop)
    git(shop, "checkout", "main")
    write(shop / TASKS, boxes("x  x"))
    sync(clerk)
    commit(shop)
    for branch in ("other", "main", "other"):
        git(shop, "checkout", branch)
        assert set(news(clerk)) <= {"weir"}
        sync(clerk)
        assert news(clerk) == {"weir": ["4. Step"]}


def test_the_command_prints_tasks_by_project_and_run(clerk, shop):
    write(shop / TASKS, boxes("xx  ").replace("2. Step", "2. \x1b[31mStep"))
    _, _, *lines = clerk.run("changes", shop, "--since", "1h").stdout.splitlines()
    assert lines == ["shop", "  weir: 1 ticked, now 2/4", r"    [x] 2. \x1b[31mStep"]
    assert [item["path"] for item in clerk.json("changes")] == [str((shop / TASKS).parent)]


@pytest.mark.parametrize("runs", [3, 15, 300])
def test_it_fits_a_screen_and_keeps_the_failures(runs):
    def item(number):
        kinds = ["ticked"] * 30 + ["failed"] * (number == runs - 1)
        events = [{"event": kind, "text": "why", "file": None} for kind in kinds]
        names = {"id": "a", "name": "a", "title": "", "project": f"/p{number % 7}"}
        return {**names, "progress": None, "events": events}

    lines = [text for text, _ in changes_screen.lines([*map(item, range(runs))], 0, 22)]
    assert len(lines) <= 22 and "--all" in lines[-1]
    assert any("failed (why)" in line for line in lines)


@pytest.mark.parametrize(
    ("layout", "file", "before", "after", "expected"),
    [
        ("plain", "a.md", "- [x] Dig\n- [ ] Pour\n", "- [x] Dig deep\n- [ ] Pour\n", []),
        ("plain", "a.md", "- [x] Test\n- [ ] Test\n", "- [x] Test\r\n- [X] Test\r\n", ["Test"]),
        ("ralph-loop", "prd.json", "", '{"userStories": [{"title": "A", "passes": true}]}', ["A"]),
        ("gsd", "01-SUMMARY.md", "", "Built.", ["01-SUMMARY.md"]),
    ],
)
def test_tasks_are_compared_by_their_text(layout, file, before, after, expected):
    versions = (ticks.tasks_in(file, text.encode(), SPECS[layout]) for text in (before, after))
    assert ticks.newly_done(*versions) == expected


def test_work_in_a_worktree_is_still_told_once_that_has_gone(clerk, shop):
    git(shop, "worktree", "add", "../wt", "-b", "try")
    sync(clerk)
    write(shop.parent / "wt" / TASKS, boxes("xx  ") + "- [x] Test\n" * 2)
    sync(clerk)
    commit(shop.parent / "wt")
    git(shop, "merge", "try")
    git(shop, "worktree", "remove", "--force", "../wt")
    sync(clerk)
    assert news(clerk) == {"weir": ["2. Step", "Test", "Test"]}


def test_a_stash_or_a_plans_new_name_is_no_news(clerk, shop):
    put(shop / "docs/plans", {"a.md": "# A\n- [x] a\n- [ ] b\n", "b.md": "# B\n- [x] c\n- [ ] d\n"})
    commit(shop)
    sync(clerk)
    make_run(shop / "runs/new", **{"progress.md": "# New\n"})
    sync(clerk)
    git(shop, "stash", "--include-untracked")
    (shop / "docs/plans/a.md").rename(shop / "docs/plans/c.md")
    (shop / "docs/plans/done").mkdir()
    (shop / "docs/plans/b.md").rename(shop / "docs/plans/done/b.md")
    sync(clerk)
    assert news(clerk) == {"new": ["started"], "b": ["finished"]}
