"""runclerk's own files, when several of its processes write them at once."""

import json
import os
import resource
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import write

from runclerk.engine import settings
from runclerk.storage import activity
from runclerk.storage.app_paths import write_own_file


def at_once(function, arguments):
    with ThreadPoolExecutor(len(arguments)) as pool:
        return list(pool.map(function, arguments))


def test_roots_added_and_removed_at_once_all_count(clerk):
    old, new = ([f"/{age}/{number}" for number in range(5)] for age in ("old", "new"))
    clerk.configure(old)
    assert all(at_once(lambda path: settings.edit_roots(clerk.places, path, present=path in new), old + new))
    assert sorted(root.path for root in settings.load(clerk.places).roots) == new
    assert os.listdir(clerk.home) == ["config.toml"]


def test_a_file_replaced_by_many_at_once_is_one_whole_version(tmp_path):
    file, versions = write(tmp_path / "file"), [bytes([number]) * number * 1000 for number in range(1, 11)]
    file.chmod(0o640)
    at_once(lambda data: write_own_file(str(file), data), versions)
    assert file.read_bytes() in versions
    assert (os.listdir(tmp_path), file.stat().st_mode & 0o777) == (["file"], 0o640)


def test_a_failed_write_leaves_the_old_version_and_no_temp_file(tmp_path):
    file, limits = write(tmp_path / "file", "old"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            write_own_file(str(file), bytes(2 << 20))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (os.listdir(tmp_path), file.read_text()) == (["file"], "old")


def test_two_writers_that_find_the_activity_log_full_rotate_it_once(clerk, monkeypatch):
    def record(detail):
        activity.record(clerk.places, [activity.Action(0, "manifest", "/w", None, "/w/a", detail, "")])

    def overtaken(descriptor):
        monkeypatch.setattr(activity.locks, "take", take)
        record("rotates it")
        record("begins the new file")
        return take(descriptor)

    take, filler = activity.locks.take, json.dumps("x" * 1000)
    monkeypatch.setattr(activity, "FILE_LIMIT", 1000)
    monkeypatch.setattr(activity.locks, "take", overtaken)
    record(filler)
    assert [entry["detail"] for entry in activity.read(clerk.places)] == [filler, "rotates it", "begins the new file"]
