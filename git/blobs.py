"""Reads git's blobs, names content as git would, and lists the blobs that a repository holds."""

import hashlib
import re
from collections.abc import Collection

from runclerk.git.repositories import NAME_LINE, Repository
from runclerk.git.runner import LONG_TIME_LIMIT

STAGED_ENTRY = rb"\d{6} (\w+) (\d)\t([^\0]+)\0"
"""One record of `ls-files -z --stage`: the blob, its stage and its path."""
_BLOB_HEAD = re.compile(rb"\w+ blob (\d+)\n")
_WITHOUT_FETCHING = ("--objects", "--no-object-names", "--missing=allow-any")


def read_blobs(repository: Repository, blobs: list[str]) -> dict[str, bytes]:
    """Return the content of the blobs, by name, apart from those that this clone lacks."""
    # Asked for a blob that a partial clone lacks, `cat-file` would fail for all of them.
    arguments = ("rev-list", *_WITHOUT_FETCHING, "--ignore-missing", "--stdin")
    feed = "".join(f"{blob}\n" for blob in blobs).encode()
    present = [name for (name,) in repository.records(NAME_LINE, *arguments, feed=feed)]
    output = repository.run("cat-file", "--batch", feed=b"".join(name + b"\n" for name in present))
    contents = {}
    offset = 0
    for name in present:
        head = _BLOB_HEAD.match(output, offset)
        if head is None:
            raise repository.unreadable("cat-file", output[offset:])
        end = head.end() + int(head[1])
        contents[name.decode()] = output[head.end() : end]
        offset = end + 1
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
    arguments = ("rev-list", "--all", "--full-history", *_WITHOUT_FETCHING, "--", *pathspecs)
    committed = repository.records(NAME_LINE, *arguments, limit=LONG_TIME_LIMIT)
    staged = repository.records(STAGED_ENTRY, "ls-files", "-z", "--stage", "--", *pathspecs)
    return {record[0].decode() for record in (*committed, *staged)}
