"""`sync` beside find, sha256sum and openssl."""

import os
from collections.abc import Iterator
from pathlib import Path
from random import Random

import trees
from bench import Bench
from clerk import MANIFEST, check_manifests
from notify import recording_opens
from programs import check, require, timed, warm
from report import Row, seconds, size
from trees import Tree

SHA256SUM, OPENSSL = "sha256sum", "openssl dgst -sha256 -r"


def hash_with_peer(tree: Tree, program: str, output: Path) -> float:
    """The tree has to be reset first, or the peer hashes the manifests too."""
    warm(tree.path)
    return timed(["sh", "-c", f'find "$0" -type f -print0 | xargs -0 {program}', tree.path], output)


def read_digests(output: Path) -> dict[str, str]:
    return {line[66:]: line[:64] for line in output.read_text().splitlines()}


def first_sync(bench: Bench) -> Iterator[Row]:
    require("find", "xargs", "sha256sum", "openssl")
    tree, output = bench.tree(), bench.folder() / "digests"
    bench.reset(tree)
    hash_with_peer(tree, OPENSSL, output)
    expected = read_digests(output)
    ours, coreutils, openssl = [], [], []
    for _ in bench.rounds:
        bench.reset(tree)
        openssl.append(hash_with_peer(tree, OPENSSL, output))
        coreutils.append(hash_with_peer(tree, SHA256SUM, output))
        ours.append(bench.first_sync(tree))
        check_manifests(tree.runs, expected)
    check(read_digests(output) == expected, "sha256sum and openssl disagree")
    work = f"First `sync` of {len(expected):,} files ({size(sum(map(os.path.getsize, expected)))})"
    yield Row(work, seconds, ours, "`find` and `xargs sha256sum`", coreutils, must=0.75)
    yield Row(work, seconds, ours, "`find` and `xargs openssl dgst`", openssl, must=1.21, aim=0.8)


def unchanged_sync(bench: Bench) -> Iterator[Row]:
    require("find")
    tree = bench.tree()
    clerk = bench.synced(tree)
    with recording_opens([folder for run in tree.runs for folder, _, _ in os.walk(run)]) as opened:
        clerk.timed("sync", tree.path)
    ours, theirs = [], []
    for _ in bench.rounds:
        theirs.append(timed(["find", tree.path, "-printf", "%s %T@\n"]))
        ours.append(clerk.timed("sync", tree.path))
    yield Row(
        "`sync` with nothing changed", seconds, ours, "`find -printf`", theirs, must=3, aim=1.5
    )
    artifacts = [path for path in opened if not path.endswith(("/", f"/{MANIFEST}"))]
    check(
        not artifacts,
        f"it opened {len(artifacts):,} artifacts, such as {min(artifacts, default='')}",
    )


def large_files(bench: Bench) -> Iterator[Row]:
    require("openssl")
    each = bench.scaled(10**9)

    def make(path: Path, random: Random) -> None:
        run = trees.make_run(path / "tasks" / "run-large", "running")
        for number in range(4):
            trees.make_large_file(run / f"data-{number}.bin", random, each)

    tree, output = Tree(bench.generated("large-files", make)), bench.folder() / "digests"
    bench.reset(tree)
    files = sorted(tree.runs[0].iterdir())
    ours, theirs = [], []
    for _ in bench.rounds:
        warm(tree.path)
        theirs.append(timed([*OPENSSL.split(), *files], output))
        ours.append(bench.first_sync(tree))
        check_manifests(tree.runs, read_digests(output))
    yield Row(
        f"Hashing four files of {size(each)}",
        seconds,
        ours,
        "one `openssl dgst`",
        theirs,
        must=0.7,
        aim=0.55,
    )
