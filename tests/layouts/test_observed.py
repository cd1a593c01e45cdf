"""Tools that keep their own folders: runclerk lists their runs, and writes only if a harmless job
is asked for.
"""

import fcntl
import shutil

from support import (
    DAY,
    QUICK,
    age,
    files_in,
    git,
    linux_only,
    manifest_matches,
    snapshot,
    wait_for,
    write,
)
from support.launchers import watched_inodes
from support.layouts import OUTPUT, assert_still, found, live_codes, load, names, plan, put
from support.tool_projects import FILES, PRD, RUNS, facts, project_with


def added(project, before):
    return sorted(
        name
        for name in files_in(project).keys() - before
        if ".runclerk/" not in name and ".git/" not in name
    )


def test_every_tool_in_one_project_is_read_and_nothing_is_written(clerk, tmp_path):
    project = project_with(tmp_path, *FILES)
    clerk.configure([project], relocate=True, events=True, stale_after="1d")
    age(project, 30 * DAY)
    before = snapshot(project)
    report = clerk.sync(project)
    assert (report["actions"], report["findings"], report["waiting"]) == ([], [], [])
    rows = clerk.json("runs")
    assert facts(rows) == RUNS
    by_title = {row["title"]: row for row in rows}
    assert "openspec archive fix-tax" in by_title["fix-tax"]["stays"]
    assert "numbers a new feature" in next(row["stays"] for row in rows if row["id"] == "001-cart")
    assert by_title["Dark mode"]["bytes"] == sum(len(text) for text in FILES["planning"].values())
    assert clerk.json("doctor", code=0) == []
    shown = clerk.json("show", project / "prd.json")
    assert shown["narrative"] == ["Began"] and [file["path"] for file in shown["files"]] == [
        "prd.json",
        "progress.txt",
    ]
    assert clerk.json("show", project / ".kiro/specs/tax")["plan"][0] == "- [x] 1. a"
    for command in (["finish"], ["note", "--goal", "More"]):
        assert "kiro" in clerk.run("run", *command, "tax", code=1).stderr
    assert snapshot(project) == before


def test_look_alikes_are_not_taken_and_a_part_leads_to_its_workspace(clerk, tmp_path):
    alike = {
        "specs/001-a/tasks.md": "",
        "conductor/tracks/a/plan.md": "",
        "prd.json": {"title": "A"},
        ".ralph/x": "",
    }
    other, project = (
        put(tmp_path / "other", {"go.mod": "", **alike}),
        project_with(tmp_path, "openspec", "spec-kit"),
    )
    before = snapshot(tmp_path)
    parts = ["openspec/changes", "specs", "openspec/changes/idea", "specs/001-cart"]
    report = clerk.sync(other, *(project / part for part in parts))
    assert [entry["layout"] for entry in report["workspaces"]] == ["openspec", "spec-kit"]
    assert [finding["code"] for finding in report["findings"]] == ["no-workspace"] * 3
    assert snapshot(tmp_path) == before


def test_a_loops_archive_is_no_project_and_a_plan_at_the_top_shows_in_the_overview_beside_it(
    clerk, tmp_path
):
    put(tmp_path / "loose/scripts/ralph", FILES["ralph-loop"])
    assert [row["id"] for row in clerk.json("runs", tmp_path / "loose")] == [
        "ralph",
        "2026-01-02-tax",
    ]
    project = project_with(tmp_path, "planning")
    write(project / ".planning/old/task_plan.md", plan("complete"))
    clerk.sync(project)
    active = (project / ".planning/index.md").read_text().partition("## Finished")[0]
    assert "## Active (1)" in active and "(../task_plan.md) | Dark mode" in active
    assert_still(clerk, project)


def test_a_job_runs_where_it_is_harmless_and_is_refused_elsewhere(clerk, tmp_path):
    project = project_with(tmp_path, "openspec", "gsd", "ralph-claude-code", "planning")
    before = files_in(project).keys()
    for number in range(5):
        age(project / f".ralph/logs/claude_output_{number}.log", (30 - number) * DAY)
    clerk.configure(
        [{"path": str(project), "manifest": True, "overview": True, "compress_active": True}]
    )
    report = clerk.sync(project)
    refused = [
        finding["message"] for finding in report["findings"] if finding["code"] == "job-refused"
    ]
    assert len(refused) == len(report["findings"]) == 8 and any(
        "would reorder it" in message for message in refused
    )
    new = added(project, before)
    assert [name for name in new if not name.endswith("index.json")] == [
        ".planning/phases/index.md",
        ".ralph/logs/claude_output_0.log.gz",
        ".ralph/logs/claude_output_1.log.gz",
        "openspec/index.md",
    ]
    assert all(name.startswith(".planning/") for name in new if name.endswith("index.json"))
    assert manifest_matches(project / ".planning/phases/02-tax")
    assert "(../quick/260102-a1b-fix-lid/)" in (project / ".planning/phases/index.md").read_text()
    assert_still(clerk, project)

    clerk.configure([project])
    clerk.sync(project)
    assert added(project, before) == new[-3:-1] and not list(project.rglob(".runclerk"))


def kept_the_old_way(clerk, tmp_path):
    """What the released version left, which took these folders for a plain and a planning
    workspace.
    """
    project = project_with(tmp_path, "openspec", "gsd")
    before = files_in(project).keys()
    for place, layout in (("openspec/changes", "plain"), (".planning", "planning")):
        clerk.sync(project / place, "--layout", layout)
        write(
            project / place / ".runclerk/workspace.json",
            {"version": 1, "key": "/", "layout": layout},
        )
    assert {".planning/index.md", "openspec/changes/idea/index.json"} < set(added(project, before))
    return project, before


def test_leftovers_are_cleared_but_for_user_data(clerk, tmp_path):
    project, before = kept_the_old_way(clerk, tmp_path)
    noted = load(project / "openspec/changes/idea/index.json")
    noted["artifacts"][0]["type"] = "design"
    write(project / "openspec/changes/idea/index.json", noted)
    write(project / ".planning/.runclerk/rescued/1-progress.md", "A writer's")
    with open(project / "openspec/changes/.runclerk/lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        report = clerk.sync(project)
    assert found(report["findings"], project) == [
        ("leftover", ".planning/.runclerk"),
        ("leftover", "openspec"),
    ]
    assert (project / "openspec/changes/index.md").exists() and not (
        project / ".planning/index.md"
    ).exists()
    (project / ".planning/.runclerk/rescued/1-progress.md").unlink()
    assert clerk.sync(project / "openspec/changes", project / ".planning")["findings"] == []
    assert added(project, before) == ["openspec/changes/idea/index.json"] and not list(
        project.rglob(".runclerk")
    )


def test_the_daemon_leaves_a_leftover_that_git_tracks(clerk, tmp_path):
    project, before = kept_the_old_way(clerk, tmp_path)
    git(project, "add", "--force", ".planning/index.md")
    clerk.start(project)
    wait_for(lambda: live_codes(clerk) == ["leftover"] and not list(project.glob("*/**/.runclerk")))
    assert added(project, before) == [".planning/index.md"]


@linux_only
def test_runs_at_a_projects_top_are_followed_and_the_rest_is_not_watched(clerk, tmp_path):
    project = project_with(tmp_path, "ralph-loop", "planning", "conductor")
    clerk.configure(**QUICK)
    daemon = clerk.start(project)
    before = files_in(project).keys()

    def counts():
        return sorted(
            (entry["layout"], entry["active"], entry["finished"])
            for entry in clerk.status()["workspaces"]
        )

    assert counts() == [("conductor", 2, 3), ("planning", 1, 0), ("ralph-loop", 1, 1)]
    write(project / "task_plan.md", plan("complete"))
    write(project / "prd.json", PRD | {"userStories": [{"passes": True}]})
    write(
        project / "conductor/tracks.md",
        "## [x] Track: Tax\n[tracks/tax_2](tracks/tax_2)\n- [x] tracks/search_3\n",
    )
    shutil.copytree(project / "archive/2026-01-02-tax", project / "archive/2026-01-03-cart")
    wait_for(
        lambda: counts() == [("conductor", 1, 4), ("planning", 0, 1), ("ralph-loop", 0, 3)],
        message=counts,
    )
    write(project / "lib/big.log", OUTPUT)
    assert len(clerk.sync(project)["workspaces"]) == 3  # The daemon lends each of them.
    assert not watched_inodes(daemon) & {
        (project / name).stat().st_ino for name in ("src", "lib", ".git")
    }
    assert added(project, before) == ["archive/2026-01-03-cart/prd.json", "lib/big.log"]
    assert not list(project.rglob(".runclerk")) and names(project / "src") == ["main.py"]
