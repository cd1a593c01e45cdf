"""`make demo`: the real daemon and a scripted agent, in a scratch folder that is removed afterwards."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

SETTINGS = """\
[defaults]  # Far shorter than the real waits.
progress_quiet = "300ms"
relocate_after = "1s"
compress_after = "3s"
compress_schedule = "* * * * * *"
"""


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


def play() -> None:
    run, finished = Path("login"), Path("completed/login")
    step("1. Manifest: the agent writes files, and each is registered with its sha256")
    shell("mkdir -p login/out && seq -f 'test %g passed' 5000 > login/out/test.log")
    shell("""echo '{"status": "running", "title": "Login reminder"}' > login/run.json""")
    wait_for(lambda: "run.json" in (run / "index.json").read_text())
    shell("cat login/index.json")

    step("2. Events: machine lines leave the notes")
    shell("echo '- 2026-01-08T18:02:36Z gate plan=PASS' >> login/progress.md")
    shell("echo 'The mail template needs a plain-text part.' >> login/progress.md")
    wait_for(lambda: "gate" not in (run / "progress.md").read_text())
    shell("head login/progress.md login/.state/events.log")

    step("3. Overview: index.md follows the runs")
    wait_for(lambda: "login/progress.md" in Path("index.md").read_text())
    shell("grep -A 4 '## Active' index.md")

    step("4. History: the agent overwrites its plan, and one command brings it back")
    shell("seq -f '- [ ] Send reminder %g by mail' 8 > login/task_plan.md")
    wait_for(lambda: "task_plan.md" in (run / "index.json").read_text())
    shell("echo '# Plan' > login/task_plan.md")
    wait_for(lambda: "runclerk restore" in Path("index.md").read_text())
    shell("grep 'runclerk restore' index.md")
    shell("runclerk history login task_plan.md")
    shell("runclerk restore login task_plan.md && head -n 3 login/task_plan.md")

    step("5. Relocation: a finished run moves once it is quiet")
    shell("""echo '{"status": "done", "title": "Login reminder"}' > login/run.json""")
    wait_for(finished.exists)
    shell("ls . completed")

    step("6. Compression: old output is gzipped on the schedule")
    wait_for(lambda: "test.log.gz" in (finished / "index.json").read_text())
    shell("ls completed/login/out")
    shell("runclerk cat login out/test.log | tail -n 1")
    shell("runclerk verify")
    shell("runclerk status")


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="runclerk-demo-") as scratch:
        home, runs = Path(scratch, "home"), Path(scratch, "runs")
        home.mkdir()
        runs.mkdir()
        (home / "config.toml").write_text(SETTINGS)
        os.environ.update(RUNCLERK_HOME=str(home), PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
        os.chdir(runs)
        print("$ runclerk watch . &")
        with subprocess.Popen(["runclerk", "watch", "."], stderr=subprocess.DEVNULL) as daemon:
            try:
                wait_for(Path("index.md").exists)
                play()
            finally:
                daemon.terminate()


if __name__ == "__main__":
    main()
