"""What the history costs, beside a git commit for each version."""

import resource
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

import trees
from bench import Bench
from clerk import Clerk
from programs import check, require, timed, wait_until, warm
from report import Row, seconds, size

from runclerk.history.store.database import Database
from runclerk.storage.state.app_paths import AppPaths

_GIT = [
    "git",
    "-c",
    "user.name=Bench",
    "-c",
    "user.email=bench@example.invalid",
    "-c",
    "gc.auto=0",
    "-C",
]
_COPIES = 20


def _size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def _cpu_of_children() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def _notes(bench: Bench, length: int) -> bytes:
    """Lines of random digits, which pack to about half."""
    return bench.random("notes").randbytes(length // 2).hex("\n", 32).encode()[: length - 1] + b"\n"


def _count_versions(store: Database) -> int:
    with store.reading() as database:
        return int(
            database.execute(
                "SELECT count(*) FROM versions WHERE file = ?", (b"progress.md",)
            ).fetchone()[0]
        )


def _append(path: Path, number: int) -> None:
    with open(path, "ab") as file:
        file.write(b"Step %d is done, and its tests pass.\n" % number)


def _by_daemon(bench: Bench, start: bytes, count: int) -> tuple[float, int]:
    """The daemon's CPU time for each version, and the store's size while it still runs."""
    workspace, clerk = bench.folder(), bench.clerk().without_wait()
    path = trees.make_run(workspace / "run", "running") / "progress.md"
    trees.write(path, start)
    store = Database(AppPaths("", f"{clerk.home}/state", ""))
    before = _cpu_of_children()
    with clerk.watching(workspace):
        for number in range(2, count + 1):
            _append(path, number)
            wait_until(
                lambda number=number: _count_versions(store) >= number,
                "the next version",
                every=0.005,
            )
        stored = _size_of(Path(store.folder))
    cpu = _cpu_of_children() - before
    store.close()
    clerk.timed(
        "cat", path.parent, path.name, "--at", str(count), output=(output := clerk.home / "last")
    )
    check(output.read_bytes() == path.read_bytes(), "the last version reads back as other bytes")
    return cpu / count, stored


def _by_git(bench: Bench, start: bytes, count: int) -> tuple[float, int, int]:
    """Git's CPU time for each commit, and the size of its objects before and after `git gc`."""
    folder = bench.folder()
    trees.write(folder / "progress.md", start)
    timed([*_GIT, folder, "init", "-q"])
    timed([*_GIT, folder, "add", "."])
    before = _cpu_of_children()
    for number in range(1, count + 1):
        _append(folder / "progress.md", number)
        subprocess.run([*_GIT, folder, "commit", "-qam", "A version"], check=True)
    cpu, loose = _cpu_of_children() - before, _size_of(folder / ".git/objects")
    timed([*_GIT, folder, "gc", "-q"])
    packed = _size_of(folder / ".git/objects")
    shutil.rmtree(folder)
    return cpu / count, loose, packed


def appends(bench: Bench) -> Iterator[Row]:
    """One round, since the sizes do not vary and the times are means already."""
    require("git")
    start, count = _notes(bench, 10**6), bench.scaled(1000, 10)
    (our_cpu, stored), (their_cpu, loose, packed) = (
        _by_daemon(bench, start, count),
        _by_git(bench, start, count),
    )
    work = f"History of {count:,} appends to a file of {size(len(start))}"
    yield Row(work, size, [stored], must=3e6)
    yield Row(
        work,
        size,
        [stored],
        "a git commit for each",
        [loose],
        note=f"after `git gc`, git has {size(packed)}.",
    )
    yield Row(
        "CPU time of the daemon's whole pass, for each",
        seconds,
        [our_cpu],
        "`git commit`",
        [their_cpu],
    )


def _store_for(bench: Bench, copies: int) -> int:
    clerk, workspaces = bench.clerk(), [bench.folder() for _ in range(copies)]
    for workspace in workspaces:
        trees.write(
            trees.make_run(workspace / "run", "running") / "task_plan.md", _notes(bench, 10**6)
        )
    clerk.timed("sync", *workspaces)
    return _size_of(clerk.home / "state/history")


def shared_text(bench: Bench) -> Iterator[Row]:
    work = f"History of one plan of 1 MB in {_COPIES} workspaces"
    yield Row(work, size, [_store_for(bench, _COPIES)], "in one", [_store_for(bench, 1)], must=1.1)


def _first_sync(bench: Bench, tree: trees.Tree, clerk: Clerk) -> tuple[float, float]:
    bench.reset(tree)
    warm(tree.path)
    before = _cpu_of_children()
    took = clerk.timed("sync", tree.path)
    return _cpu_of_children() - before, took


def first_versions(bench: Bench) -> Iterator[Row]:
    tree, ours, without, stored = bench.tree(), [], [], 0
    for _ in bench.rounds:
        off, on = bench.clerk(), bench.clerk()
        for clerk, value in ((off, "false"), (on, "true")):
            (clerk.home / "config.toml").write_text(f"[defaults]\nhistory = {value}\n")
        without.append(_first_sync(bench, tree, off))
        ours.append(_first_sync(bench, tree, on))
        stored = _size_of(on.home / "state/history")
        shutil.rmtree(on.home)
    for index, work in enumerate(("CPU time of a first `sync`", "First `sync`")):
        mine, theirs = ([each[index] for each in rounds] for rounds in (ours, without))
        note = "" if index else f"the history then takes {size(stored)}."
        yield Row(f"{work}, with history", seconds, mine, "`history = false`", theirs, note=note)
