"""Random file and status operations under a live daemon, which must end where one `sync` would."""

import os
import shutil
import signal
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test
from support import (
    QUICK,
    Clerk,
    append,
    contents,
    event,
    files_in,
    leftovers,
    rows,
    sha,
    wait_for,
    write,
)

EXAMPLES = int(os.environ.get("RUNCLERK_TEST_EXAMPLES", "4"))
NAMES = st.sampled_from(["one", "two", "三 3"])
FOLDERS = st.sampled_from(["out", "out/deep", "logs", ".hidden"])
FILES = st.sampled_from(
    ["a", "b.log", "out/a", "out/deep/c", "logs/d", ".hidden/e", "scratch.tmp", "logs"]
)
STATUSES = st.sampled_from(["running", "done", "failed", "blocked", "unheard-of"])


class Agents(RuleBasedStateMachine):
    """Any step may fail: the daemon can move a run at any moment, and a file can be where a folder
    is wanted.
    """

    def __init__(self, folder):
        super().__init__()
        self.workspace, self.outside = folder / "runs", folder / "outside"
        self.workspace.mkdir()
        self.outside.mkdir()
        self.clerk, self.fresh = Clerk(folder / "home"), Clerk(folder / "fresh")
        self.clerk.configure(**QUICK)
        self.count = 0

    def place(self, name):
        moved = self.workspace / "completed" / name
        return moved if moved.exists() else self.workspace / name

    def number(self):
        self.count += 1
        return self.count

    @initialize()
    def start(self):
        self.clerk.start(self.workspace)

    @rule(
        name=NAMES,
        path=FILES,
        content=st.binary(max_size=8),
        how=st.sampled_from(["write", "append", "rename"]),
    )
    def write_file(self, name, path, content, how):
        target = self.place(name) / path
        with suppress(OSError):
            target.parent.mkdir(parents=True, exist_ok=True)
            if how == "rename":
                write(self.outside / "draft", content).rename(target)
            else:
                (write if how == "write" else append)(target, content)

    @rule(name=NAMES, status=STATUSES)
    def set_status(self, name, status):
        with suppress(OSError):
            write(self.place(name) / "run.json", {"status": status})

    @rule(name=NAMES)
    def narrate(self, name):
        with suppress(OSError):
            self.place(name).mkdir(exist_ok=True)
            append(
                self.place(name) / "progress.md", f"## Step {self.number()}\n{event(self.number())}"
            )

    @rule(
        name=NAMES,
        path=FILES
        | FOLDERS
        | st.sampled_from(["index.json", "run.json", "progress.md", ".state", "."]),
    )
    def delete(self, name, path):
        target = self.place(name) / path
        with suppress(OSError):
            shutil.rmtree(target) if target.is_dir() else target.unlink()

    @rule(
        names=st.tuples(NAMES, NAMES), paths=st.tuples(FILES, FILES) | st.tuples(FOLDERS, FOLDERS)
    )
    def rename(self, names, paths):
        with suppress(OSError):
            (self.place(names[0]) / paths[0]).rename(self.place(names[1]) / paths[1])

    @rule(name=NAMES, other=NAMES, container=st.sampled_from([".", "completed"]))
    def move_run(self, name, other, container):
        with suppress(OSError):
            (self.workspace / container).mkdir(exist_ok=True)
            self.place(name).rename(self.workspace / container / other)

    @rule(name=NAMES)
    def take_out_or_bring_back(self, name):
        away = self.outside / name
        with suppress(OSError):
            away.rename(self.workspace / name) if away.exists() else self.place(name).rename(away)

    @rule(how=st.sampled_from([signal.SIGSTOP, signal.SIGCONT, signal.SIGCONT]))
    def freeze_or_thaw(self, how):
        self.clerk.daemons[-1].send_signal(how)

    @rule()
    def let_it_catch_up(self):
        self.clerk.daemons[-1].send_signal(signal.SIGCONT)
        self.clerk.wait_until_idle()

    def disagreements(self):
        """Rows may outlive their files only as `missing` findings."""
        findings = {
            (found["code"], found["path"]) for found in self.clerk.workspace()["finding_details"]
        }
        for run in [*self.workspace.glob("[!.ci]*"), *self.workspace.glob("completed/*")]:
            files = {
                name: path
                for name, path in files_in(run).items()
                if name not in ("index.json", "scratch.tmp")
            }
            listed = rows(run) if (run / "index.json").exists() else {}
            for name in files.keys() | listed.keys():
                if name in files and listed.get(name, {}).get("sha") != sha(files[name]):
                    yield f"{run / name} is not listed as it is"
                elif name not in files and ("missing", str(run / name)) not in findings:
                    yield f"{run / name} is listed, but is not there"

    def teardown(self):
        try:
            if self.clerk.daemons:
                self.check()
        finally:
            self.clerk.close()

    def check(self):
        self.let_it_catch_up()
        wait_for(lambda: not any(self.disagreements()), 10, lambda: list(self.disagreements()))
        wait_for(
            lambda: (
                not any(
                    run["waiting"] and "once it" in run["waiting"]
                    for run in self.clerk.json("runs")
                )
            )
        )
        self.clerk.wait_until_idle()
        assert self.clerk.stop() == 0
        assert "fault in" not in self.clerk.output()
        before = contents(self.workspace)
        actions = self.fresh.sync(self.workspace)["actions"]
        assert contents(self.workspace) == before
        assert actions == [] and leftovers(self.workspace) == []


@pytest.mark.timeout(60 * EXAMPLES)
def test_the_daemon_ends_where_a_sync_with_no_cache_would(tmp_path_factory):
    run_state_machine_as_test(
        lambda: Agents(tmp_path_factory.mktemp("machine").resolve()),
        settings=settings(
            max_examples=EXAMPLES,
            stateful_step_count=80,
            derandomize=True,
            database=None,
            deadline=None,
            phases=[Phase.generate],  # A race does not replay, so shrinking would only take time.
            suppress_health_check=list(HealthCheck),
        ),
    )
