"""Links, FIFOs, sockets and rows that point outside: nothing there is read or written, and nothing
hangs.
"""

import json
import os
import socket
from contextlib import chdir
from itertools import product

import pytest
from support import (
    DAY,
    QUICK,
    age,
    contents,
    event,
    make_run,
    manifest_matches,
    sha,
    snapshot,
    wait_for,
    write,
)
from support.launchers import codes_in_status, patched


def bind_socket(path):
    with (
        chdir(path.parent),
        socket.socket(socket.AF_UNIX) as server,
    ):  # A whole path may be too long for one.
        server.bind(path.name)


IMPOSTORS = {
    "link-to-file": lambda path, outside: path.symlink_to(outside / "file"),
    "link-to-folder": lambda path, outside: path.symlink_to(outside / "folder"),
    "link-to-nothing": lambda path, outside: path.symlink_to(outside / "absent"),
    "link-to-fifo": lambda path, outside: path.symlink_to(outside / "fifo"),
    "loop": lambda path, outside: path.symlink_to(path.name),
    "fifo": lambda path, outside: os.mkfifo(path),
    "socket": lambda path, outside: bind_socket(path),
}
MAIN_PLACES = ["run/progress.md", "run/index.json", "run/.state", "completed", ".runclerk"]
PLACES = [
    *MAIN_PLACES, "run/index.runclerk.json", "run/run.json", "run/DONE",
    "run/.state/events.log", "run/out.log", "run/big.log.gz", "run/.git", "other", "tasks",
    "completed/run", "index.md", ".runclerk/lock", ".runclerk/.gitignore",
    ".runclerk/staging", ".runclerk/journal", ".runclerk/runs", ".runclerk/workspace.json",
]  # fmt: skip
AUDITED = """
import os, stat, sys
def audit(name, arguments):
    if name == "open" and isinstance(path := arguments[0], str) and os.path.isabs(path):
        special = os.path.exists(path) and stat.S_ISFIFO(os.stat(path).st_mode)
        if special or "/outside/" in os.path.realpath(path):
            os.write(2, f"Traceback: opened {path}".encode())
sys.addaudithook(audit)
"""


@pytest.fixture
def outside(tmp_path):
    """What no link may lead runclerk to.

    Its access times are old, so that the first read renews them.
    """
    folder = (
        tmp_path / "a/b/c/outside"
    )  # Deep, since a run given by path is sought in the folders above it.
    write(folder / "file", f"# Outside text\n{event()}")
    make_run(folder / "folder/run", "done", **{"progress.md": "# Outside text\n"})
    os.mkfifo(folder / "fifo")
    paths = [folder, *folder.rglob("*")]
    age(folder, 30 * DAY)

    def look():
        return [(status.st_atime_ns, status.st_ctime_ns) for status in map(os.lstat, paths)]

    before = look()
    yield folder
    assert look() == before


def plant(tmp_path, outside, pairs):
    """A workspace for each pair of an impostor and a place."""
    planted = {}
    for kind, place in pairs:
        workspace = tmp_path / "roots" / f"{kind}@{place.replace('/', '+')}"
        files = {"progress.md": f"prose\n{event()}", "big.log": "line\n" * 500}
        make_run(workspace / "run", "done", **files)
        path = workspace / place
        path.parent.mkdir(exist_ok=True)
        path.unlink(missing_ok=True)
        IMPOSTORS[kind](path, outside)
        age(workspace, 30 * DAY)
        planted[workspace] = place, path.lstat()
    return planted


def assert_unharmed(planted, findings):
    harmless = {"run/out.log", "run/.git", "other", "tasks", "index.md", "run/index.runclerk.json"}
    own = (
        ".runclerk/workspace.json"  # runclerk's own note, which it renames over whatever is there.
    )
    silent = []
    for workspace, (place, status) in planted.items():
        kept = [
            path
            for path in (workspace / place, workspace / "completed" / place)
            if os.path.lexists(path)
        ]
        assert place == own or any(os.path.samestat(path.lstat(), status) for path in kept), (
            workspace
        )
        texts = b"".join(contents(workspace).values())
        assert b"Outside text" not in texts
        assert event().encode() in texts or place == "run/progress.md", workspace
        if place not in {*harmless, own} and f"{workspace}/" not in findings:
            silent.append(workspace.name)
    assert silent == []


def test_sync_opens_no_link_fifo_or_socket_in_any_place(clerk, tmp_path, outside):
    planted = plant(tmp_path, outside, product(("link-to-file", "link-to-folder", "fifo"), PLACES))
    clerk.configure([{"path": str(workspace), "layout": "plain"} for workspace in planted])
    command = patched(AUDITED)
    report = json.loads(clerk.run("sync", "--now", "--json", code=1, command=command).stdout)
    assert "internal-error" not in str(report)
    assert_unharmed(planted, str(report["findings"] + report["errors"]))
    for arguments in (["verify"], ["runs"], ["doctor"]):
        clerk.run(*arguments, code=None, command=command)
    for name in (
        "link-to-file@run+progress.md",
        "fifo@run+progress.md",
        "link-to-file@run+index.json",
    ):
        run = next((tmp_path / "roots" / name).glob("**/run.json")).parent
        assert "Outside text" not in clerk.run("show", run, code=None, command=command).stdout
        assert clerk.run("cat", run, name.partition("+")[2], code=1, command=command).stdout == ""

    # With the impostors gone, whatever they interrupted is finished, and each line is there once.
    for workspace, (place, _) in planted.items():
        for path in (workspace / place, workspace / "completed" / place):
            if os.path.lexists(path) and (
                path.is_symlink() or not (path.is_file() or path.is_dir())
            ):
                path.unlink()
    clerk.sync()
    for workspace, (place, _) in planted.items():
        assert b"".join(contents(workspace).values()).count(event().encode()) == (
            place != "run/progress.md"
        ), workspace
        assert (workspace / "completed/run").is_dir() or place == "run/run.json", workspace


def test_the_daemon_opens_no_link_fifo_or_socket_in_any_place(clerk, tmp_path, outside):
    planted = plant(tmp_path, outside, product(IMPOSTORS, MAIN_PLACES))
    clerk.configure([{"path": str(workspace), "layout": "plain"} for workspace in planted], **QUICK)
    clerk.start(command=patched(AUDITED), wait=False)
    usable = [
        workspace for workspace, (place, _) in planted.items() if not place.startswith(".runclerk")
    ]
    wait_for(
        lambda: all(
            any(path.is_file() for path in workspace.glob("index*.md")) for workspace in usable
        ),
        90,
    )
    busy = {
        str(workspace) for workspace in usable
    }  # A run that is between two places has no findings for a moment.
    wait_for(
        lambda: (
            not any(
                entry["pending"] for entry in clerk.status()["workspaces"] if entry["path"] in busy
            )
        )
    )
    status = clerk.status()
    assert clerk.stop() == 0
    assert "Traceback" not in clerk.output()
    assert_unharmed(planted, str([entry["finding_details"] for entry in status["workspaces"]]))


@pytest.mark.parametrize("place", MAIN_PLACES)
def test_work_resumes_once_an_impostor_has_gone(clerk, workspace, place):
    clerk.configure(**QUICK)
    run = make_run(
        workspace / "run", "done" if place == "completed" else "running", **{"progress.md": event()}
    )
    (workspace / place).unlink(missing_ok=True)
    os.mkfifo(workspace / place)
    clerk.start(workspace, wait=False)
    wait_for(lambda: any(code.startswith("not-a-") for code in codes_in_status(clerk)))
    (workspace / place).unlink()
    if place == "run/progress.md":
        write(workspace / place, event())
    run = workspace / "completed/run" if place == "completed" else run
    wait_for(lambda: (run / ".state/events.log").read_text() == event() and manifest_matches(run))
    wait_for(lambda: codes_in_status(clerk) == [])


def test_rows_that_point_outside_are_kept_and_never_read(clerk, workspace, outside):
    run = make_run(workspace / "run", "done")
    (run / "door").symlink_to(outside)
    paths = [
        "../../a/b/c/outside/file",
        f"{outside}/file",
        f"{outside}/fifo",
        "a/../../../a/b/c/outside/file",
        "",
        "a\0b",
        "\ud800",
    ]
    foreign = [{"path": path, "note": "mine"} for path in [*paths, 7, None]]
    behind = {"path": "door/file", "sha": "0" * 64, "size": 1}
    original = {"path": "../../a/b/c/outside/file", "sha": "0" * 64, "size": 1}
    packed = {"path": "../../a/b/c/outside/file.gz", "sha": "0" * 64, "original": original}
    write(
        run / "index.json",
        {"schema_version": 1, "artifacts": [*foreign, behind, packed, "text", None]},
    )
    age(run, 30 * DAY)
    codes = [finding["code"] for finding in clerk.sync(workspace)["findings"]]
    assert set(codes) == {"bad-row", "missing"}
    run = workspace / "completed/run"
    manifest = (run / "index.json").read_text()
    assert all(row in json.loads(manifest)["artifacts"] for row in [*foreign, packed, "text", None])
    before = snapshot(workspace)
    clerk.sync(workspace)
    assert snapshot(workspace) == before

    for path in [*paths[:4], "door/file"]:
        done = clerk.run("cat", run, path, code=None)
        assert done.returncode in (1, 2) and done.stdout == ""
    for arguments in (
        ["verify", workspace],
        ["show", run],
        ["doctor", workspace, "--fix"],
        ["run", "reopen", run],
    ):
        clerk.run(*arguments, code=None)
    assert sha(f"# Outside text\n{event()}") not in (workspace / "run/index.json").read_text()
