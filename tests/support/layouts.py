"""Small workspaces in each layout, and the disturbances that the layout tests put them through."""

import json
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

from support import REPOSITORY, leftovers, snapshot, wait_for, write

OUTPUT = "a line of output\n" * 200


def load(path):
    return json.loads(path.read_bytes())


def json_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def put(folder, files):
    for name, content in files.items():
        write(folder / name, content)
    return folder


def found(findings, folder):
    """Findings as (code, path below `folder`)."""
    return sorted((item["code"], str(Path(item["path"]).relative_to(folder))) for item in findings)


def statuses(clerk, root):
    return {run["id"]: (run["status"], run["finished"]) for run in clerk.json("runs", root)}


def live_codes(clerk):
    return sorted(
        finding["code"]
        for entry in clerk.status()["workspaces"]
        for finding in entry["finding_details"]
    )


def assert_still(clerk, root):
    before = snapshot(root)
    assert clerk.sync(root)["actions"] == []
    assert snapshot(root) == before


def ralph_run(folder, status="IN_PROGRESS", progress="# Progress\n", **fields):
    state = {
        "schema_version": "jj-flow/ralph-run/1.2",
        "title": "A title",
        "phase": "DELIVER",
        "status": status,
    }
    return put(
        folder,
        {".state/run.json": json.dumps(state | fields, indent=2) + "\n", "progress.md": progress},
    )


def gate(number, second=0):
    return f"- 2026-01-01T00:00:{second:02}Z gate deliver=PASS n={number}\n"


def octopus_run(folder, state="active", **files):
    times = {
        "created_at": "2026-01-01T00:00:00Z",
        "updated_at": "2026-01-01T00:00:00Z",
        "closed_at": None,
    }
    meta = {
        "schema_version": 1,
        "slug": folder.name,
        "state": state,
        **times,
        "close_commit_sha": None,
    }
    return put(folder, {"meta.json": meta, **files})


def moment(minute):
    return f"2026-01-01T00:{minute:02}:00.000Z"


def harness_run(mission, name, minute, status=None, session="running"):
    """Files in the order that the tool writes them. Without a status, the run has no result yet."""
    head = f"mission_id: {mission.name}\nruntime: codex\nstarted_at: {moment(minute)}\n"
    session = "succeeded" if status else session
    files = {
        "prompt.md": "# Go\n",
        "runtime-session.yaml": f"schema_version: uh.runtime-session.v0\n{head}",
    }
    files["runtime-session.yaml"] += f"status: {session}\n"
    if status:
        files |= dict.fromkeys(
            ("runtime.stdout.log", "runtime.stderr.log", "diff.patch", "events.ndjson"), OUTPUT
        )
        ending = f"status: {status}\nfinished_at: {moment(minute + 1)}\n"
        files["runtime-result.yaml"] = f"schema_version: uh.runtime-result.v0\n{head}{ending}"
    return put(mission / "runs" / name, files)


def devloop_project(root, company="c-1", project="p-1", **settings):
    files = {
        "project.json": settings,
        "units/auth-be/spec.json": {},
        "units/auth-be/code/server.js": "listen()\n",
    }
    return put(root / "data/companies" / company / "projects" / project, files)


def plan(*marks):
    return "# Task Plan: Dark mode\n" + "".join(
        f"\n### Phase {number}: step\n- **Status:** {mark}\n"
        for number, mark in enumerate(marks, 1)
    )


class Appender(threading.Thread):
    """Opens, appends one numbered line and closes, again and again."""

    def __init__(self, path, line):
        super().__init__()
        self.path, self.line, self.lines, self.stopping, self.error = (
            path,
            line,
            [],
            threading.Event(),
            None,
        )

    def run(self):
        try:
            while not self.stopping.wait(0.004):
                line = self.line(len(self.lines))
                with open(self.path, "ab") as file:
                    file.write(line.encode())
                self.lines.append(line)
        except OSError as error:
            self.error = error

    def write_more(self, count=20):
        wanted = len(self.lines) + count
        wait_for(lambda: len(self.lines) >= wanted or self.error)


@contextmanager
def appending(path, line):
    writer = Appender(path, line)
    writer.start()
    try:
        yield writer
    finally:
        writer.stopping.set()
        writer.join()
    assert writer.error is None


def kill_and_restart(clerk, root):
    assert clerk.stop(signal.SIGKILL) == -signal.SIGKILL
    clerk.start(root, wait=False)


def killed_at_each_step(clerk, folder, match="", command=("sync", "{}", "--now")):
    """Copies of `folder`, each recovered from a kill at another of the command's writes that
    `match`.
    """
    out = folder.with_name("trials")
    script = [sys.executable, "-m", "support.kills"]
    arguments = [folder, clerk.home / "config.toml", out, match, *command]
    done = subprocess.run([*script, *arguments], capture_output=True, cwd=REPOSITORY / "tests")
    assert done.returncode == 0, done.stderr.decode()
    steps = [
        "no kill",
        *(line.split(" ", 1)[1] for line in (out / "trace").read_text().splitlines()),
    ]
    assert int(done.stdout) >= max(3, len(steps) // 2), "too few kills took place"
    for number, step in enumerate(steps):
        copy = out / str(number) / folder.name
        print(f"checking {copy}: {step}")
        assert not [
            name for sidecar in copy.rglob(".runclerk") for name in leftovers(sidecar.parent)
        ]
        yield copy
