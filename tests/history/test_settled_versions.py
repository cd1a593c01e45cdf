"""Which of a file's passing states the daemon keeps."""

import sys
import threading

from support import append, make_run, wait_for, write
from support.tool_projects import project_with

from runclerk.history.store import versions
from runclerk.history.store.database import Database


def sizes(clerk, file):
    store = Database(clerk.places)
    with store.reading() as database:
        runs = versions.all_runs(database)
        stored = [each for run in runs for each in versions.all_versions(database, run.id)]
    store.close()
    return [each.size for each in stored if each.file == file]


def test_a_version_that_stood_is_kept_while_a_log_streams(clerk, tmp_path):
    project = project_with(tmp_path, "gsd")
    phase = project / ".planning/phases/02-tax"
    clerk.configure([project], manifest_quiet="300ms")
    never_overdue = (
        "from runclerk.model import waits; waits.BUSY_RUN = 600\n"
        "from runclerk.cli.main import main; main()"
    )
    clerk.start(command=[sys.executable, "-c", never_overdue])
    stop = threading.Event()

    def stream():
        while not stop.wait(0.02):
            append(phase / "agent.log", "a line\n")

    writer = threading.Thread(target=stream)
    writer.start()
    try:
        for size in (1001, 1002):
            for path in (phase / "notes.md", project / ".planning/ROADMAP.md"):
                write(path, "x" * size)
            for file in ("notes.md", "ROADMAP.md"):
                wait_for(lambda file=file, size=size: size in sizes(clerk, file))
    finally:
        stop.set()
        writer.join()


def test_a_file_that_is_empty_in_the_middle_of_a_save_is_no_version(clerk, workspace):
    run = make_run(workspace / "a", **{"notes.md": "first"})
    clerk.sync(workspace)
    with open(run / "notes.md", "w") as file:
        clerk.sync(workspace)
        file.write("the second")
    clerk.sync(workspace)
    assert sizes(clerk, "notes.md") == [5, 10]
