"""Which workspaces a root holds, at the start and later."""

import shutil

from support import (
    DAY,
    QUICK,
    age,
    git,
    linux_only,
    make_run,
    manifest_matches,
    snapshot,
    wait_for,
    write,
)
from support.launchers import watched_inodes
from support.layouts import (
    devloop_project,
    found,
    harness_run,
    names,
    octopus_run,
    plan,
    put,
    ralph_run,
)

WORKSPACES = {
    ".workflow/ralph": "ralph",
    ".harness": "harness",
    ".planning": "planning",
    ".octopus/runs": "octopus",
    "data/companies/c-1/projects/p-1": "devloop",
    "data/companies/c-2/projects/p-2": "devloop",
}


def fill(project):
    """A run in each of `WORKSPACES`."""
    return [
        ralph_run(project / ".workflow/ralph/task-a"),
        harness_run(project / ".harness/missions/m", "a", 0),
        put(project / ".planning/a", {"task_plan.md": plan("pending")}),
        octopus_run(project / ".octopus/runs/a"),
        put(devloop_project(project) / "units/u/runs/run-20260101-0000", {"stdout.txt": "1"}),
        put(
            devloop_project(project, "c-2", "p-2") / "integration/runs/run-int-20260101-0000",
            {"process.log": "1"},
        ),
    ]


def layouts(report, base):
    return {
        entry["path"].removeprefix(f"{base.resolve()}/"): entry["layout"]
        for entry in report["workspaces"]
    }


def look(clerk, *roots):
    return clerk.json("sync", *roots, "--dry-run", code=0)


def test_a_root_may_be_the_project_or_each_workspace_itself(clerk, tmp_path):
    fill(tmp_path)
    assert layouts(look(clerk, tmp_path), tmp_path) == WORKSPACES
    assert layouts(look(clerk, *(tmp_path / path for path in WORKSPACES)), tmp_path) == WORKSPACES


def test_a_workspace_is_known_by_its_files_under_any_name(clerk, tmp_path):
    state = {"status": "PAUSED"}
    meta = {"schema_version": 1, "slug": "a", "state": "archived"}
    signs = {
        "ralph-1": {"RALPH-a/run.json": state},
        "ralph-2": {"task-a/.state/run.json": state},
        "ralph-3": {"tasks/task-a/.state/run.json": state},
        "ralph-4": {"completed/task-a/.state/run.json": state},
        "octopus-1": {"a/meta.json": meta},
        "octopus-2": {"completed/a/meta.json": meta},
        "octopus-3": {"archive/a.json": {"schema_version": 1, "meta": meta, "index": {}}},
        "plain-1": {"task-a/run.json": state},
        "plain-2": {"a/meta.json": {"slug": "a"}, "archive/a.json": []},
        "plain-3": {},
    }
    for name, files in signs.items():
        put(tmp_path / name, files).mkdir(exist_ok=True)
    report = look(clerk, *(tmp_path / name for name in signs))
    assert layouts(report, tmp_path) == {name: name[:-2] for name in signs}


def test_a_devloop_root_may_be_any_level_above_its_projects(clerk, tmp_path):
    project = devloop_project(tmp_path / "srv/data")
    for root in project.parents[:7]:
        assert layouts(look(clerk, root), project.parent) == {"p-1": "devloop"}, root
    copy = shutil.copytree(project.parents[2], tmp_path / "backup")
    assert layouts(look(clerk, copy), copy) == {"c-1/projects/p-1": "devloop"}


def test_a_project_or_a_home_is_never_taken_for_a_folder_of_runs(clerk, tmp_path):
    marks = {
        "git": ".git/HEAD",
        "node": "package.json",
        "python": "pyproject.toml",
        "repos": "shop/.git/HEAD",
    }
    roots = [put(tmp_path / name, {mark: "", "src/main.py": ""}) for name, mark in marks.items()]
    roots.append(put(tmp_path / "home", {"Documents/letter.txt": ""}))
    clerk.environment["HOME"] = str(tmp_path / "home")
    before = snapshot(tmp_path)
    report = clerk.sync(*roots)
    assert found(report["findings"], tmp_path.resolve()) == sorted(
        ("no-workspace", root.name) for root in roots
    )
    assert report["workspaces"] == [] and snapshot(tmp_path) == before

    clerk.sync(tmp_path / "python", "--layout", "plain")
    assert names(tmp_path / "python/src") == ["index.json", "main.py"]


def test_a_part_of_a_workspace_is_not_taken_for_one(clerk, tmp_path):
    ralph_run(tmp_path / "ralph/tasks/task-a", "COMPLETED")
    make_run(tmp_path / "plain/active/a", "done")
    make_run(tmp_path / "plain/completed/b", "done", **{"out/file": "text"})
    write(tmp_path / "kept/a/out/file")
    make_run(tmp_path / "outer/tasks/a")
    harness_run(tmp_path / "project/.harness/missions/m", "a", 0, "passed")
    assert len(clerk.sync(tmp_path / "kept", tmp_path / "outer/tasks")["workspaces"]) == 2
    parts = [
        "ralph/tasks",
        "ralph/tasks/task-a",
        "plain/active",
        "plain/completed",
        "plain/completed/b",
    ]
    parts += ["kept/a", "outer", "project/.harness/missions/m/runs"]
    before = snapshot(tmp_path)
    report = clerk.sync(*(tmp_path / part for part in parts))
    assert found(report["findings"], tmp_path.resolve()) == sorted(
        ("no-workspace", part) for part in parts
    )
    assert report["workspaces"] == [] and snapshot(tmp_path) == before


def test_a_users_layout_is_found_and_refused_in_the_same_ways(clerk, tmp_path):
    shapes = {
        "jobs": {"workspace": ".agent/work", "runs": "jobs/*"},
        "signed": {"workspace": "batches", "signs": ["queue.txt"]},
        "named": {"marker_file": "END"},
    }
    clerk.configure(layouts=shapes)
    put(
        tmp_path,
        {"a/.agent/work/jobs/one/out/x": "", "b/batches/queue.txt": "", "b/batches/one/out/x": ""},
    )
    put(tmp_path, {"c/batches/one/x": "", "c/package.json": "", "d/one/out/x": ""})
    report = look(clerk, *(tmp_path / root for root in ("a/.agent", "b", "c")))
    assert layouts(report, tmp_path) == {"a/.agent/work": "jobs", "b/batches": "signed"}
    clerk.sync(tmp_path / "d", "--layout", "named")
    parts = ["a/.agent/work/jobs", "a/.agent/work/jobs/one", "b/batches/one", "d/one"]
    before = snapshot(tmp_path)
    report = clerk.sync(*(tmp_path / part for part in parts))
    assert found(report["findings"], tmp_path.resolve()) == [
        ("no-workspace", part) for part in parts
    ]
    assert snapshot(tmp_path) == before


def test_a_workspace_keeps_the_layout_it_first_had(clerk, workspace):
    make_run(workspace / "a")
    clerk.sync(workspace)
    ralph_run(workspace / "task-b")
    write(workspace / "a/package.json")
    assert layouts(clerk.sync(workspace), workspace.parent) == {"runs": "plain"}


@linux_only
def test_workspaces_created_later_are_found_and_only_they_are_watched(clerk, tmp_path):
    project = put(tmp_path.resolve(), {"src/main.py": ""})
    git(project, "init")
    clerk.configure(**QUICK)
    daemon = clerk.start(project)
    assert [finding["code"] for finding in clerk.status()["root_findings"]] == ["no-workspace"]
    runs = fill(project)
    wait_for(lambda: all(map(manifest_matches, runs)), message=clerk.status)
    assert layouts(clerk.status(), project) == WORKSPACES and clerk.status()["root_findings"] == []
    assert not watched_inodes(daemon) & {(project / name).stat().st_ino for name in ("src", ".git")}
    assert names(project / "src") == ["main.py"] and not (project / "index.md").exists()


def test_a_dry_run_names_each_layouts_own_writes_and_makes_none(clerk, tmp_path):
    clerk.configure(relocate=True, roll_stream_log=True)
    ralph_run(
        put(tmp_path / ".workflow/ralph", {".migrated-RALPH-a/plan.md": ""}) / "tasks/task-a",
        "COMPLETED",
    )
    harness_run(tmp_path / ".harness/missions/m", "a", 0, "passed")
    octopus_run(tmp_path / ".octopus/runs/a", "archived")
    put(devloop_project(tmp_path), {"stream.log": "old\n", "bugs.ndjson": "{}\n"})
    age(tmp_path, 15 * DAY)
    before = snapshot(tmp_path)
    said = "\n".join(action["detail"] for action in look(clerk, tmp_path)["actions"])
    writes = (
        "migrated/RALPH-a",
        "runs/index.json",
        "archive/a.json",
        "moved a to completed/a",
        "rolled stream.log",
    )
    assert [words for words in writes if words not in said] == []
    assert all("due" in run["waiting"] for run in clerk.json("runs", tmp_path))
    assert clerk.json("prune", tmp_path) == [] and clerk.codes(tmp_path) == []
    assert snapshot(tmp_path) == before
