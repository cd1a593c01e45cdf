"""Commands and jobs that delete, beside a writer."""

import gzip
import subprocess
from contextlib import contextmanager
from datetime import date

import pytest
from support import DAY, age, append, leftovers, wait_for, write
from torture import launcher


@contextmanager
def halted(clerk, step, *arguments):
    gate = clerk.home / "gate"
    command = [*launcher.command(match=step, gate=gate), *map(str, arguments)]
    with subprocess.Popen(command, env=clerk.environment, stdout=subprocess.DEVNULL) as process:
        try:
            wait_for(gate.exists)
            yield process
        finally:
            gate.unlink(missing_ok=True)


@pytest.mark.parametrize("step", ["^read .*/completed/r/result", "^rename .*/deleting"])
def test_prune_keeps_a_run_that_is_written_to_meanwhile(clerk, workspace, step):
    write(workspace / "r/meta.json", {"schema_version": 1, "slug": "r", "state": "archived"})
    write(workspace / "r/result", "1")
    clerk.sync(workspace)
    with halted(clerk, step, "prune", workspace, "--yes") as process:
        write(workspace / "completed/r/new.md", "new work")
    assert process.returncode == 1 and not leftovers(workspace)
    assert (workspace / "completed/r/new.md").read_text() == "new work" and (
        workspace / "completed/r/result"
    ).exists()


def test_reopen_keeps_a_marker_that_is_still_being_written(clerk, workspace):
    write(workspace / "r/progress.md", "# R\n")
    with open(workspace / "r/DONE", "w") as marker:
        clerk.run("run", "reopen", workspace / "r")
        marker.write("summary")
    assert [path.read_text() for path in workspace.glob("r/DONE*")] == ["summary"]
    assert not (workspace / "r/DONE").exists()


def test_a_line_that_arrives_as_an_old_log_is_rolled_gets_its_week(clerk, tmp_path):
    project = tmp_path.resolve() / "p"
    write(project / "project.json", {})
    write(project / "stream.log", "old\n")
    (project / "units").mkdir()
    age(project, 10 * DAY)
    clerk.configure(roll_stream_log=True)
    with halted(clerk, r"^move .*stream\.log\.", "sync", project, "--layout", "devloop"):
        append(project / "stream.log", "fresh\n")
    clerk.sync(project, "--layout", "devloop")
    [rolled] = project.glob("stream.log.*")
    assert gzip.decompress(rolled.read_bytes()) == b"old\nfresh\n"
    assert rolled.name == f"stream.log.{date.fromtimestamp(rolled.stat().st_mtime)}.gz"
