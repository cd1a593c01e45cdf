"""Runs that are single files, and the conventions that are only a TOML file."""

import json
import os

import pytest
from support import QUICK, age, git, snapshot, wait_for, write
from support.disk import save_by_rename
from support.layouts import put
from support.projects import rows_in
from support.prose import prose
from support.tool_projects import facts

OMO = """# Work Plan: Weir
- [ ] not a task
## TODOs
- [x] 1. Dig
  - [ ] it is deep
### Later
- [x] 2. Pour
## Final Verification Wave (mandatory)
- [x] F1. Audit
"""
CURSOR = "---\nname: Lamp\ntodos:\n  - status: completed\n  - status: pending\n---\n"
SPRINT = """project: Shop
development_status:
  epic-1: in-progress
  1-1-cart: done
  1-2-tax: review
  epic-1-retrospective: optional
"""
FILES = {
    "docs/superpowers/plans/2026-01-01-cart.md": "# Cart\n- [ ] a\n- [ ] b\n",
    "docs/plans/tax.md": "# Plan: Tax\n- [x] a\n",
    "docs/plans/draft.md": "---\nstatus: draft\n---\n- [x] a\n",
    "docs/plans/README.md": "# Our plans\n",
    ".cursor/plans/lamp_1.plan.md": CURSOR,
    "docs/exec-plans/active/move.md": "# Move\n- [x] a\n- [ ] b\n",
    "docs/exec-plans/completed/old.md": "# Old\n",
    "docs/exec-plans/tech-debt.md": "",
    ".sisyphus/plans/weir.md": OMO,
    ".omo/plans/loose.md": "- [x] a\n  - [ ] b\n- [ ] c\n",
    "IMPLEMENTATION_PLAN.md": "# Implementation Plan\n- [x] a\n",
    "tasks/todo.md": "# Search\n- [ ] a\n",
    "memory-bank/activeContext.md": "# Active\n- [x] a\n",
    ".taskmaster/tasks/tasks.json": {
        "master": {"tasks": [{"status": "done"}, {"status": "cancelled"}]},
        "next": {"tasks": [{"status": "pending"}]},
    },
    "_bmad-output/implementation-artifacts/sprint-status.yaml": SPRINT,
}
RUNS = {
    "plan-files": {
        "2026-01-01-cart": ("Cart", None, False),
        "tax": ("Tax", (1, 1), True),
        "draft": ("draft", (1, 1), False),
        "lamp_1.plan": ("Lamp", (1, 2), False),
        "move": ("Move", (1, 2), False),
        "old": ("Old", None, True),
    },
    "omo": {"weir": ("Weir", (3, 3), True), "loose": ("loose", (1, 2), False)},
    "todo-file": {"shop": ("shop", (1, 1), True), "tasks": ("Search", (0, 1), False)},
    "memory-bank": {"memory-bank": ("shop", None, False)},
    "task-master": {".taskmaster": ("shop", (2, 3), False)},
    "bmad": {"implementation-artifacts": ("Shop", (1, 2), False)},
}


@pytest.fixture
def shop(tmp_path):
    return put(tmp_path.resolve() / "shop", {"go.mod": ""})


def test_each_convention_is_read_and_nothing_is_written(clerk, shop):
    git(put(shop, FILES), "init")
    before = snapshot(shop)
    report = clerk.sync(shop)
    assert (report["actions"], report["findings"]) == ([], [])
    assert facts(rows_in(clerk, shop)) == RUNS
    assert clerk.json("doctor", shop, code=0) == []
    assert clerk.json("eject", shop, "--yes", code=0)["left"] == []
    assert snapshot(shop) == before


@pytest.mark.parametrize("line_end", ["\r\n", "\r", "  \n", "\n\n"])
def test_front_matter_is_read_with_any_line_ends(clerk, shop, line_end):
    plan = "---\nstatus: blocked\n---\n# Weir\n## Progress\n- [x] a\n- [ ] b\n"
    write(shop / "docs/exec-plans/active/a.md", plan.replace("\n", line_end))
    [row] = rows_in(clerk, shop)
    assert (row["title"], row["status"], row["progress"]["done"]) == ("Weir", "blocked", 1)


def test_a_layout_of_the_users_may_have_files_for_runs(clerk, shop):
    layout = {"workspace": ".jobs", "runs": "*.json", "tasks_field": "steps.*.done"}
    clerk.configure(layouts={"jobs": layout})
    put(shop / ".jobs", {"a.json": {"title": "A", "status": "error", "steps": [{"done": True}]}})
    assert facts(rows_in(clerk, shop)) == {"jobs": {"a": ("A", (1, 1), True)}}


def test_a_plan_in_an_added_folder_is_restored_and_searched(clerk, tmp_path):
    text = f"# Weir\n{prose(1)}needle\n"
    plan = write(tmp_path.resolve() / "ideas/weir.md", text)
    clerk.run("add", plan.parent)
    clerk.sync()
    save_by_rename(plan, b"# Other\n")
    age(plan.parent, 1)
    (finding,) = clerk.sync()["findings"]
    assert (finding["code"], finding["path"]) == ("overwritten", str(plan))
    clerk.run("restore", "weir")
    clerk.sync()
    assert clerk.json("restore", "weir", code=0) == []
    assert clerk.run("grep", "needle").stdout.startswith("weir:weir.md:")
    plan.unlink()
    assert [row["path"] for row in clerk.json("runs", "--deleted")] == [str(plan)]
    clerk.run("restore", plan)
    assert plan.read_text() == text and os.listdir(plan.parent) == ["weir.md"]


def test_the_daemon_follows_plans_and_groups_as_they_come_and_move(clerk, shop):
    calls = write(clerk.home / "calls")
    clerk.configure(**QUICK)
    with open(clerk.home / "config.toml", "a") as settings:
        settings.write(f"\n[[hooks]]\nrun = ['sh', '-c', 'cat >> {calls}']\n")
    plans = shop / "docs/exec-plans"
    put(shop, {"docs/exec-plans/active/a.md": "- [ ] a\n", ".kiro/specs/keel/tasks.md": ""})
    clerk.start(shop)

    def counts():
        return [(each["active"], each["finished"]) for each in clerk.status()["workspaces"]]

    write(plans / "active/b.md", "# B\n")
    put(shop / ".kiro/specs/v2", {"oars/tasks.md": "", "sails/tasks.md": ""})
    wait_for(lambda: counts() == [(3, 0), (2, 0)], message=counts)
    save_by_rename(plans / "active/a.md", b"- [x] a\n")
    (plans / "completed").mkdir()
    (plans / "active/b.md").rename(plans / "completed/b.md")
    write(shop / ".kiro/specs/v2/tasks.md")
    wait_for(lambda: counts() == [(2, 0), (0, 2)], message=counts)
    wait_for(lambda: len(calls.read_text().splitlines()) == 2)
    called = {
        (each["id"], each["event"]) for each in map(json.loads, calls.read_text().splitlines())
    }
    assert called == {("a", "finished"), ("b", "finished")}
    assert clerk.json("wait", plans / "active/a.md", code=0)["id"] == "a"
    assert clerk.json("runs", "--deleted") == []
