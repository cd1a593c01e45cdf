"""What the history costs, beside a git commit for each version."""

import hashlib
import os
import resource
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import trees
from bench import Bench
from clerk import Clerk, digests_in
from programs import RUNCLERK, check, require, serving, timed, wait_until, warm
from report import Row, seconds, size

from runclerk.daemon.control import client
from runclerk.history.store import trimming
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
    store = Database(_places(clerk))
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


_HEARTBEAT = b'{"status":"running","heartbeat":%d}'
_LONGEST_TRIMMING = 60
_MONTH = 30 * 86400


def _places(clerk: Clerk) -> AppPaths:
    return AppPaths("", f"{clerk.home}/state", "")


def _add_heartbeats(store: Database, seconds: range, first_number: int) -> None:
    """Store one version of the first run's `run.json` for each second, as passes would have."""
    shas = [hashlib.sha256(_HEARTBEAT % second).digest() for second in seconds]
    with store.writing(bulk=True) as database:
        database.executemany(
            "INSERT INTO texts VALUES (?, NULL, 0, 0, 0, 0, ?, NULL, NULL, NULL)",
            ((sha, _HEARTBEAT % second) for sha, second in zip(shas, seconds, strict=True)),
        )
        database.executemany(
            "INSERT INTO versions VALUES (1, 0, ?, ?, ?, 45, ?, 420, '', '', ?, NULL, NULL)",
            (
                (b"run.json", first_number + index, second, shas[index], second + 1.5)
                for index, second in enumerate(seconds)
            ),
        )


def heartbeat(bench: Bench) -> Iterator[Row]:
    """The store is trimmed after each simulated hour. The figure is its largest size."""
    workspace, clerk = bench.folder(), bench.clerk()
    trees.make_run(workspace / "run", "running")
    clerk.timed("sync", workspace)
    store = Database(_places(clerk))
    start, length, largest = int(time.time()), bench.scaled(_MONTH, 7200), 0
    for offset in range(0, length, 3600):
        _add_heartbeats(store, range(start + offset, start + offset + 3600), 2 + offset)
        list(trimming.trim(store, start + offset + 3600, {}))
        largest = max(largest, _size_of(Path(store.folder)))
    store.close()
    work = f"History of a heartbeat each second, for {length / 86400:.0f} simulated days"
    yield Row(work, size, [largest], must=10e6)


def _delays(run: Path, is_over: Callable[[int], bool]) -> list[float]:
    """Write notes in a run until `is_over`, and return how long each took to get its row."""
    delays: list[float] = []
    while not is_over(len(delays)):
        name = f"note-{time.monotonic_ns()}.md"
        began = time.perf_counter()
        trees.write(run / name, name.encode())
        wait_until(lambda name=name: name in digests_in(run), "a manifest row", every=0.005)
        delays.append(time.perf_counter() - began)
        (run / name).unlink()
        time.sleep(0.25)
    return delays


def trimming_backlog(bench: Bench) -> Iterator[Row]:
    """A daemon starts on a store that is over its limit, while another project is written in."""
    noisy, other, clerk = bench.folder(), bench.folder(), bench.clerk().without_wait()
    trees.make_run(noisy / "run", "running")
    run = trees.make_run(other / "run", "running")
    for workspace in (noisy, other):
        clerk.timed("sync", workspace)
    with clerk.watching(noisy, other):
        usual = _delays(run, lambda count: count == 20)
    store, count = Database(_places(clerk)), bench.scaled(2_000_000, 10_000)
    with store.writing() as database:
        database.execute("UPDATE versions SET number = ? WHERE run = 1", (count + 1,))
        database.execute("PRAGMA cache_size = -500000")
    start = int(time.time()) - count - 86400
    _add_heartbeats(store, range(start, start + count), 1)
    store.close()
    os.sync()
    began, memory = time.monotonic(), []
    command = [RUNCLERK, "watch", noisy, other]
    with serving(command, clerk.home / "output", clerk.environment) as server:
        wait_until(lambda: client.status(_places(clerk)), "the daemon")

        def is_trimmed(notes: int) -> bool:
            memory.append(server.memory())
            is_done = notes >= 5 and os.path.getsize(store.path) < 10e6
            return is_done or time.monotonic() - began > _LONGEST_TRIMMING

        delays = _delays(run, is_trimmed)
    work = f"Trimming {count:,} versions"
    with store.reading() as database:
        (left,) = database.execute("SELECT count(*) FROM versions WHERE run = 1").fetchone()
    store.close()
    took = time.monotonic() - began
    note = f"{count - left:,} went in {took:.0f} s. Without them it waits {seconds(max(usual))}."
    yield Row(f"{work}: longest wait in another project", seconds, [max(delays)], must=1, note=note)
    yield Row(f"{work}: most memory", size, [max(memory)], must=100e6)


def large_diff(bench: Bench) -> Iterator[Row]:
    """Every tenth line changes, in a file in which many lines repeat."""
    require("diff")
    chance, clerk, workspace = bench.random("diff"), bench.clerk(), bench.folder()
    lines = [
        b"- step %d" % number if number % 2 else b"- test %d passed" % chance.randrange(150)
        for number in range(bench.scaled(66_000, 100))
    ]
    path = trees.make_run(workspace / "run", "running") / "notes.md"
    old = clerk.home / "old"
    for each in (path, old):
        trees.write(each, b"\n".join(lines))
    clerk.timed("sync", workspace)
    lines[1::10] = [line + b" x" for line in lines[1::10]]
    trees.write(path, b"\n".join(lines))
    output = clerk.home / "diff"
    ours = [clerk.timed("diff", path, output=output) for _ in bench.rounds]
    check(output.read_bytes().count(b" x\n") >= len(lines) // 10 - 1, "the diff lacks changes")
    peer = ["sh", "-c", 'diff -u "$0" "$1"; test $? = 1', old, path]
    work = f"`diff` of {size(path.stat().st_size)}"
    yield Row(work, seconds, ours, must=1)
    yield Row(work, seconds, ours, "`diff -u`", [timed(peer) for _ in bench.rounds])
