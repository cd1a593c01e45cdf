"""The finding for a narrative or plan that lost most of its text."""

import re
import shlex
import textwrap
from random import Random

import pytest
from support import QUICK, append, event, git, make_run, wait_for, write

from runclerk.history.text_loss import has_lost_most


def prose(seed, lines=30, alphabet="abcdefgh", gap=" "):
    chance = Random(seed)
    words = ["".join(chance.choices(alphabet, k=3)) for _ in range(200)]
    return "".join(f"- [ ] {gap.join(chance.choices(words, k=9))}\n" for _ in range(lines))


STEPS = prose(1)
PLAN = f"# Plan: a cart\n\n{STEPS}"
ADVICE = f"<!--\n{prose(2, 20)}-->\n" * 3
TEMPLATE = f"# Plan: [Brief Description]\n{ADVICE}[One sentence]\n{prose(3, 10)}"
FILLED = TEMPLATE.replace("[Brief Description]", "a cart").replace("[One sentence]", prose(4, 8))
CHINESE = prose(5, alphabet="计划阶段完成测试登录提醒", gap="")

HARMLESS = {
    "ticked": (PLAN, PLAN.replace("[ ]", "[x]")),
    "rewrapped": (PLAN, textwrap.fill(PLAN, 40)),
    "reordered": (PLAN, "\n".join(sorted(PLAN.splitlines()))),
    "saved on Windows": (PLAN, "\ufeff" + PLAN.upper().replace("\n", "\r\n")),
    "saved as UTF-16": (PLAN, PLAN.encode("utf-16")),
    "saved as UTF-8 again": (PLAN.encode("utf-16"), PLAN),
    "each line annotated": (PLAN, PLAN.replace("\n", " (done in 9a8b7c6)\n")),
    "a word in five changed": (PLAN, re.sub(r"((?:\w+ ){4})\w+", r"\1other", PLAN)),
    "half dropped": (PLAN, PLAN[: len(PLAN) // 2]),
    "a template filled in freely": (TEMPLATE, PLAN),
    "a template's comments dropped": (FILLED, FILLED.replace(ADVICE, "")),
    "a skeleton replaced": (
        "# Log\n" + "## What was done today\n| Test | Result |\n|---|---|\n" * 9,
        PLAN,
    ),
    "Chinese, lightly edited": (CHINESE, CHINESE.replace("测试", "试验")),
}
LOSSES = {
    "emptied": (PLAN, ""),
    "in UTF-16, and replaced": (PLAN.encode("utf-16"), prose(6, 60).encode("utf-16")),
    "with CR alone for line ends, and replaced": (PLAN.replace("\n", "\r"), "# TODO\n"),
    "back to its own template, which has a BOM": (FILLED, "\ufeff" + TEMPLATE),
    "replaced by a template": (PLAN, TEMPLATE),
    "back to its own template": (FILLED, TEMPLATE),
    "replaced by another plan": (PLAN, prose(6, 60)),
    "only its last lines left": (PLAN, PLAN[-len(PLAN) // 4 :]),
    "Chinese, replaced": (CHINESE, "# 计划\n"),
    "a huge one cut short": (PLAN * 2000, PLAN),
}


@pytest.mark.parametrize("edit", [*HARMLESS, *LOSSES])
def test_which_edits_are_losses(edit):
    old, new = (
        text if isinstance(text, bytes) else text.encode() for text in {**HARMLESS, **LOSSES}[edit]
    )
    assert has_lost_most(old, new) == (edit in LOSSES)


def reported(clerk):
    lines = (clerk.home / "state/activity.jsonl").read_text().splitlines()
    return sum('"transition": "overwritten"' in line for line in lines)


def test_the_daemon_reports_it_once_with_the_command_that_undoes_it(clerk, workspace):
    clerk.configure([workspace], **QUICK)
    many = {
        f"out/{number}.txt": "" for number in range(520)
    }  # Enough for its passes to be incremental.
    run = make_run(workspace / "it's a", **many, **{"progress.md": PLAN})
    clerk.start()
    append(run / "progress.md", "".join(map(event, range(300))))
    wait_for(lambda: (run / "progress.md").read_text() == PLAN)
    write(run / "notes.md", "note\n")
    write(run / "progress.md", "Began again.\n")
    (finding,) = wait_for(lambda: clerk.workspace()["finding_details"])
    assert (finding["code"], finding["path"]) == ("overwritten", str(run / "progress.md"))
    wait_for(lambda: "runclerk restore" in (workspace / "index.md").read_text())
    assert str(workspace) not in (workspace / "index.md").read_text()
    append(run / "progress.md", "More.\n")
    wait_for(lambda: clerk.json("history", run, "progress.md")[-1]["size"] == 19)
    assert clerk.workspace()["finding_details"] == [finding]
    clerk.run(*shlex.split(finding["fix"].split("`")[1])[1:])
    wait_for(
        lambda: (
            (run / "progress.md").read_text() == PLAN and not clerk.workspace()["finding_details"]
        )
    )
    assert reported(clerk) == 1
    assert clerk.run("cat", run, "notes.md", "--at", 1).stdout == "note\n"


def overwritten(report):
    return [
        finding["path"].split("/")[-2]
        for finding in report["findings"]
        if finding["code"] == "overwritten"
    ]


def test_it_ends_when_the_text_is_back_or_a_person_accepts_it(clerk, workspace):
    names = ("accepted", "moved-aside", "put-back")
    for name in names:
        make_run(workspace / name, **{"task_plan.md": PLAN, "scratch.md": prose(7)})
    clerk.sync(workspace)
    for name in names:
        make_run(workspace / name, **{"task_plan.md": TEMPLATE, "scratch.md": ""})
    write(workspace / "moved-aside/done.md", STEPS)
    assert "overwritten" in clerk.codes(workspace)
    assert overwritten(clerk.sync(workspace)) == ["accepted", "put-back"]
    write(workspace / "put-back/task_plan.md", PLAN.replace("[ ]", "[x]", 2))
    assert overwritten(clerk.sync(workspace)) == ["accepted"]
    clerk.run("doctor", "--fix", workspace)
    assert overwritten(clerk.sync(workspace)) == []
    assert reported(clerk) == 2


def test_git_does_not_raise_it_but_an_agent_that_commits_does(clerk, workspace):
    plan = make_run(workspace / "a", **{"task_plan.md": PLAN}) / "task_plan.md"
    git(workspace.parent, "init")
    git(workspace, "add", ".")
    git(workspace, "commit", "-m", "Plan")
    git(workspace, "checkout", "-b", "other")
    write(plan, prose(8))
    git(workspace, "commit", "-am", "Another plan")
    write(plan, prose(9))
    clerk.sync(workspace)
    for command in ("stash", "stash pop", "checkout --force main"):
        git(workspace, *command.split())
        assert overwritten(clerk.sync(workspace)) == [], command
    write(plan, TEMPLATE)
    git(workspace, "commit", "-am", "Start over")
    assert overwritten(clerk.sync(workspace)) == ["a"]
