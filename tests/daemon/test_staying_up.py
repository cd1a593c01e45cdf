"""The daemon names what it cannot do, and goes on with the rest."""

import os
import resource
import threading

from support import QUICK, append, event, git, make_run, wait_for, write
from support.disk import own_files
from support.launchers import assert_seen, patched

from runclerk.daemon import workers
from runclerk.daemon.queue import Lane, Task, WorkQueue
from runclerk.storage.writes import retired


def limited(files):
    """A command that cannot raise its limit on open files."""
    return patched(f"import resource\nresource.setrlimit({resource.RLIMIT_NOFILE}, ({files},) * 2)")


def test_workspaces_past_the_limit_on_open_files_are_named(clerk, tmp_path):
    runs = [make_run(tmp_path / f"code/p{number:02}/runs/a") for number in range(40)]
    for run in runs:
        write(run / "progress.md", "needle\n")
        write(run.parents[1] / "package.json")
    clerk.configure([tmp_path / "code"], **QUICK)
    done = clerk.run("grep", "needle", command=limited(130), code=2)
    assert len(done.stdout.splitlines()) == 30 and "limit of 130 open files" in done.stderr
    assert "open files" in clerk.run("show", "p39/runs/a", command=limited(130), code=1).stderr
    assert "open files" in clerk.run("runs", "--json", command=limited(130), code=1).stderr
    clerk.start(command=limited(150))
    (finding,) = wait_for(lambda: clerk.status()["root_findings"])
    assert finding["code"] == "open-files-limit" and "29 other workspaces" in finding["message"]
    wait_for((runs[9] / "index.json").exists)
    assert_seen(runs[9], "new.txt")


def test_a_task_that_fails_or_stands_still_is_a_finding(monkeypatch):
    may_end = threading.Event()

    class Workspace:
        path = "/shop"

        def work(self, name, lane, heartbeat):
            if name == "fails" and not may_end.is_set():
                raise KeyError(name)
            may_end.wait()

    monkeypatch.setattr(workers, "_STUCK_AFTER", 0)
    queue, workspace = WorkQueue(), Workspace()
    crew = workers.Workers(queue)
    crew.start()
    for name in ("fails", "hangs"):
        queue.put(Task(workspace, name, name), Lane.EVENT)
    wait_for(lambda: [each.code for each in crew.findings()] == ["internal-error", "stuck"])
    may_end.set()
    queue.put(Task(workspace, "fails", "fails"), Lane.EVENT)
    wait_for(lambda: not crew.findings())
    queue.close()


def test_a_line_that_comes_long_after_a_swap_is_collected(clerk, workspace):
    clerk.configure(lease=False, **QUICK)
    run = make_run(workspace / "a", **{"progress.md": f"# A\n{event()}"})
    stalled = os.open(run / "progress.md", os.O_PATH)  # It shows in no list of writers.
    clerk.start(workspace, wait=False)
    wait_for(lambda: own_files(workspace, retired.NAME))
    write(run / "DONE")
    moved = workspace / "completed/a/progress.md"
    wait_for(moved.exists)
    append(f"/proc/self/fd/{stalled}", "to the daemon\n")
    wait_for(lambda: moved.read_text() == "# A\nto the daemon\n")
    wait_for(lambda: not own_files(workspace, "journal"))
    clerk.stop()
    append(f"/proc/self/fd/{stalled}", "to sync\n")
    os.close(stalled)
    assert clerk.sync(workspace)["findings"] == []
    assert moved.read_text() == "# A\nto the daemon\nto sync\n"


def test_a_git_that_hangs_holds_up_neither_another_project_nor_a_stop(clerk, tmp_path):
    for name in ("bad1", "bad2", "good"):
        run = make_run(tmp_path / name / "runs/a", "done", **{"progress.md": "# A\n"})
        git(tmp_path / name, "init")
    for name in ("bad1", "bad2"):
        os.mkfifo(tmp_path / name / ".gitignore")
    without_limit = patched("from runclerk.git import runner\nrunner.TIME_LIMIT = 3600")
    clerk.start(tmp_path, command=without_limit, wait=False)
    wait_for((run / "index.json").exists)
    assert clerk.stop() == 0
