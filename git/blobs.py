"""Reads git's blobs, names content as git would, and lists the blobs that a repository holds."""

import hashlib
import re
from collections.abc import Collection

from runclerk.git.repositories import Repository

_STAGED_BLOB = re.compile(rb"^\d{6} (\w+) ", re.MULTILINE)


def read_blobs(repository: Repository, blobs: list[str]) -> list[bytes]:
    """Return the content of each blob. A missing blob reads as empty."""
    output = repository.run(
        "cat-file", "--batch", feed="".join(f"{blob}\n" for blob in blobs).encode()
    )
    contents = []
    offset = 0
    for _ in blobs:
        start = output.index(b"\n", offset) + 1
        size = output[offset:start].split()[2:]  # A missing object has none.
        contents.append(output[start : start + int(size[0])] if size else b"")
        offset = start + int(size[0]) + 1 if size else start
    return contents


def blob_names(data: bytes, like: str) -> set[str]:
    """Return the names that git may give this content, in the hash that the name `like` has."""
    algorithm = "sha1" if len(like) == 40 else "sha256"
    forms = {data, data.replace(b"\r\n", b"\n")}
    return {
        hashlib.new(algorithm, b"blob %d\0%s" % (len(form), form)).hexdigest() for form in forms
    }


def blobs_held(repository: Repository, paths: Collection[str]) -> set[str]:
    """Return the names of all that lies at or below these paths in the index or in any commit.

    Only commits that a branch, a tag, the stash or a worktree leads to count.
    """
    pathspecs = [repository.pathspec(path) for path in paths]
    options = ("--all", "--full-history", "--objects", "--no-object-names", "--missing=allow-any")
    committed = repository.run("rev-list", *options, "--", *pathspecs).split()
    staged = _STAGED_BLOB.findall(repository.run("ls-files", "--stage", "--", *pathspecs))
    return {name.decode() for name in (*committed, *staged)}
