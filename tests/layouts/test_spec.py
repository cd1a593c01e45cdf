"""The keys of a layout's spec, and the built-in specs."""

import subprocess
import sys
import tomllib

import pytest
from support import QUICK, REPOSITORY, event, manifest_matches, rows, wait_for, write
from support.layouts import live_codes, names, octopus_run, put
from support.tool_projects import FILES, facts, project_with

from runclerk.engine.config import config_file
from runclerk.layouts.specs import SPECS
from runclerk.schemas.config_model import LayoutEntry
from runclerk.schemas.errors import UsageError
from runclerk.schemas.layout_spec import LayoutSpec


@pytest.mark.parametrize("name", SPECS)
def test_a_built_in_spec_is_what_a_user_would_get_from_the_same_text(name):
    table = tomllib.loads(next(REPOSITORY.glob(f"layouts/tools/*/{name}.toml")).read_text())
    assert LayoutSpec(name, **dict(LayoutEntry.model_validate(table))) == SPECS[name]


def test_loading_the_layouts_needs_no_pydantic():
    code = (
        "import sys, runclerk.layouts.registry as r; r.layouts(()); assert 'pydantic' not in "
        "sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd="/")


def test_the_manual_explains_every_key_and_its_example_works(clerk, tmp_path):
    page = (REPOSITORY / "docs/writing-a-layout.md").read_text()
    keys = (REPOSITORY / "docs/layout-keys.md").read_text()
    assert [key for key in LayoutEntry.model_fields if f"`{key}`" not in keys] == []
    write(clerk.home / "config.toml", page.split("```toml\n")[1].partition("```")[0])
    ticket = "# Ticket: Dark mode\n- [x] a\n- [ ] b\n"
    put(
        tmp_path / ".tickets",
        {"board.toml": "", "open/dark-mode/ticket.md": ticket, "closed/login/notes.md": ""},
    )
    runs = {"dark-mode": ("Dark mode", (1, 2), False), "login": ("login", None, True)}
    assert facts(clerk.json("runs", tmp_path)) == {"tickets": runs}


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({"state_file": "prd.json", "state_field": "userStories.*.passes"}, "tasks_field"),
        ({"state_file": "a.json", "title_field": "items[0].name"}, "match nothing"),
        ({"state_file": "a.json", "tasks_field": "stories.done"}, "match nothing"),
        ({"marker_file": "*.done"}, "one name"),
        ({"state_file": ["a.json", "b.json"]}, "one name, not a list"),
        ({"workspace": "**/runs"}, "** is not supported"),
        ({"runs": ["jobs/*", "a/node_modules"]}, "never a run"),
        ({"runs": []}, "at least 1"),
        ({"output_patterns": ["logs/"]}, '"logs/*"'),
        ({"output_patterns": ["*.md"]}, "never compressed"),
        ({"tasks_file": "a.md", "task_pattern": "- \\[x\\]"}, "(?P<mark>"),
        ({"tasks_field": "a.*.b"}, "without state_file"),
        ({"observed": True, "run_files": ["a.md"], "tasks_file": "b.md"}, "never seen"),
        ({"runs": [".", "old/*"]}, "run_files"),
        ({"observed": True, "defaults": {"relocate": True}}, "cannot be on"),
    ],
)
def test_a_key_that_could_do_nothing_is_refused(clerk, table, words):
    clerk.configure(layouts={"mine": table})
    with pytest.raises(UsageError, match=r"layouts\.mine") as refusal:
        config_file.load(clerk.places)
    assert words in str(refusal.value)


def test_a_users_layout_wins_over_an_observed_one_by_name_or_by_place(clerk, tmp_path):
    project = project_with(tmp_path, "kiro", "ralph-claude-code")
    clerk.configure(
        layouts={"kiro": {"workspace": "work"}, "loop": {"workspace": ".ralph", "runs": "."}}
    )
    write(project / "work/a/notes.txt")
    assert {row["id"]: row["layout"] for row in clerk.json("runs", project)} == {
        "a": "kiro",
        ".ralph": "loop",
    }


def test_a_users_layout_has_progress_a_title_an_archive_and_its_own_narrative(clerk, tmp_path):
    boxes = {
        "workspace": "boxes",
        "tasks_file": "todo.md",
        "title_file": "todo.md",
        "title_prefixes": ["Job:"],
    }
    boxes |= {"narrative": "log.md", "completed_folder": "done", "archived": ["attic/*"]}
    items = {"workspace": "items", "state_file": "s.yaml", "tasks_field": "steps.*.state"}
    files = {"workspace": "files", "task_files": ["*.in"], "done_files": ["*.result"]}
    clerk.configure(layouts={"boxes": boxes, "items": items, "files": files})
    put(
        tmp_path / "boxes/a",
        {"todo.md": "# Job: Cart\n- [x] a\n```\n- [ ] b\n```\n", "log.md": f"# Log\n{event()}"},
    )
    put(tmp_path, {"boxes/a/progress.md": event(), "boxes/attic/a/todo.md": "- [ ] a\n"})
    put(
        tmp_path / "items",
        {"b/s.yaml": "steps: [{state: Done}, {state: open}]", "c/s.yaml": "tasks: []"},
    )
    put(tmp_path / "files/d", dict.fromkeys(("1.in", "2.in", "1.result", "3.result"), ""))
    assert [finding["code"] for finding in clerk.sync(tmp_path)["findings"]] == ["bad-state"]
    listed = [
        row
        for row in clerk.json("runs", tmp_path)
        if "attic" not in row["path"] and row["id"] != "c"
    ]
    assert facts(listed) == {
        "boxes": {"a": ("Cart", (1, 1), True)},
        "items": {"b": ("", (1, 2), False)},
        "files": {"d": ("", (1, 2), False)},
    }
    moved = tmp_path / "boxes/done/a"
    assert [
        (moved / name).read_text() for name in ("log.md", ".state/events.log", "progress.md")
    ] == [
        "# Log\n",
        event(),
        event(),
    ]
    assert "(done/a/log.md)" in (tmp_path / "boxes/index.md").read_text() and names(
        tmp_path / "boxes/attic"
    ) == ["a"]


def test_plain_gives_way_only_where_it_was_a_guess(clerk, tmp_path):
    guessed, named = tmp_path / "guessed", tmp_path / "named"
    guessed.mkdir()
    named.mkdir()
    write(guessed / "docs/progress.md")
    assert [entry["layout"] for entry in clerk.sync(guessed)["workspaces"]] == ["plain"]
    clerk.sync(named, "--layout", "plain")
    for root in (guessed, named):
        put(root, FILES["openspec"])
    assert [entry["layout"] for entry in clerk.sync(guessed, named)["workspaces"]] == [
        "openspec",
        "plain",
    ]
    assert names(guessed) == ["docs", "openspec"] and names(guessed / "docs") == ["progress.md"]
    assert names(named) == [".runclerk", "index.md", "openspec"]


def test_under_the_daemon_a_guess_gives_way_once_the_signs_appear(clerk, tmp_path):
    empty, project = tmp_path.resolve() / "runs", project_with(tmp_path)
    empty.mkdir()
    (project / ".planning/idea").mkdir(parents=True)
    clerk.configure(**QUICK)
    clerk.start(empty, project)

    def layouts():
        return [entry["layout"] for entry in clerk.status()["workspaces"]]

    assert layouts() == ["plain", "planning"]
    wait_for((project / ".planning/index.md").exists)
    run = put(empty / "a", {"working-notes.md": ""})
    wait_for(lambda: manifest_matches(run))
    octopus_run(run)
    put(project, FILES["gsd"])
    wait_for(lambda: layouts() == ["octopus", "gsd"], message=layouts)
    wait_for(lambda: not {"index.md", ".runclerk"} & set(names(project / ".planning")))
    wait_for(
        lambda: manifest_matches(run) and "size" not in rows(run)["working-notes.md"],
        message=lambda: rows(run),
    )
    assert live_codes(clerk) == []


def test_a_layout_with_one_useless_output_pattern_among_others_still_opens(clerk):
    clerk.configure(layouts={"mine": {"output_patterns": ["*.md", "*.trace"]}})
    assert config_file.load(clerk.places).custom[0].output_patterns == ("*.trace",)
