"""`make demo`: the real daemon and scripted agents, in a scratch folder."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from runclerk.systemd.environment import CLIENT_VARIABLES

SETTINGS = """\
[defaults]  # Far shorter than the real waits.
progress_quiet = "300ms"
relocate_after = "1s"
compress_after = "3s"
compress_schedule = "* * * * * *"

[[hooks]]
on = ["finished", "blocked"]
run = ["sh", "-c", 'echo "$RUNCLERK_EVENT: $RUNCLERK_TITLE" >> ~/notices']
"""
PROJECTS = {
    "shop/runs/export/run.json": '{"status": "running", "title": "Export orders as CSV"}',
    "shop/runs/export/progress.md": "# Export orders as CSV\n",
    "blog/openspec/changes/dark-mode/proposal.md": "# Change: Add a dark theme\n",
    "blog/openspec/changes/dark-mode/tasks.md": "- [x] 1.1 Pick colours\n- [ ] 1.2 Add a switch\n",
    "api/.kiro/specs/rate-limits/tasks.md": (
        "- [x] 1. Count requests\n- [x] 2. Answer 429\n- [ ] 3. Document it\n"
    ),
}


def wait_for(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        try:
            if condition():
                return
        except FileNotFoundError:
            pass
        time.sleep(0.01)
    sys.exit("The daemon did not do its job within a minute.")


def shell(command: str) -> None:
    print(f"\n$ {command}", flush=True)
    subprocess.run(command, shell=True, check=True)


def step(title: str) -> None:
    print(f"\n\n{title}\n{'-' * len(title)}", flush=True)


def follow_runs() -> None:
    step("1. Status: which run needs you, and why")
    shell("""echo '{"status": "blocked", "reason": "which date format?"}' > export/run.json""")
    wait_for(lambda: "blocked" in Path("index.md").read_text())
    shell("runclerk status | sed '/^runclerk is/,$d'")


def undo_an_overwrite() -> None:
    step("2. Restore: an agent overwrites its plan, and one command brings it back")
    shell("mkdir login && seq -f '- [ ] Send reminder %g by mail' 8 > login/task_plan.md")
    wait_for(lambda: "task_plan.md" in Path("login/index.json").read_text())
    shell("echo '# Plan' > login/task_plan.md")
    wait_for(lambda: "runclerk restore" in Path("index.md").read_text())
    shell("runclerk runs --activity overwritten")
    shell("runclerk restore login task_plan.md && head -n 3 login/task_plan.md")

    step("3. Changes: what agents did while you were away")
    shell("perl -pi -e 's/\\[ \\]/[x]/' login/task_plan.md")
    shell("runclerk changes")


def tidy_a_run() -> None:
    run = Path("login")
    step("4. Manifest: the agent writes files, and each is registered with its sha256")
    shell("mkdir login/out && seq -f 'test %g passed' 5000 > login/out/test.log")
    shell("""echo '{"status": "running", "title": "Login reminder"}' > login/run.json""")
    wait_for(lambda: "run.json" in (run / "index.json").read_text())
    shell("cat login/index.json")

    step("5. Events: machine lines leave the notes")
    shell("echo '- 2026-01-08T18:02:36Z gate plan=PASS' >> login/progress.md")
    shell("echo 'The mail template needs a plain-text part.' >> login/progress.md")
    wait_for(lambda: "gate" not in (run / "progress.md").read_text())
    shell("head login/progress.md login/.state/events.log")

    step("6. Overview: index.md follows the runs, and git sees only the agents' work")
    wait_for(lambda: "login/progress.md" in Path("index.md").read_text())
    shell("grep -A 5 '## Active' index.md")
    shell("git status --short --untracked-files")


def finish_a_run() -> None:
    finished = Path("completed/login")
    step("7. Relocation: a finished run moves once it is quiet, and a hook tells you")
    shell("""echo '{"status": "done", "title": "Login reminder"}' > login/run.json""")
    shell("runclerk wait login")
    wait_for(lambda: finished.exists() and "finished" in (Path.home() / "notices").read_text())
    shell("ls completed && cat ~/notices")

    step("8. Compression: old output is gzipped on the schedule, and can still be searched")
    wait_for(lambda: "test.log.gz" in (finished / "index.json").read_text())
    shell("ls completed/login/out")
    shell("runclerk grep 'test 5000 '")
    shell("runclerk verify")

    step("9. Eject: runclerk leaves as if it had not been there")
    shell("runclerk eject ~/code/shop --yes")
    shell("ls -A . login login/out")


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="runclerk-demo-") as scratch:
        home = Path(scratch).resolve()
        for name, text in {
            "runclerk/config.toml": SETTINGS,
            **{f"code/{n}": t for n, t in PROJECTS.items()},
        }.items():
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_text(text)
        for project in (home / "code").iterdir():
            subprocess.run(["git", "init", "--quiet", project], check=True)
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        for name in CLIENT_VARIABLES:
            os.environ.pop(name, None)
        os.environ.update(HOME=str(home), RUNCLERK_HOME=str(home / "runclerk"), PATH=path)
        shell("runclerk add ~/code")
        print("\n$ runclerk watch &\n$ cd ~/code/shop/runs")
        os.chdir(home / "code/shop/runs")
        with subprocess.Popen(["runclerk", "watch"], stderr=subprocess.DEVNULL) as daemon:
            try:
                wait_for(Path("index.md").exists)
                follow_runs()
                undo_an_overwrite()
                tidy_a_run()
                finish_a_run()
            finally:
                daemon.terminate()


if __name__ == "__main__":
    main()
