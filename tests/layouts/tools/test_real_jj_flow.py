"""The real jj-flow, installed from npm, at work under a live daemon."""

import json
import os
import shutil
import subprocess

import pytest
from support import QUICK, git, manifest_matches, wait_for, write
from support.layouts import json_lines, live_codes, load, names
from support.samples import ralph_1_0

PACKAGE = "@brewer/jj-flow@0.2.7"
PLAN = (
    "# Login\n\n## Goal\n\nRemind users\n\n## 验收\n\n1. [x] it exports\n\n## Steps\n\n"
    "1. [x] edit `src/app.js`\n"
)
SETTINGS = QUICK | {"relocate_after": "1s"}
"""jj's own steps must come closer together than the wait, also on a busy machine."""


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    if not (shutil.which("node") and shutil.which("npm")):
        pytest.skip(f"needs Node and npm to run {PACKAGE}")
    folder = tmp_path_factory.mktemp("jj-flow")
    command = [
        "npm",
        "install",
        "--prefix",
        folder,
        "--ignore-scripts",
        "--no-audit",
        "--no-fund",
        PACKAGE,
    ]
    done = subprocess.run([*command, "--cache", folder / "cache"], capture_output=True, text=True)
    assert done.returncode == 0, f"npm could not install {PACKAGE}: {done.stderr}"
    return folder / "node_modules/.bin/jj"


@pytest.fixture
def project(tmp_path):
    folder = write(tmp_path.resolve() / "shop/src/app.js", "export default 1\n").parents[1]
    git(folder, "init")
    git(folder, "add", ".")
    git(folder, "commit", "-m", "Start")
    return folder


@pytest.fixture
def jj(program, project, tmp_path):
    def run(command, task=None, *arguments):
        words = [
            program,
            "ralph",
            command,
            *(["--run-id", task] if task else []),
            *arguments,
            "--json",
        ]
        environment = {**os.environ, "HOME": str(tmp_path / "home")}
        done = subprocess.run(words, cwd=project, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, f"jj ralph {command}: {done.stderr}"
        return json.loads(done.stdout)

    return run


def test_a_task_from_init_to_abandon(clerk, project, jj):
    ralph = project / ".workflow/ralph"
    live, done = ralph / "task-login", ralph / "completed/task-login"
    clerk.configure(**SETTINGS)
    clerk.start(project)

    def wait_until_only_in(run):
        wait_for(lambda: manifest_matches(run))
        link = f"({run.relative_to(ralph)}/progress.md)"
        wait_for(lambda: link in (ralph / "index.runclerk.md").read_text())
        assert [path for path in (live, done) if path.exists()] == [run]

    jj("init", "task-login", "--title", "Login", "--goal", "Remind users")
    wait_until_only_in(live)
    write(live / "task_plan.md", PLAN)
    write(project / "src/app.js", "export default 2\n")
    for gate in ("analyze", "plan", "deliver", "accept"):
        if gate == "deliver":
            jj(
                "deliver-attempt",
                "task-login",
                "--improved",
                "true",
                "--signal",
                "behavior-local:tests_pass",
            )
        jj("gate", "task-login", "--gate", gate, "--status", "PASS")
    jj("gate", "task-login", "--gate", "archive", "--status", "PASS")
    assert load(live / ".state/run.json")["status"] == "COMPLETED"
    assert "jj ralph finalize" in clerk.sync(project)["waiting"][0]["reason"]
    jj("finalize", "task-login")
    assert "task-login" in (ralph / "business-map.json").read_text()
    wait_until_only_in(done)
    jj("resume", "task-login", "--reason", "one more change")
    wait_until_only_in(live)
    jj("abandon", "task-login", "--reason", "not needed")
    wait_until_only_in(done)

    # jj leaves this one in completed/. runclerk moves it back, and jj carries on with it.
    jj("set-status", "task-login", "--status", "IN_PROGRESS", "--reason", "needed after all")
    wait_until_only_in(live)
    clerk.run("run", "finish", live)
    jj("resume", "task-login", "--reason", "after a finish by hand")
    wait_until_only_in(live)
    clerk.wait_until_idle()
    assert load(live / ".state/run.json")["status"] == "IN_PROGRESS" and live_codes(clerk) == []
    assert (ralph / "index.md").read_text().startswith("# Ralph") and "events.log" not in names(
        live / ".state"
    )
    assert jj("metrics", "task-login")["metrics"]["first_pass_deliver"] is True


def test_metrics_are_the_same_after_the_events_have_moved(clerk, project, jj):
    ralph = ralph_1_0(project / ".workflow/ralph")
    jj("migrate")
    runs = [*ralph.glob("task-*"), *ralph.glob("completed/task-*")]
    before = {run.name: jj("metrics", run.name)["metrics"] for run in runs}
    assert before["task-resumed"]["deliver_rework_cycles"] == 1
    # Once it has written a row of its own, jj reads only rows, and the older ones have to come
    # first.
    jj("set-status", "task-resumed", "--status", "PAUSED", "--reason", "later")
    clerk.configure(**SETTINGS)
    clerk.start(project)
    wait_for(lambda: not any(" init RALPH-" in (run / "progress.md").read_text() for run in runs))
    clerk.wait_until_idle()
    assert {run.name: jj("metrics", run.name)["metrics"] for run in runs} == before
    assert "PAUSED" in json_lines(ralph / "task-resumed/.state/events.jsonl")[-1]["line"]


def test_migrating_a_1_0_workspace_under_the_daemon(clerk, project, jj):
    ralph = ralph_1_0(project / ".workflow/ralph")
    clerk.configure(**SETTINGS)
    clerk.start(project)
    assert live_codes(clerk) == ["needs-migrate"] * 6
    jj("migrate")
    runs = [*ralph.glob("task-*"), *ralph.glob("completed/task-*")]
    wait_for(lambda: not any(" init RALPH-" in (run / "progress.md").read_text() for run in runs))
    wait_for(
        lambda: all(map(manifest_matches, runs)) and live_codes(clerk) == [], message=clerk.status
    )
    assert len(runs) == 6 and not list(ralph.rglob("events.log"))
    assert jj("metrics", "task-resumed")["metrics"]["deliver_rework_cycles"] == 1
