"""Walking a run: what cannot be seen is never taken for deleted."""

import errno
import os
from contextlib import nullcontext

import pytest
from support import append, write

from runclerk.storage import listing as listings
from runclerk.storage.folder import stamp_of
from runclerk.storage.listing import Ignore, scan

KEPT = ["a", ".env", "a.zip", "#a", "out/deep/b", "logs/c", "build"]
SCRATCH = ["a.tmp", "out/b.swp", "a~", ".DS_Store", ".#a", "out/.git"]
IN_IGNORED_FOLDERS = [".git/HEAD", "out/node_modules/a"]


def test_everything_is_listed_by_kind(top, workspace):
    for path in KEPT + SCRATCH + IN_IGNORED_FOLDERS:
        write(workspace / path, path)
    (workspace / "out/link").symlink_to("deep")
    os.mkfifo(workspace / "fifo")
    before = os.listdir("/proc/self/fd")
    listing = scan(top, Ignore([]))
    assert listing.files == {path: stamp_of((workspace / path).stat()) for path in KEPT}
    assert listing.ignored == {path: stamp_of((workspace / path).stat()) for path in SCRATCH}
    prefixes = "", "out/", "out/deep/", "logs/"
    assert listing.folders == {
        prefix: (workspace / prefix).stat().st_mtime_ns for prefix in prefixes
    }
    assert sorted(listing.others) == ["fifo", "out/link"] and not listing.unseen
    assert sorted(listing.ignored_folders) == [".git", "out/node_modules"]
    assert set(scan(top, None).files) == {*KEPT, *SCRATCH, *IN_IGNORED_FOLDERS}
    assert os.listdir("/proc/self/fd") == before


def test_the_users_patterns_are_relative_to_the_run(top, workspace):
    for path in ("a", "out/a", "out/deep/b", "deep/b", "build"):
        write(workspace / path)
    listing = scan(top, Ignore(["/out/a", "/out/deep/", "build/"]))
    assert (set(listing.files), set(listing.ignored)) == ({"a", "deep/b", "build"}, {"out/a"})


def test_a_folder_is_watched_before_it_is_listed(top, workspace):
    (workspace / "out").mkdir()

    def watch(descriptor, prefix):
        assert os.fstat(descriptor).st_ino == (workspace / prefix).stat().st_ino
        write(workspace / prefix / "just in time")

    assert set(scan(top, None, watch).files) == {"just in time", "out/just in time"}


def test_a_file_that_vanishes_does_not_end_the_listing(top, workspace, monkeypatch):
    for name in "abc":
        write(workspace / name)
    entries = sorted(os.scandir(workspace), key=lambda entry: entry.name)
    (workspace / "a").unlink()
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", lambda _: nullcontext(entries))
        assert set(scan(top, None).files) == {"b", "c"}


@pytest.mark.parametrize(
    ("code", "unseen"), [(errno.EACCES, ["permission-denied"]), (errno.ENOENT, [])]
)
def test_a_folder_that_cannot_be_listed_is_unseen_unless_it_has_gone(
    top, workspace, disk, code, unseen
):
    write(workspace / "out/closed/a")
    write(workspace / "out/open/a")
    disk.fail("open out/closed", code)
    listing = scan(top, None)
    assert set(listing.files) == {"out/open/a"}
    found = [(prefix, *finding[:2]) for prefix, finding in listing.unseen.items()]
    assert found == [("out/closed/", name, f"{workspace}/out/closed") for name in unseen]


def test_each_folder_past_the_depth_limit_is_unseen(top, workspace, monkeypatch):
    monkeypatch.setattr(listings, "DEPTH_LIMIT", 2)
    for path in ("a/b/file", "a/b/c/file", "a/b/d/file"):
        write(workspace / path)
    listing = scan(top, None)
    assert set(listing.files) == {"a/b/file"}
    assert {prefix: finding[:2] for prefix, finding in listing.unseen.items()} == {
        f"a/b/{name}/": ("too-deep", f"{workspace}/a/b/{name}") for name in "cd"
    }


def test_the_signature_changes_with_any_file_or_the_context(top, workspace):
    def signature(context=1):
        return scan(top, Ignore([])).signature(context)

    files = write(workspace / "a"), write(workspace / "a.tmp")
    signatures = [signature(), signature(), signature(2)]
    for file in files:
        append(file, "more")
        signatures.append(signature())
    assert signatures[0] == signatures[1] and len(set(signatures)) == 4


def test_a_run_of_named_files_is_those_alone(top, workspace):
    watched, file = [], write(workspace / "a")
    write(workspace / "other")
    (workspace / "link").symlink_to("a")
    listing = scan(top, Ignore([], ["a", "link", "absent"]), lambda *place: watched.append(place))
    assert (listing.files, listing.others, listing.folders) == (
        {"a": stamp_of(file.stat())},
        ["link"],
        {"": 0},
    )
    assert watched == [(top.descriptor, "")]


def test_a_private_folder_keeps_people_from_the_files_below_it(top, workspace):
    for path in ("open/a", "group/a", "group/mine/a", "shut/a"):
        write(workspace / path)
    modes = {".": 0o755, "open": 0o755, "group": 0o750, "group/mine": 0o705, "shut": 0o700}
    for path, mode in modes.items():
        (workspace / path).chmod(mode)
    listing = scan(top, None)
    denied = {path: listing.denied_for(path) for path in listing.files}
    assert denied == {"open/a": 0, "group/a": 0o007, "group/mine/a": 0o077, "shut/a": 0o077}
    assert "open/" not in listing.private


def test_named_files_are_listed_with_the_private_folders_above_them(top, workspace):
    write(workspace / "shut/open/a")
    write(workspace / "b")
    for path, mode in {".": 0o750, "shut": 0o700, "shut/open": 0o755}.items():
        (workspace / path).chmod(mode)
    listing = listings.stamp_files(top, ["shut/open/a", "absent"])
    assert list(listing.files) == ["shut/open/a"]
    assert listing.private == {"": 0o007, "shut/": 0o077}


def test_a_path_is_ignored_with_any_folder_above_it():
    ignore = Ignore(["/out/deep/", "/out/a"])
    paths = ["out/deep/er/a", "out/a", "x/node_modules/a", "a.tmp", "deep/a", "x/out/a", "a"]
    assert [ignore.path(path) for path in paths] == [True] * 4 + [False] * 3
