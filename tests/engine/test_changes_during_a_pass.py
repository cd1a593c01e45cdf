"""A pass does not act on a view of a run that has gone stale under it."""

import mmap
import time
from concurrent.futures import ThreadPoolExecutor

from support import EVERY_SECOND, QUICK, make_run, manifest_matches, wait_for, write
from torture import launcher

from runclerk.commands.session import Session
from runclerk.commands.sync import sync_workspaces
from runclerk.storage import digests


def test_a_run_that_is_reopened_during_its_pass_is_not_moved(clerk, workspace):
    clerk.configure(relocate=True, compress=False)
    run, gate = make_run(workspace / "one", "done", **{"result.txt": "text"}), clerk.home / "gate"
    command = launcher.command(under=run, match=r"^move .*/index\.json", gate=gate)
    with ThreadPoolExecutor() as pool:
        sync = pool.submit(clerk.run, "sync", workspace, "--now", command=command)
        wait_for(gate.exists)
        write(run / "run.json", {"status": "running"})
        gate.unlink()
        assert "moved" not in sync.result().stdout
    assert run.exists() and not (workspace / "completed/one").exists()


def test_a_second_write_in_the_same_clock_tick_reaches_the_manifest(clerk, workspace, monkeypatch):
    def sync():
        with Session(clerk.places) as session:
            sync_workspaces(session, session.workspaces([str(workspace)]))

    def write_again_once_hashed(folder, name, *arguments):
        digest = digest_of(folder, name, *arguments)
        if name == file.name:
            memory[:] = b"later"  # A page that is dirty already: the file's stamp stays the same.
            monkeypatch.undo()
        return digest

    file, digest_of = write(make_run(workspace / "one") / "result.csv", "....."), digests.digest_of
    with open(file, "r+b") as opened, mmap.mmap(opened.fileno(), 0) as memory:
        memory[:] = b"first"
        tick = file.stat().st_ctime
        monkeypatch.setattr(time, "time", lambda: tick)
        monkeypatch.setattr(digests, "digest_of", write_again_once_hashed)
        sync()
    sync()
    assert file.read_bytes() == b"later" and manifest_matches(file.parent)


def test_two_folders_with_one_id_never_have_their_passes_at_once(clerk, workspace):
    clerk.configure(
        [workspace], **QUICK, compress=True, compress_after="0s", compress_schedule=EVERY_SECOND
    )
    make_run(workspace / "completed/one", "done", **{"output.log": "a line\n" * 20_000})
    gate = clerk.home / "gate"
    clerk.start(
        command=launcher.command(under=workspace, match=r"^move .*\.gz$", gate=gate), wait=False
    )
    wait_for(gate.exists, message=clerk.output)
    duplicate, other = make_run(workspace / "one"), make_run(workspace / "two")
    for name in ("first", "second"):
        write(other / name, name)
        wait_for(lambda: manifest_matches(other))
    assert not (duplicate / "index.json").exists()
    gate.unlink()
    wait_for(lambda: manifest_matches(duplicate))
