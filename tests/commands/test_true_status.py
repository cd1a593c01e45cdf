"""`status` beside git: ages, stalls, names, one project, reasons and `dismiss`."""

import os
import time

import pytest
from support import DAY, age, append, git, make_run, write
from support.layouts import put
from support.projects import rows_in
from support.prose import prose

from runclerk.commands.runs import look_at_runs
from runclerk.commands.session import Session
from runclerk.engine import batch
from runclerk.engine.activity import judge
from runclerk.model.mode import Mode


def commit(project, seconds_ago=0):
    git(project, "add", ".")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GIT_COMMITTER_DATE", f"{int(time.time() - seconds_ago)} +0000")
        git(project, "commit", "-m", "work")


@pytest.fixture
def shop(tmp_path):
    project = put(tmp_path.resolve() / "code/shop", {"app.py": "", "runs/weir/progress.md": "# W"})
    git(project, "init")
    return project


def activities(clerk, root):
    return {row["id"]: row["activity"] for row in rows_in(clerk, root)}


def test_what_git_put_there_is_as_old_as_its_commit(clerk, shop):
    make_run(shop / "runs/done", "done")
    commit(shop, 400 * DAY)
    make_run(shop / "runs/new", "pending")
    commit(shop, 5)
    clone = shop.parent / "clone"
    git(shop, "clone", "--no-local", shop, clone)
    counts = clerk.json("status", clone)["run_counts"]
    assert counts == {"needs_you": 0, "working": 0, "idle": 2, "finished": 0, "older": 1}
    append(clone / "runs/weir/progress.md", "more\n")
    assert activities(clerk, clone)["weir"] == "working"
    git(clone, "add", ".")
    assert activities(clerk, clone)["weir"] == "working"


@pytest.mark.parametrize(
    ("work", "expected"),
    [
        (lambda shop: write(shop / "app.py", "edited"), "idle"),
        (lambda shop: write(shop / "new.py"), "idle"),
        (lambda shop: (write(shop / "new.py"), commit(shop)), "idle"),
        (lambda shop: os.utime(shop / "app.py"), "stalled"),
        (lambda shop: write(shop / "build/out"), "stalled"),
        (lambda shop: write(shop / "runs/other/progress.md"), "stalled"),
    ],
)
def test_a_run_stalls_only_if_its_checkout_is_quiet_too(clerk, shop, work, expected):
    make_run(shop / "runs/weir")
    write(shop / ".gitignore", "build\n")
    age(shop, 3600)
    commit(shop, 3600)
    work(shop)
    assert activities(clerk, shop)["weir"] == expected


@pytest.mark.parametrize("quiet_for", [0, 3600])
def test_a_stall_waits_for_the_next_look_at_the_checkout(clerk, shop, quiet_for):
    age(make_run(shop / "runs/weir"), quiet_for)
    with Session(clerk.places) as session:
        (workspace,) = session.workspaces([str(shop)])
        look_at_runs(workspace)
        (run,) = workspace.table.summaries()
        due = time.time() + workspace.settings.stall_after
    assert judge(run, None, due + 1).activity == "idle"
    assert judge(run, None, due + 120).activity == "stalled"  # No look came, as in a pause.


def test_work_elsewhere_ends_a_stall_but_does_not_report_it_again(clerk, shop):
    commit(shop, 3600)
    clerk.configure([shop])
    make_run(shop / "runs/weir")

    def activity_after(hours):
        with Session(clerk.places) as session:
            session.environment.clock = lambda: time.time() + 3600 * hours
            [workspace] = session.workspaces()
            with session.owning(workspace):
                batch.sweep(workspace, Mode())
            return workspace.table.records["weir"].verdict[0]

    assert [activity_after(0), activity_after(1)] == ["working", "stalled"]
    os.utime(write(shop / "app.py", "edited"), (time.time() + 7100,) * 2)
    assert [activity_after(2), activity_after(3)] == ["idle", "stalled"]
    assert [each["detail"] for each in clerk.json("log", "--job", "state")] == [
        "appeared",
        "stalled",
    ]


def test_each_name_means_its_run_and_status_takes_a_project(clerk, shop):
    commit(shop)
    git(shop, "worktree", "add", "../wt", "-b", "try")
    code = shop.parent
    append(code / "wt/runs/weir/progress.md", "more\n")
    put(code, {"a/shop/.git/HEAD": "", "a/shop/runs/weir/progress.md": "", "a/shop/TODO": ""})
    put(shop, {"runs/solo/progress.md": "", "runs/completed/solo/DONE": "", "docs/plans/p.md": ""})
    make_run(shop / "runs/solo")
    clerk.configure([code])
    rows = clerk.json("runs")
    names = {row["name"]: row["path"] for row in rows}
    assert set(names) == {
        "code/shop/weir", "a/shop/weir", "shop@wt/weir", "runs/solo", "completed/solo", "p",
    }  # fmt: skip
    for name, path in [*names.items(), ("…p@wt/weir", f"{code}/wt/runs/weir")]:
        assert clerk.json("show", name, code=0)["path"] == path
    for place, folder in (("shop@wt", code), (".", code / "wt/runs/weir")):
        shown = clerk.run("status", place, "--json", cwd=folder, code=3).stdout
        assert shown.count('"name"') == 1 and '"branch": "try"' in shown


def test_a_tools_reason_is_shown_and_a_run_left_part_way_has_a_row(clerk, shop):
    write(shop / "runs/weir/run.json", {"status": "blocked", "reason": "needs\nthe key"})
    write(shop / "runs/old/run.json", {"status": "pending", "reason": "that is over"})
    put(shop / ".kiro/specs", {"a/tasks.md": "- [x] 1. a\n- [ ] 2. b", "b/tasks.md": "- [ ] 1. a"})
    age(shop, 3600)
    rows = clerk.json("status", shop)["runs"]
    assert {row["id"]: row["why"] for row in rows} == {"weir": "needs the key", "a": None}
    assert {row["why"] for row in rows_in(clerk, shop)} == {"needs the key", None}


def test_dismiss_holds_until_the_run_changes_and_accepts_an_overwrite(clerk, shop):
    notes = write(make_run(shop / "runs/weir", "blocked") / "progress.md", prose(1))
    clerk.configure([shop])
    clerk.sync()
    write(notes, "# Other\n")
    age(shop / "runs", 1)
    assert clerk.json("dismiss", "weir", code=0)["accepted"] == [str(notes)]
    assert clerk.json("status")["run_counts"]["needs_you"] == 0
    assert clerk.run("cat", "weir", "progress.md", "--at", "1").stdout == prose(1)
    append(notes, "more\n")
    assert clerk.json("status")["run_counts"]["needs_you"] == 1


def test_a_worktrees_untouched_copy_never_needs_you(clerk, shop):
    make_run(shop / "runs/weir", "blocked")
    commit(shop, DAY)
    git(shop, "worktree", "add", "../wt")
    make_run(shop / "runs/weir", "done")
    assert [row["activity"] for row in clerk.json("status", shop)["runs"]] == ["finished"]


def test_a_name_that_is_unclear_is_refused(clerk, shop):
    write(shop / "weir/app.py")
    clerk.configure([shop])
    assert "ambiguous" in clerk.run("doctor", "--fix", "weir", cwd=shop, code=1).stderr
    assert 'did you mean "shop"' in clerk.run("status", "shpo", cwd=shop, code=2).stderr
