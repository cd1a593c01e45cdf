"""After `eject --yes`, a project equals a copy of it that runclerk never saw."""

import gzip
import json
import os
import shutil
import signal

import pytest
from support import (
    DAY,
    QUICK,
    age,
    append,
    event,
    git,
    make_run,
    releases,
    rows,
    samples,
    snapshot,
    wait_for,
    write,
)
from support.layouts import (
    OUTPUT,
    devloop_project,
    harness_run,
    load,
    octopus_run,
    plan,
    put,
    ralph_run,
)
from support.tool_projects import FILES

from runclerk.engine.config.exclusion import excluder, pattern_for

NOTES = {"progress.md": "# Notes\n"}
HINTS = {
    "last_archive_path": ".workflow/ralph/tasks/task-a",
    "handoff": {"path": ".workflow/ralph/tasks/task-a/.state"},
}


@pytest.fixture(scope="module")
def today():
    with releases.Commands() as commands:
        yield commands


@pytest.fixture
def run(today, clerk):
    def run(*arguments, code=0, commands=today):
        got, output = commands.run(clerk.home, *arguments)
        assert got == code and "Traceback" not in output, output
        return json.loads(output) if "--json" in arguments else output

    return run


def plain(project):
    runs = project / "runs"
    make_run(
        runs / "old", "done", **{"out/test.log": OUTPUT, ".env": "KEY=1", "progress.md": "# Old\n"}
    )
    make_run(runs / "live", **{"progress.md": "# Live\n", "index.json": {"someone": "else"}})
    (runs / "old/out/test.log").chmod(0o640)
    (runs / "latest").symlink_to("./old/")
    (runs / "old/peer").symlink_to("../live/progress.md")
    return project


def every_layout(project):
    plain(project)
    put(
        project / ".planning/dark-mode",
        {"task_plan.md": plan("complete"), "progress.md": "# Dark\n"},
    )
    ralph_run(project / ".workflow/ralph/tasks/task-a", "COMPLETED", **HINTS)
    write(project / ".workflow/ralph/.migrated-RALPH-a-20260101/progress.md", "old")
    samples.harness(project)
    harness_run(project / ".harness/missions/unlisted", "r1", 1, "passed")
    octopus_run(project / ".octopus/runs/closed", "archived", **{"why.md": "because"})
    log = {
        "stream.log": "a line\n" * 9,
        "units/auth-be/runs/run-20260513-0731/result.json": {"status": "green"},
    }
    put(
        devloop_project(project), {**log, "units/auth-be/runs/run-20260513-0731/stdout.txt": OUTPUT}
    )
    return project


RULES = "test.log*\nstream.log*\nruns/*/.env\nruns/completed/*/.env\n"


def with_control(project, build, parent=None, rules=RULES):
    """A repository whose files are all old, and the state of everything in it."""
    build(project)
    write(project / ".gitignore", rules)
    git(project, "init")
    age(parent or project, 15 * DAY)
    for log in project.rglob("stream.log"):
        os.utime(log, (log.stat().st_mtime + 13 * DAY,) * 2)
    return state(project)


def state(project):
    found = {
        f".git/info/{path.name}": path.read_bytes() for path in (project / ".git/info").iterdir()
    }
    for path in [project, *project.rglob("*")]:
        if ".git" not in path.relative_to(project).parts:
            content = (
                os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
            )
            found[str(path.relative_to(project))] = (
                content,
                path.lstat().st_mode,
                path.lstat().st_mtime_ns,
            )
    return found


def differences(project, control):
    now = state(project)
    return sorted(
        name for name in now.keys() | control.keys() if now.get(name) != control.get(name)
    )


def left(report, project):
    return {os.path.relpath(each["path"], project): each["blocks"] for each in report["left"]}


@pytest.fixture
def project(tmp_path):
    return tmp_path.resolve() / "shop"


def test_every_layout_is_as_it_was(run, clerk, project):
    def build(project):
        theirs = {
            "schema_version": 1,
            "slug": "closed",
            "artifacts": [{"path": "why.md", "produced_by": "Analyst"}],
        }
        write(every_layout(project) / ".octopus/runs/closed/index.json", theirs)
        write(project / "runs/zipped/a.log.gz", gzip.compress(OUTPUT.encode(), mtime=1))
        make_run(project / "runs/zipped", "done", **{"a.log": OUTPUT})
        make_run(project / "runs/completed/by-hand", "done")
        put(project, FILES["openspec"])

    control = with_control(project, build)
    clerk.configure([project], relocate=True, roll_stream_log=True, leave_link=True)
    run("sync", "--now")
    tended = differences(project, control)
    for made in (
        "runs/completed/old/out/test.log.gz",
        "migrated/RALPH",
        "closed.json",
        "stream.log.2",
        "latest.json",
    ):
        assert any(made in name for name in tended), made
    before, settings = snapshot(project), (clerk.home / "config.toml").read_text()
    planned = run("eject", project, "--json")
    assert "add --yes" in run("eject", project)
    assert snapshot(project) == before and (clerk.home / "config.toml").read_text() == settings
    report = run("eject", project, "--yes", "--json")
    assert differences(project, control) == []
    assert sorted(map(str, report["steps"])) == sorted(map(str, planned["steps"]))
    assert left(report, project) == {"runs/completed": False}
    assert "roots" not in (clerk.home / "config.toml").read_text() and not os.listdir(
        clerk.home / "state/observed"
    )
    before = snapshot(project)
    assert "nothing" in run("eject", project, "--yes") and snapshot(project) == before


@pytest.mark.parametrize("commit", releases.RELEASES)
@pytest.mark.parametrize("is_synced_again", [False, True])
def test_a_workspace_of_a_release(run, clerk, project, tmp_path_factory, commit, is_synced_again):
    if not releases.unpack(folder := tmp_path_factory.mktemp("release"), commit):
        pytest.skip(releases.ABSENT)
    control = with_control(project, every_layout, rules="test.log\nstream.log\nruns/*/.env\n")
    clerk.configure([project, project / "runs"], relocate=True, roll_stream_log=True)
    with releases.Commands(folder) as release:
        run("sync", "--now", commands=release)
        release.run(clerk.home, "doctor", "--fix")
    exclude = (project / ".git/info/exclude").read_text()
    assert "**/test.log.gz" in exclude and "stream.log.*" in exclude and "missions/*" in exclude
    if is_synced_again:
        run("sync", "--now")
        assert "test.log" not in git(project, "status", "--porcelain", "-uall")
    run("eject", project, "--yes")
    # The first release did not note the mtimes that its moves and its audit lines changed.
    now, changed = state(project), differences(project, control)
    assert [name for name in changed if now.get(name, ())[:2] != control.get(name, ())[:2]] == []
    assert [name for name in changed if not (project / name).is_dir()] in (
        [],
        [".harness/audit/events.ndjson"],
    )


@pytest.mark.parametrize("configured", [True, False])
def test_a_daemon_lets_go_of_one_project_and_its_worktree(run, clerk, tmp_path, configured):
    code, worktree = tmp_path.resolve() / "code", tmp_path.resolve() / "fix"
    other = put(make_run(code / "other/runs/a", **NOTES).parent.parent, {"package.json": {}})
    control = with_control(code / "shop", plain, code)
    git(code / "shop", "commit", "--allow-empty", "-m", "first")
    git(code / "shop", "worktree", "add", worktree)
    make_run(worktree / "runs/w", **NOTES)
    clerk.configure([code] if configured else [], **QUICK)
    clerk.start(*([] if configured else [code]), wait=False)
    for path in (
        code / "shop/runs/completed/old",
        worktree / "runs/w/index.json",
        other / "runs/index.md",
    ):
        wait_for(path.exists)
    run("eject", code / "shop", "--yes")
    assert [each["path"] for each in clerk.status()["workspaces"]] == [str(other / "runs")]
    wait_for((make_run(other / "runs/b") / "index.json").exists)
    assert differences(code / "shop", control) == []
    assert sorted(path.name for path in (worktree / "runs").rglob("*")) == [
        "progress.md",
        "run.json",
        "w",
    ]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("base", ["/code", "/elsewhere"])
@pytest.mark.parametrize("name", ["sh[o]p", "sh*p", "sh?p", "sh\\op"])
def test_the_exclude_pattern_matches_that_project_alone(base, name):
    is_excluded = excluder(base, [pattern_for(f"/code/{name}", base)])
    assert is_excluded(f"/code/{name}") and is_excluded(f"/code/{name}/runs")
    assert not is_excluded("/code/shop")


def test_what_holds_user_data_stays_and_is_named(run, clerk, project):
    runs = project / "runs"
    control = with_control(project, plain)
    append(runs / "live/progress.md", event())
    run("sync", runs, "--now")
    manifest = load(runs / "completed/old/index.json")
    manifest["artifacts"][0]["produced_by"] = "Tester"
    write(runs / "completed/old/index.json", manifest)
    write(runs / "completed/old/more.md", "runclerk adds a row for this")
    run("sync", runs, "--now")
    write(runs / ".runclerk/rescued/1-notes.md", "displaced")
    report = run("eject", runs, "--yes", "--json")
    assert rows(runs / "old")["out/test.log"]["produced_by"] == "Tester"
    assert (runs / "live/.state/events.log").read_text() == event()
    assert (runs / ".runclerk/rescued/1-notes.md").read_text() == "displaced"
    stays = {
        "runs/live/.state/events.log",
        "runs/.runclerk/rescued/1-notes.md",
        "runs/old/index.json",
    }
    assert left(report, project) == dict.fromkeys(stays, False)
    assert state(project)[".git/info/exclude"] == control[".git/info/exclude"]


def test_what_is_in_the_way_is_not_replaced_and_a_second_eject_finishes(run, project):
    runs = project / "runs"
    control = with_control(project, plain)
    run("sync", runs, "--now")
    write(runs / "old", "a file of the same name")
    assert left(run("eject", runs, "--yes", "--json", code=1), project) == {
        "runs/completed/old": True
    }
    assert (runs / "old").is_file() and ".env" not in git(project, "status", "--porcelain", "-uall")
    (runs / "old").unlink()
    with open(runs / "completed/old/progress.md", "a"):
        assert "open for writing" in run("eject", runs, "--yes", code=1)
    run("eject", runs, "--yes")
    assert differences(project, control) == ["runs"]


def test_only_its_own_moves_are_undone(run, project):
    runs = project / "runs"
    for name in ("replaced", "taken-back"):
        make_run(runs / name, "done")
    run("sync", runs, "--now")
    shutil.rmtree(runs / "completed/replaced")
    make_run(runs / "completed/replaced", "done")
    make_run((runs / "completed/taken-back").rename(runs / "taken-back"))
    run("sync", runs, "--now")
    make_run((runs / "taken-back").rename(runs / "completed/taken-back"), "done")
    assert "eject that" in run("eject", runs / "completed", "--yes", code=2)
    run("eject", runs, "--yes")
    assert os.listdir(runs) == ["completed"] and len(os.listdir(runs / "completed")) == 2


def test_the_activity_log_serves_when_runclerks_files_were_cleaned_away(run, project):
    runs = project / "runs"
    control = with_control(
        project, lambda _: make_run(runs / "old", "done", **{"out/a.log": OUTPUT})
    )
    run("sync", runs, "--now")
    git(project, "clean", "-Xfd")
    assert not (runs / ".runclerk").exists() and (runs / "completed/old/out/a.log.gz").exists()
    run("eject", runs, "--yes")
    assert differences(project, control) == ["runs", "runs/old"]  # Their mtimes, which git changed.


def test_a_damaged_gz_keeps_its_manifest_and_its_run(run, project):
    with_control(project, plain)
    run("sync", project, "--now")
    write(packed := project / "runs/completed/old/out/test.log.gz", packed.read_bytes()[:-9])
    assert left(run("eject", project, "--yes", "--json", code=1), project) == {
        str(packed.relative_to(project)): True
    }
    assert packed.exists() and "out/test.log.gz" in rows(packed.parent.parent)


def test_a_write_that_a_kill_cut_short_is_finished_first(today, run, clerk, project):
    runs = project / "runs"
    control = with_control(project, plain)
    kill = {"under": runs, "match": r"^unlink .*/journal/.*gzip", "nth": 1}
    assert today.run(clerk.home, "sync", runs, "--now", **kill)[0] == -signal.SIGKILL
    run("eject", runs, "--yes")
    assert differences(project, control) == []


JOBS = {
    "workspace": ".agent",
    "runs": "jobs/*",
    "marker_file": "END",
    "completed_folder": "old/2026/done",
}


def test_a_layout_of_the_users_own_has_to_be_in_the_settings(run, clerk, project):
    control = with_control(project, lambda _: write(project / ".agent/jobs/a/END"))
    clerk.configure([project], {"jobs": JOBS})
    run("sync", "--now")
    assert (project / ".agent/old/2026/done/a").exists()
    clerk.configure([project])
    for root in (project, project / ".agent"):
        assert 'layout "jobs"' in run("eject", root, "--yes", code=1)
    clerk.configure([], {"renamed": JOBS})
    planned = run("eject", project, "--json")["steps"]
    assert sorted(map(str, run("eject", project, "--yes", "--json")["steps"])) == sorted(
        map(str, planned)
    )
    assert differences(project, control) == []


@pytest.mark.parametrize("record", ["activity log", "exclude rules"])
def test_a_workspace_that_the_search_no_longer_finds(run, clerk, project, record):
    control = with_control(project, lambda _: plain(project / "src/agent"))
    clerk.configure(hide_from_git=record == "exclude rules")
    run("sync", project / "src/agent/runs", "--now")
    if record == "exclude rules":
        (clerk.home / "state/activity.jsonl").unlink()
    run("eject", project, "--yes")
    assert differences(project, control) == []


def test_the_rules_of_workspaces_that_have_gone(run, clerk, project):
    control, worktree = with_control(project, plain), project.with_name("fix")
    git(project, "commit", "--allow-empty", "-m", "first")
    git(project, "worktree", "add", worktree)
    make_run(worktree / "runs/w", **NOTES)
    run("sync", project, "--now")
    for checkout in (project, worktree):
        shutil.rmtree(checkout / "runs")
    (clerk.home / "state/activity.jsonl").unlink()
    assert (
        run("eject", project).count("which has gone")
        == 2
        == run("eject", project, "--yes").count("which has gone")
    )
    assert state(project)[".git/info/exclude"] == control[".git/info/exclude"]


def test_roots_that_are_its_worktree_or_a_link_in_it_go_with_it(run, clerk, project):
    store, worktree = (
        make_run(project.with_name("store") / "a", "done").parent,
        project.with_name("fix"),
    )
    with_control(project, plain)
    git(project, "commit", "--allow-empty", "-m", "first")
    git(project, "worktree", "add", worktree)
    make_run(worktree / "runs/w", **NOTES)
    (project / ".runs").symlink_to(store)
    clerk.configure([project, worktree, project / ".runs"])
    run("sync", "--now")
    run("eject", project, "--yes")
    assert os.listdir(store) == ["a"] and os.listdir(worktree / "runs") == ["w"]
    assert "roots" not in (clerk.home / "config.toml").read_text()


@pytest.mark.parametrize(
    ("repository", "named"), [(".", "runs"), ("runs/completed/old", "runs/completed/old")]
)
def test_git_mid_operation_is_named_once_and_in_the_plan(run, project, repository, named):
    control = with_control(
        project, lambda _: git(plain(project) / repository.replace("completed/", ""), "init")
    )
    run("sync", project, "--now")
    marker = write(project / repository / ".git/MERGE_HEAD")
    for report in (
        run("eject", project, "--json"),
        run("eject", project, "--yes", "--json", code=1),
    ):
        assert (
            left(report, project) == {named: True}
            and "mid-operation" in report["left"][0]["reason"]
        )
    marker.unlink()
    run("eject", project, "--yes")
    assert differences(project, control) == []


@pytest.mark.parametrize("is_tidied", [True, False])
def test_a_folder_whose_runs_git_took_away_is_emptied_and_named(run, clerk, project, is_tidied):
    clerk.configure(leave_link=True)
    runs = project / "runs"
    with_control(project, lambda _: [make_run(runs / "a", **NOTES), make_run(runs / "b", "done")])
    run("sync", project, "--now")
    git(project, "add", "-A")
    git(project, "rm", "-rf", "runs")
    if is_tidied:
        run("sync", runs, "--now")
    assert left(run("eject", project, "--yes", "--json"), project) == {"runs": False}
    assert os.listdir(runs) == []


def test_a_run_that_is_still_empty_keeps_its_folder(run, project):
    control = with_control(project, lambda _: (plain(project) / "runs/new").mkdir())
    run("sync", project, "--now")
    run("eject", project, "--yes")
    assert differences(project, control) == []


EVERY_STEP = os.environ.get("EJECT_KILLS") == "all"
STEPS = r"^(?!fsync |(mkdir|open|write|fchmod|utime) .*\.runclerk|unlink .*/staging/\w+$)"


@pytest.mark.timeout(3600 if EVERY_STEP else 180)
def test_it_can_be_repeated_after_a_kill(today, run, clerk, tmp_path):
    """EJECT_KILLS=all tries each step in every layout, which takes minutes."""
    for nth in range(1, 1000, 1 if EVERY_STEP else 8):
        project = tmp_path.resolve() / str(nth)
        control = with_control(project, every_layout if EVERY_STEP else plain)
        clerk.configure([project], relocate=True, roll_stream_log=True)
        run("sync", "--now")
        code, output = today.run(
            clerk.home, "eject", project, "--yes", under=project, match=STEPS, nth=nth
        )
        assert code in (0, -signal.SIGKILL), output
        run("eject", project, "--yes")
        assert differences(project, control) == [], nth
        if code == 0:
            break
    assert nth > 20
    print(nth - 1, "steps")
