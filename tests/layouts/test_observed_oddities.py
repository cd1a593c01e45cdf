"""Forms that agents and people give to the observed tools' files, beside those of the tools'
templates.
"""

import json
import shutil
import time

import pytest
from support import age, snapshot, wait_for
from support.layouts import found, put
from support.tool_projects import PRD, facts

from runclerk.layouts import registry
from runclerk.layouts.progress import tasks
from runclerk.layouts.specs import SPECS
from runclerk.layouts.tools.conductor.layout import tracks_in


@pytest.mark.parametrize(
    ("text", "progress"),
    [
        ("- [x] T001 a\n- [ ] [P] T002 b\n- [x] ~~T003~~ dropped\n- [ ] Reviewed\n", (2, 3)),
        ("1. [x] T001 a\n2. [ ] T002 b\n", (1, 2)),
        ("### T001: [X] a\n- [ ] works\n### T002 [P]: b [x]\n### T003: c\n", (2, 3)),
        ("### T001: a\n- [x] one\n- [x] two\n- [ ] three\n", (2, 3)),
        ("### T001: a\n", (0, 1)),
    ],
)
def test_spec_kit_tasks(text, progress):
    assert tasks.count_boxes(text.encode(), SPECS["spec-kit"]) == progress


@pytest.mark.parametrize(
    "text",
    [
        "<!--\n# Fill this in\n-->\n# Feature Specification: Cart\n",
        "\ufeff---\r\n# Generated\r\nid: 1\r\n---\r\n# Feature Specification: Cart\r\n",
        "---\n# Feature Specification: Cart\n\n---\n",
        "# **Feature Specification:** Cart\n",
        "# Feature Specification — Cart\n",
    ],
)
def test_a_title_is_the_heading_that_a_reader_sees(text):
    assert tasks.title_in(text.encode(), SPECS["spec-kit"]) == "Cart"


def test_a_conductor_track_gets_no_other_tracks_mark_or_title():
    tracks = tracks_in(
        b"- [x] **Track: Undo tracks/tax**\n*Link: [./tracks/undo/](./tracks/undo/)*\n"
        b"- [~] **Track: Add **sales** tax** (soon)\n*Link: [.\\tracks\\tax](.\\tracks\\tax)*\n"
        b"- [x] **Track: Deleted**\n\n## Ideas\n- See [this](./tracks/idea/)\n"
    )
    assert tracks == {
        "undo": ("completed", "Undo tracks/tax"),
        "tax": ("in_progress", "Add sales tax"),
    }


@pytest.mark.parametrize("sign", ["codebase/STACK.md", "PROJECT.md", "phases/01-a/01-01-PLAN.md"])
def test_an_early_sign_of_gsd_counts_unless_there_are_other_plans(tmp_path, sign):
    project = put(tmp_path.resolve(), {"go.mod": "", f".planning/{sign}": ""})
    assert list(
        registry.recogniser("auto", ()).search(str(project), {}, thorough=True).workspaces.values()
    ) == ["gsd"]
    (project / ".planning/cart").mkdir()
    assert list(
        registry.recogniser("auto", ()).search(str(project), {}, thorough=True).workspaces.values()
    ) == ["planning"]


@pytest.mark.parametrize("root", [".", ".planning"])
@pytest.mark.parametrize("folder", [".", "research"])
def test_a_planning_folder_that_may_yet_be_gsds_is_left_alone(clerk, tmp_path, folder, root):
    project = put(tmp_path / "shop", {"go.mod": ""})
    (project / ".planning" / folder).mkdir(parents=True)
    before = snapshot(project)
    assert clerk.json("sync", project / root)["workspaces"] == [] and snapshot(project) == before


@pytest.mark.parametrize("mark", ["go.mod", "a/DONE"])  # A project, or a plain workspace.
def test_a_plan_in_a_folder_with_a_name_of_gsds_is_found_and_stays_kept(clerk, tmp_path, mark):
    project = put(tmp_path / "shop", {mark: ""})
    clerk.run("sync", project)
    put(project, {".planning/research/notes.md": ""})
    time.sleep(0.1)  # A newer folder is searched again anyway.
    clerk.start(project)
    put(project, {".planning/research/task_plan.md": ""})
    wait_for((project / ".planning/research/index.json").exists)
    clerk.stop()
    shutil.rmtree(project / ".planning/research")
    assert (
        "planning"
        in registry.recogniser("auto", ())
        .search(str(project), {}, thorough=True)
        .workspaces.values()
    )


def test_odd_projects_are_listed_and_not_written_in(clerk, tmp_path):
    code = tmp_path.resolve() / "code"
    phase = ["01-01-cart-PLAN", "01-01-SUMMARY", "01-02-PLAN", "01-02-SUMMARY", "01-03-PLAN"]
    untitled = PRD | {"description": ""}
    projects = {
        "mapped": {".planning/codebase/STACK.md": ""},
        "phased": {f".planning/phases/01-cart/{name}.md": "" for name in phase},
        "broken": {"prd.json": json.dumps(PRD)[:-2]},
        "blog": {"ralph/prd.json": untitled},
        "shop": {"scripts/ralph/prd.json": untitled},
        "ralph": {"prd.json": untitled},
    }
    for name, files in projects.items():
        put(code / name, {".git/HEAD": "", **files})
    age(code, 60)
    before = snapshot(code)
    report = clerk.json("sync", code, "--now")
    assert found(report["findings"], code) == [("bad-state", "broken/prd.json")]
    rows = clerk.json("runs", code)
    assert facts(rows)["gsd"] == {"01-cart": ("cart", (2, 3), False)}
    loops = sorted((row["title"], row["project"]) for row in rows if row["id"] == "ralph")
    assert loops == [(name, str(code / name)) for name in ("blog", "ralph", "shop")]
    assert snapshot(code) == before


def test_tasks_in_another_letter_case_or_encoding_or_below_an_open_fence(clerk, tmp_path):
    boxes = "- [x] 1. a\n```\n- [ ] 2. b\n"
    put(tmp_path / ".kiro/specs", {"cased/Tasks.md": boxes, "wide/tasks.md": ""})
    (tmp_path / ".kiro/specs/wide/tasks.md").write_text(boxes, "utf-16")
    counts = [run["progress"] for run in clerk.json("runs", tmp_path)]
    assert counts == [{"done": 1, "total": 2}] * 2 and clerk.codes(tmp_path) == []
