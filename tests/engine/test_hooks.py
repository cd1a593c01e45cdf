"""Hooks are called once for each change, with titles as text, and one that fails or hangs harms
nothing.
"""

import http.server
import json
import os
import re
import shutil
import threading
import time
from pathlib import Path

import pytest
import tomlkit
from support import QUICK, REPOSITORY, age, append, git, make_run, wait_for, write
from support.launchers import patched

from runclerk.commands.session import Session
from runclerk.commands.sync import sync_workspaces
from runclerk.engine import batch, hook_runner
from runclerk.engine.config import config_file
from runclerk.engine.hook_runner import AT_ONCE
from runclerk.engine.hooks import calls as hooks
from runclerk.engine.hooks import hook_queue
from runclerk.model.mode import Mode
from runclerk.schemas.errors import UsageError
from runclerk.storage.system import locks

TITLE = """-x "it's" $(touch pwned) `id` <b>登录</b> \\ %s"""


def configure(clerk, *entries, **defaults):
    """The first hook appends its input to a file."""
    recorder = {"run": ["sh", "-c", 'cat >> "$0"', str(write(clerk.home / "calls"))]}
    write(
        clerk.home / "config.toml",
        tomlkit.dumps({"defaults": defaults, "hooks": [recorder, *entries]}),
    )


def calls(clerk):
    return [json.loads(line) for line in (clerk.home / "calls").read_text().splitlines()]


def reported(clerk):
    return sorted(f"{call['event']} {call['id']}" for call in calls(clerk))


def hooks_are_done(clerk):
    with open(clerk.places.in_state(hook_queue.LOCK_NAME), "ab") as lock:
        return locks.take(lock.fileno(), 30)


def sync(clerk, *roots, later=0, wait=True):
    with Session(clerk.places) as session:
        session.environment.clock = lambda: time.time() + later
        report = sync_workspaces(
            session, session.workspaces(list(map(str, roots))), skip_waits=True
        )
    assert not wait or hooks_are_done(clerk)
    return report


KILLED_BEFORE_QUEUEING = """
import os
from runclerk.engine import outcomes
from runclerk.engine.hooks import calls as hooks

log_activity = outcomes.log_activity

def flush_first(workspace, *entries):
    workspace.environment.cache.flush()  # As the daemon's tick may, at any time.
    log_activity(workspace, *entries)

outcomes.log_activity, hooks.Hooks.fire = flush_first, lambda *_: os._exit(9)
"""


def test_a_change_is_reported_even_if_runclerk_is_killed_before_it_queues_the_call(
    clerk, workspace
):
    configure(clerk, manifest=False)
    run = make_run(workspace / "a")
    sync(clerk, workspace)
    write(run / "run.json", {"status": "blocked"})
    time.sleep(0.1)  # A newer file would get a second pass anyway.
    clerk.run("sync", workspace, command=patched(KILLED_BEFORE_QUEUEING), code=9)
    sync(clerk, workspace)
    assert reported(clerk) == ["blocked a"]


def test_each_change_is_reported_once_by_whoever_sees_it(clerk, workspace):
    configure(clerk, **QUICK)
    for name in ("live", "while-down", "by-sync", "by-hand"):
        make_run(workspace / name)
    make_run(workspace / "ended-before", "failed")
    age(make_run(workspace / "blocked-before", "blocked"), 600)
    clerk.start(workspace)
    write(workspace / "live/run.json", {"status": "Blocked"})
    wait_for(lambda: reported(clerk) == ["blocked live"])
    clerk.run("run", "finish", workspace / "by-hand", "--status", "failed")
    clerk.stop()
    write(workspace / "by-sync/DONE")
    clerk.run("sync", workspace, "--dry-run")
    clerk.sync(workspace)
    wait_for(lambda: "finished by-sync" in reported(clerk))
    write(workspace / "while-down/run.json", {"status": "done", "title": TITLE})
    clerk.start(workspace)
    wait_for((workspace / "completed/while-down").exists)
    clerk.wait_until_idle()
    assert hooks_are_done(clerk)
    assert reported(clerk) == [
        "blocked live",
        "failed by-hand",
        "finished by-sync",
        "finished while-down",
    ]
    last = calls(clerk)[-1]
    assert last.pop("path").endswith("/while-down")
    facts = {"event": "finished", "id": "while-down", "title": TITLE, "status": "done"}
    assert last == {**facts, "project": str(workspace.parent), "why": None}


def test_the_daemon_tells_of_a_stall_with_no_event_and_once_for_each(clerk, workspace):
    configure(clerk, **QUICK, stall_after="1h")
    age(make_run(workspace / "long-dead"), 86400)
    age(make_run(workspace / "paused", "paused"), 3599)
    clerk.start(workspace)
    age(make_run(workspace.parent / "quiet"), 3599)
    run = (workspace.parent / "quiet").rename(workspace / "quiet")
    wait_for(lambda: reported(clerk) == ["stalled quiet"])
    clerk.stop()
    sync(clerk, workspace)
    assert reported(clerk) == ["stalled quiet"]
    write(run / "notes.md", "at work again")
    sync(clerk, workspace)
    sync(clerk, workspace, later=3700)
    assert reported(clerk) == ["stalled quiet"] * 2


def test_a_hook_that_hangs_or_fails_is_a_finding_and_holds_up_nothing(clerk, workspace):
    pid, fixed = clerk.home / "pid", clerk.home / "mended"
    hangs = {
        "run": ["sh", "-c", 'sleep 600 & echo $! > "$0"; wait', str(pid)],
        "timeout": "10m",
        "on": "blocked",
    }
    failing = [
        {"run": ["sh", "-c", 'test -e "$0" || { echo no route >&2; exit 7; }', str(fixed)]},
        {"run": ["sh", "-c", "sleep 600 & yes >&2"], "timeout": "100ms", "on": ["blocked"]},
        {"run": ["/no/such/hook"], "on": ["blocked"]},
    ]
    configure(clerk, hangs, *failing, **QUICK)
    run = make_run(workspace / "a")
    clerk.start(workspace)
    write(run / "run.json", {"status": "blocked"})
    sleeper = int(wait_for(pid.read_text))
    try:
        wait_for(lambda: len(clerk.status()["root_findings"]) == 3)
        found = clerk.json("doctor", workspace, code=1)
        assert {finding["code"] for finding in found} == {"hook-failed"}
        for words in (
            'exited with 7, saying "no route"',
            "was stopped after",
            "could not start: No such file",
        ):
            assert any(words in finding["message"] for finding in found)
        write(fixed)
        write(run / "run.json", {"status": "done"})
        wait_for((workspace / "completed/a").exists)
        wait_for(
            lambda: (
                reported(clerk) == ["blocked a", "finished a"]
                and len(clerk.status()["root_findings"]) == 2
            )
        )
    finally:
        os.kill(sleeper, 9)
    assert hooks_are_done(clerk)


def test_a_slow_hook_outlives_the_command_that_fired_it(clerk, workspace):
    go = clerk.home / "go"
    configure(clerk, {"run": ["sh", "-c", 'until rm "$0"; do sleep 0.05; done', str(go)]})
    make_run(workspace / "a")
    sync(clerk, workspace)
    clerk.run("run", "finish", workspace / "a")
    write(go)
    wait_for(lambda: not go.exists())


def test_calls_left_by_a_shutdown_are_made_later_unless_their_hook_has_gone(clerk, workspace):
    configure(clerk, {"run": ["touch", str(clerk.home / "removed")]})
    make_run(workspace / "a")
    write(clerk.home / "state/hooks-v1.sqlite3", "not a database" * 100)
    sync(clerk, workspace)
    write(workspace / "a/run.json", {"status": "done", "title": "a\0b\ud800"})
    with open(clerk.places.in_state(hook_queue.LOCK_NAME), "ab") as lock:
        assert locks.take(lock.fileno())
        sync(clerk, workspace, wait=False)
    configure(clerk)
    assert not sync(clerk, workspace)["findings"]
    assert reported(clerk) == ["finished a"]
    assert not (clerk.home / "removed").exists()


def test_a_run_that_flickers_is_reported_a_few_times_and_then_as_it_stays(
    clerk, workspace, monkeypatch
):
    monkeypatch.setattr(hooks, "_GRACE", 0)
    configure(clerk)
    for status in ["running", "blocked"] * 8 + ["running"]:
        make_run(workspace / "a", status)
        sync(clerk, workspace, wait=False)
    assert hooks_are_done(clerk)
    assert reported(clerk) == ["blocked a"] * 3
    monkeypatch.setattr(hooks, "FLICKER_HOLD", 0.1)
    make_run(workspace / "a", "blocked")
    sync(clerk, workspace)
    assert reported(clerk) == ["blocked a"] * 4


def test_what_git_brings_and_a_copy_in_a_worktree_are_no_news(clerk, tmp_path):
    configure(clerk, relocate=False)
    main, tree = tmp_path.resolve() / "shop", tmp_path.resolve() / "tree"
    make_run(main / "runs/a")
    make_run(main / "runs/b")
    make_run(main / "runs/ended-long-ago")
    git(main, "init")

    def commit(folder):
        git(folder, "add", "-A")
        git(folder, "commit", "-m", "work")

    commit(main)
    make_run(main / "runs/ended-long-ago", "done")
    commit(main)
    git(main, "worktree", "add", tree)
    sync(clerk, main)
    make_run(tree / "runs/a", "done")
    commit(tree)
    sync(clerk, main)
    assert reported(clerk) == ["finished a"]
    git(main, "merge", "tree")
    for revision in ("main", "main~2", "main"):
        git(main, "checkout", revision)
        sync(clerk, main)
    sync(clerk, main, later=3600)
    assert reported(clerk) == ["finished a", "stalled b"]
    for checkout in (main, tree):
        make_run(checkout / "runs/b", "failed")
    sync(clerk, main)
    assert reported(clerk) == ["failed b", "finished a", "stalled b"]


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_recipes_of_the_manual_pass_a_title_as_text(clerk, workspace, monkeypatch):
    posted = []

    class Receiver(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            posted.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    for name in ("notify-send", "osascript"):
        write(clerk.home / "bin" / name, '#!/bin/sh\nprintf "%s\\n" "$@" > "$0.got"\n').chmod(0o755)
    for name, value in {
        "PATH": f"{clerk.home}/bin:{os.environ['PATH']}",
        "HOME": clerk.home,
        "no_proxy": "*",
    }.items():
        monkeypatch.setenv(name, str(value))
    manual = (REPOSITORY / "docs/hooks.md").read_text().partition("## Recipes")[2]
    with http.server.HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        recipes = "".join(re.findall(r"(?s)```toml\n(.*?)```", manual))
        assert recipes.count("://") == recipes.count("https://example.com/") == 1
        configure(clerk)
        append(
            clerk.home / "config.toml",
            recipes.replace("https://example.com", f"http://127.0.0.1:{server.server_port}"),
        )
        make_run(workspace / "a")
        sync(clerk, workspace)
        write(workspace / "a/run.json", {"status": "failed", "title": TITLE})
        sync(clerk, workspace)
    assert posted == calls(clerk)
    assert posted[0]["title"] == TITLE
    got = {
        path.stem: path.read_text().splitlines()[-2:]
        for path in Path(clerk.home, "bin").glob("*.got")
    }
    assert got == {
        "notify-send": ["--", f"a failed: {TITLE}"],
        "osascript": ["runclerk: failed", f"a: {TITLE}"],
    }
    assert not (clerk.home / "pwned").exists()


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ('run = "notify-send done"', "hooks[0].run: it takes a program and its arguments"),
        ("run = []", "hooks[0].run: it takes a program"),
        ('run = ["true"]\non = ["finish"]', 'did you mean "finished"'),
        ('run = ["true"]\ntimeout = "0s"', "hooks[0].timeout"),
        ('on = ["failed"]', "hooks[0].run"),
    ],
)
def test_a_bad_entry_is_refused(clerk, entry, words):
    write(clerk.home / "config.toml", f"[[hooks]]\n{entry}\n")
    with pytest.raises(UsageError, match=re.escape(words)):
        config_file.load(clerk.places)


def test_copies_that_differ_in_content_alone_each_call_the_hook(clerk, tmp_path):
    configure(clerk, relocate=False)
    main = tmp_path.resolve() / "shop"
    tree = tmp_path.resolve() / "tree"
    make_run(main / "runs/a", **{"progress.md": "start\n"})
    git(main, "init")
    git(main, "add", "-A")
    git(main, "commit", "-m", "work")
    git(main, "worktree", "add", tree)
    sync(clerk, main)
    make_run(main / "runs/a", "done", **{"progress.md": "left\n"})
    make_run(tree / "runs/a", "done", **{"progress.md": "tree\n"})
    sync(clerk, main)
    assert reported(clerk) == ["finished a", "finished a"]


def test_a_run_that_ends_before_its_first_pass_is_reported(clerk, workspace):
    configure(clerk)
    write(workspace / ".runclerk/workspace.json", {"version": 1, "layout": "plain", "named": True})
    sync(clerk, workspace)
    make_run(workspace / "quick", "failed")
    age(make_run(workspace / "copied-in", "failed"), 7 * 86400)
    sync(clerk, workspace)
    assert reported(clerk) == ["failed quick"]


def test_a_projects_first_run_is_reported_and_a_copied_project_is_not(clerk, tmp_path):
    configure(clerk, **QUICK)
    for project, runs in {"shop": ["first"], "copy": ["a", "b"]}.items():
        write(tmp_path / "code" / project / "package.json")
        for name in runs:
            make_run(tmp_path / project / name, "failed", **{"progress.md": f"# {name}\n"})
    clerk.start(tmp_path / "code")
    for project in ("copy", "shop"):
        (tmp_path / project).rename(tmp_path / "code" / project / "runs")
    wait_for(lambda: [each["finished"] for each in clerk.status()["workspaces"]] == [2, 1])
    wait_for(lambda: reported(clerk))
    assert hooks_are_done(clerk) and reported(clerk) == ["failed first"]


@pytest.mark.parametrize("has_room_again", [True, False])
def test_a_call_is_not_lost_on_a_full_disk(clerk, workspace, monkeypatch, has_room_again):
    def full(places):
        raise OSError("database or disk is full")

    configure(clerk)
    make_run(workspace / "a")
    sync(clerk, workspace)
    make_run(workspace / "a", "failed")
    with Session(clerk.places) as session:
        (opened,) = session.workspaces([str(workspace)])
        monkeypatch.setattr(hook_queue, "transaction", full)
        with session.owning(opened):
            batch.sweep(opened, Mode())
        assert [each.code for each in session.environment.hooks.findings()] == ["hook-failed"]
        if has_room_again:
            monkeypatch.undo()
            session.environment.hooks.retry()
            wait_for(lambda: reported(clerk))
            assert not session.environment.hooks.findings()
    assert wait_for(lambda: reported(clerk)) == ["failed a"]


def test_the_queued_calls_of_a_removed_hook_are_dropped(clerk, workspace):
    gate, started = clerk.home / "gate", write(clerk.home / "started")
    script = f"echo >> {started}; until [ -e {gate} ]; do sleep 0.05; done"
    configure(clerk, {"run": ["sh", "-c", script]})
    for status in ("running", "failed"):
        for number in range(AT_ONCE + 2):
            make_run(workspace / f"r{number}", status)
        sync(clerk, workspace, wait=False)
    wait_for(lambda: len(started.read_text()) == AT_ONCE)
    configure(clerk)

    def queued():
        with hook_queue.transaction(clerk.places) as queue:
            return queue.commands()

    wait_for(lambda: not queued())
    write(gate)
    assert hooks_are_done(clerk) and len(started.read_text()) == AT_ONCE


def test_a_hook_does_not_get_the_variables_of_a_git_hook(monkeypatch):
    for name in ("GIT_DIR", "GIT_INDEX_FILE", "GIT_SSH_COMMAND"):
        monkeypatch.setenv(name, "set")
    variables = hook_runner._environment({})
    assert "GIT_SSH_COMMAND" in variables and not {"GIT_DIR", "GIT_INDEX_FILE"} & variables.keys()


def test_the_systemd_run_recipe_passes_every_variable_on(clerk, workspace):
    configure(clerk)
    for status in ("running", "failed"):
        make_run(workspace / "a", status)
        sync(clerk, workspace)
    recipe = re.search(r"(?s)```toml\n(.*?)```", (REPOSITORY / "docs/service.md").read_text())[1]
    words = tomlkit.parse(recipe)["hooks"][0]["run"]
    passed = {word.removeprefix("--setenv=") for word in words if word.startswith("--setenv=")}
    assert passed == {f"RUNCLERK_{name.upper()}" for name in calls(clerk)[0]}
