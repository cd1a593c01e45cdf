"""Reading the phases of a plan. In each expectation, `x` is a closed phase and `-` an open one."""

import pytest

from runclerk.layouts.progress import phases

DONE = "- **Status:** complete\n"
PLANS = [
    # Marks from elsewhere do not make up for an open phase.
    (
        f"### Phase 1\n#### 1a\n{DONE}#### 1b\n{DONE}### Phase 2\n- [ ] ship\n"
        "**Status:** in_progress\n",
        "x-",
    ),
    (f"Write `**Status:** complete` when done.\n### Phase 1\n{DONE}### Phase 2\n", "x-"),
    ("### Phase 1\n`**Status:** complete` goes here later\nSo does `[complete]`.\n", "-"),
    (f"### Phase 1\n<!--\n{DONE}-->\n### Phase 2 <!-- [complete] -->\n", "--"),
    (f"### Phase 1\n{DONE}Strip `<!--` from pages.\n### Phase 2\n", "x-"),
    (f"### Phase 1\n{DONE}<!--\n### Phase 2\n-->\n```\n### Phase 3\n```\n", "x"),
    (f"### Phase 1\n#### Dig\n{DONE}#### Plant\nSome day.\n", "-"),
    (f"### Phase 1\n#### 1a\nSome day.\n#### 1b\n{DONE}", "-"),
    (f"### Phase 1\n**Status:** pending\n#### 1a\n{DONE}", "-"),
    (f"### Phase 1\n{DONE}#### 1a\nStatus: pending\n", "-"),
    (f"### Phase 1\n- Dig\n  {DONE}- Plant\n", "-"),
    (f"### Phase 1\n- [x] Dig\n  {DONE}- [ ] Plant\n", "-"),
    (f"### Phase 1\n## Notes\n{DONE}", "-"),
    ("### Phase 1 [complete]\nStatus: reopened\n", "-"),
    (
        f"### Phase 1\n{DONE}## Second round\n- [x] a\n- [ ] b\n## Ideas for later\n"
        "- [x] c\n- [ ] d\n",
        "x-",
    ),
    ("### Phase 1\n- [x] a\n-[ ] b\n### Phase 2\n-**Status:**done\n", "-x"),
    # Names that only look like marks.
    ("### Phase 1: Complete the form\n### Phase 2: Mark complete\n### Phase 3: Done\n", "---"),
    (
        "### Phase 1: Parse `[complete]`\n### Phase 2 - Complete rewrite\n"
        "### Phase 3: Draw the ✅ icon\n",
        "---",
    ),
    (
        "### Phase 1: Move cards to DONE\n- [ ] a\n"
        "### Phase 2: Go from running → completed\n- [ ] a\n",
        "--",
    ),
    (
        "### Phase 1: States (cancelled, expired)\n- [ ] a\n### Phase 2 - Done-state handling\n",
        "--",
    ),
    (
        "### Phase 1: Dig COMPLETE\n- [x] a\n### Phase 2 (skipped)\n- [ ] a\n"
        "### Phase 3 [complete]\n- [ ] a\n",
        "xxx",
    ),
    # A status with two readings does not outweigh an open box.
    (
        "### Phase 1\n- [ ] a\nStatus: done (3/5)\n### Phase 2\n- [ ] a\n"
        "Status: complete by Friday\n",
        "--",
    ),
    (
        "### Phase 1\n- [x] a\nStatus: done (3/5)\n### Phase 2\n- [ ] a\n"
        "Status: done (5/5, 1/15/2026)\n",
        "xx",
    ),
    (
        "### Phase 1\n- [x] a\n**Current status:** blocked\n### Phase 2\n- [x] a\n"
        "**Status** - in progress\n",
        "--",
    ),
    (
        "### Phase 1\n- ✅ a\n- b\n### Phase 2\n- ✅ a\n  - a note\n"
        "### Phase 3\n- [x] a\n- a note\n",
        "-xx",
    ),
    # Work that was added in another form.
    *(
        (f"### Phase 1\n{DONE}{label}\n- [ ] a\n", "x-")
        for label in (
            "**Phase 2: Sow**",
            "#### Phase 2",
            "###Phase 2",
            "Phase 2: Sow\n---",
            "<summary>Phase 2: Sow",
        )
    ),
    (f"### Phase 1\n- [x] a\n#### Phase 2\n{DONE}#### Checks\n- [ ] b\n", "-x"),
    (f"### Phase 1\n{DONE}**Phase 2: Sow**\n- [x] a\n**Phase 3: Weed**\n- [ ] b\n", "xx-"),
    (f"### Phase 1\n{DONE}## Remaining work\n- [ ] a\n", "x-"),
    (f"### Phase 1\n{DONE}```sh\nmake\n### Phase 2\n", "x-"),
    (f"### Phase 1\n{DONE}Strip each <!-- mark.\n### Phase 2\n<!-- Say what to do. -->\n", "x-"),
    (
        "### Phase 1\n**Phase 2: needs this**\n**Phase 3 may follow**\n"
        f"{DONE}#### Phase 1.1\n### Phase 2\n{DONE}",
        "xx",
    ),
    # Headings.
    (
        "### Phase 1 [complete]\n### Phase 2: Dig (done)\n### ✅ Phase 3\n### Phase 4: Weed ✅\n",
        "xxxx",
    ),
    (
        "## Phase 1: Dig — DONE\n## Phase 2: Plant `complete`\n"
        "## Phase 3: Weed (in progress)\n- [x] a\n",
        "xx-",
    ),
    (
        "### Phase 1\n- [x] a\n- [X] b\n### Phase 2\n- [x] a\n  - [ ] b\n### Phase 3\n"
        "- [x] a\n- [~] b\n",
        "x--",
    ),
    (
        f"### Phase 1\n- [ ] never ticked\n{DONE}### Phase 2\n#### Tasks\n- [x] a\n"
        f"#### Notes\nDry.\n{DONE}",
        "xx",
    ),
    (
        f"# Phase 2 of the garden\n## Phases\n### 1. Dig\n{DONE}### 2. Plant\n### Remarks\nDry.\n",
        "x-",
    ),
    (f"## Phases\n### Phase 1\n{DONE}### Tidying up\n- [ ] sweep\n", "x-"),
    # Lists and tables.
    ("## Phases\n- [x] Phase 1: dig\n- [ ] Phase 2: plant\n  - [x] buy seeds\n", "x-"),
    ("## Phases\n1. Dig — complete\n2. Plant: done\n3. Weed\n4. Complete the fence\n", "xx--"),
    ("## Phases\n- [completed] Dig\n- [in_progress] Plant\n- [skipped] Weed\n", "x-x"),
    (f"## Phases\n1. Dig\n   {DONE}2. Plant\n   - Status: pending\n", "x-"),
    ("## Steps\n1. [x] Dig\n2. [ ] Plant\n", "x-"),
    (
        "| Phase | Status |\n|---|---|\n| 1. Dig | ✅ |\n| 2. Plant | pending |\n| 3. Weed | |\n",
        "x--",
    ),
    (
        "## Phases\n- [x] Phase 1\n- [ ] Phase 2\n- [ ] Phase 3\n## Phase 1\nDry.\n## Phase 2\n"
        + DONE,
        "x--",
    ),
    ("# Ideas\n**Status:** complete\n- [x] one\n", "x"),
    ("## Phases\n1. Dig\n2. Plant\n", ""),
]


def marks(plan):
    return "".join("x" if phase.closed else "-" for phase in phases.read(plan.encode()))


@pytest.mark.parametrize(("plan", "expected"), PLANS)
def test_each_phase_is_judged_by_its_own_marks(plan, expected):
    assert marks(plan) == expected
    assert marks("\ufeff" + plan.replace("\n", "\r\n\r\n")) == expected


def test_a_plan_that_is_too_long_to_read_is_not_called_finished():
    assert marks(f"### Phase 1\n{DONE}" + "\n" * phases.MOST_LINES) == ""


def test_status_lines_as_people_write_them():
    closed = [
        "Status: complete", "status: COMPLETED.", "**Status**: Done",
        "- **Status:** ✅ complete", "Status: ✅", "**Status: complete** (12 tests, 0 failed)",
        "* __Status:__ `complete`", "Status: complete on 3 May",
        "Status:\u00a0skipped — no need", "Status: superseded by phase 4",
        "Status: [complete]", "状态：已完成",
    ]  # fmt: skip
    still_open = [
        "Status: incomplete", "Status: not complete", "Status: 80% complete",
        "Status: completely stuck", "Status:", "Status: complete except for the fence",
        "Status: done, review pending", "Status: complete?", "状态：未完成",
        "Status: pending → complete", "Status: complete / pending", "Status: done 3/5",
        "Status: ✅ half of it", "Status: deferred", "Then set Status: complete",
        "Status: ~~complete~~ pending", "Status: ~~complete~~",
        "Status: done, needs testing", "Status: complete (not verified)",
        "Status: abgeschlossen (teilweise)", "Estado: completado, falta probar",
        "状态：完成（除了测试）", "状态：已完成，尚未验证",
    ]  # fmt: skip
    assert [line for line in closed if marks(f"### Phase 1\n{line}\n") != "x"] == []
    assert [line for line in still_open if marks(f"### Phase 1\n{line}\n") != "-"] == []


@pytest.mark.parametrize(
    ("label", "phase", "status"),
    [
        ("Aufgabenplan: ", "Phase", "Status:"),
        ("Plan de Tareas: ", "Fase", "Estado:"),
        ("任务计划：", "阶段", "状态："),
        ("任務計畫：", "階段", "狀態："),
        ("خطة المهمة: ", "المرحلة", "الحالة:"),
    ],
)
def test_the_languages_of_the_tools_templates(label, phase, status):
    plan = (
        f"# {label}X\n### {phase} 1\n- **{status}** complete\n### {phase} 2\n- [x] a\n"
        f"- **{status}** pending\n"
    )
    assert (phases.title(plan.encode()), marks(plan)) == ("X", "x-")


@pytest.mark.parametrize(
    "line",
    [
        "#\u00a0Task\u00a0Plan:\u00a0Dig in",
        "\x1b[1;32m# Task Plan: Dig in\x1b[0m",
        "\u00a0# \x1b[1mDig in",
    ],
)
def test_odd_spaces_and_colour_codes_do_not_spoil_the_title(line):
    assert phases.title(f"{line}\n## Goal\n".encode()) == "Dig in"
