"""Fixtures for calling storage/ directly, in this process, on real folders."""

import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress

import pytest

from runclerk.schemas.errors import RunclerkError
from runclerk.storage.folder import Folder
from runclerk.storage.system import leases
from runclerk.storage.writes.journal import JournaledFolder
from runclerk.storage.writes.sidecar import Sidecar
from support.disk import Clock, Crash, Disk


def pytest_make_parametrize_id(val, argname):
    """Content makes a poor id, and a gzip header has the time in it, so that no two workers would
    agree.
    """
    return argname if isinstance(val, bytes) else None


@pytest.fixture(autouse=True)
def confined(tmp_path, monkeypatch):
    """Faulty code that falls back on the working directory or the home folder finds nothing there
    to harm.
    """
    if sys.platform != "linux":
        pytest.skip("needs Linux, for its leases")
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    monkeypatch.setenv("HOME", str(tmp_path / "elsewhere"))
    monkeypatch.setenv("RUNCLERK_HOME", str(tmp_path / "home"))
    for kind in ("CONFIG", "STATE", "CACHE"):
        monkeypatch.delenv(f"XDG_{kind}_HOME", raising=False)


@pytest.fixture
def disk(workspace, monkeypatch):
    watched = Disk(workspace, monkeypatch)
    yield watched
    missed = [trap[0].pattern for trap in watched.pending]
    watched.reset()
    assert not missed, "the test never reached the step that it is about"


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch)


@pytest.fixture
def run(workspace):
    (workspace / "one").mkdir()
    return workspace / "one"


@pytest.fixture
def top(workspace, disk):
    with Folder.open(str(workspace)) as folder:
        yield folder


@pytest.fixture
def start(top, run, disk, clock, monkeypatch):
    """Takes the workspace as a new runclerk process would, and gives the run `one`.

    Call it again to restart.
    """
    real, has_leases = leases.open_for_writing, True

    def open_for_writing(folder, paths, *, lease, **options):
        # Listing processes is slow and leaves this one out, so where leases are off the kernel
        # answers all the same.
        assert has_leases or not lease, "it trusts a lease where it was told not to"
        return real(folder, paths, lease=lease or not has_leases, **options)

    def start(*, lease=True):
        nonlocal has_leases
        has_leases = lease
        opened.close()
        disk.reset()
        sidecar = Sidecar(top)
        sidecar.acquire()
        opened.callback(sidecar.release)
        open_folder = JournaledFolder(
            sidecar, opened.enter_context(top.child("one")), "one", "one", lease=lease
        )
        disk.reset()
        return open_folder

    for name, module in list(sys.modules.items()):
        if (
            name.startswith("runclerk.storage.")
            and getattr(module, "open_for_writing", None) is real
        ):
            monkeypatch.setattr(module, "open_for_writing", open_for_writing)
    with ExitStack() as opened:
        yield start


@pytest.fixture
def open_folder(start):
    return start()


@pytest.fixture
def crashed(disk, start):
    """`crashed(step, work, site, ...)` kills the work before that step, and gives the run after a
    restart.
    """

    def crashed(pattern, work, open_folder, *arguments, nth=1, **options):
        disk.crash(pattern, nth)
        with pytest.raises(Crash):
            work(open_folder, *arguments, **options)
        return start(lease=open_folder.lease)

    return crashed


@pytest.fixture(params=["kill", "power cut", "I/O error"])
def at_every_step(request, workspace, run, disk, start):
    """Stops `work(build())` at each of its steps in turn, and yields the run after a restart."""

    def at_every_step(build, work):
        def afresh():
            for folder in workspace.iterdir():
                shutil.rmtree(folder)
            run.mkdir()
            open_folder = build()
            disk.reset()
            return open_folder

        work(afresh())
        steps = list(disk.distinct_steps())
        assert steps
        for pattern, nth in [*steps, (None, 0)]:
            open_folder = afresh()
            if pattern:
                (disk.fail if request.param == "I/O error" else disk.crash)(pattern, nth=nth)
            with suppress(Crash, OSError, RunclerkError):
                work(open_folder)
            assert not disk.pending
            print(f"{request.param} before {pattern} ({nth})")
            if request.param == "power cut":
                disk.cut_power()
            yield start(lease=open_folder.lease)

    return at_every_step


@pytest.fixture
def held_elsewhere():
    """`with held_elsewhere(path) as process` keeps the file open in another process."""

    @contextmanager
    def held_elsewhere(path, mode="ab"):
        with open(path, mode) as file:
            process = subprocess.Popen(
                ["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=file
            )
        with process:
            process.stdin.write(b"\n")
            process.stdin.flush()
            process.stdout.readline()
            yield process

    return held_elsewhere
