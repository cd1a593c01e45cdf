"""A digest is given only for a file that was the stamped version throughout."""

import errno
import os
import threading
from contextlib import closing

import pytest
from support import append, sha, write
from support.disk import carry_on

from runclerk.schemas.errors import Cancelled
from runclerk.storage import digests
from runclerk.storage.digests import Hasher, digest_below, trusted_at
from runclerk.storage.folder import MIB, stamp_of
from runclerk.storage.system.threads import in_threads

SIZES = pytest.mark.parametrize("size", [0, 10, MIB, MIB + 10])


def stamped(path, size=10):
    return stamp_of(write(path, (b"0123456" * (size // 7 + 1))[:size]).stat())


def cancel():
    raise Cancelled


@SIZES
def test_the_digest_is_sha256_and_no_descriptor_is_left_open(top, workspace, size):
    stamp, before = stamped(workspace / "out/a", size), os.listdir("/proc/self/fd")
    assert digest_below(top, "out/a", stamp, carry_on) == sha(workspace / "out/a")
    assert os.listdir("/proc/self/fd") == before


def test_a_short_read_is_carried_on(top, workspace, disk):
    disk.short_reads_and_writes = True
    assert digest_below(top, "a", stamped(workspace / "a"), carry_on) == sha(workspace / "a")


@pytest.mark.parametrize(("size", "nth"), [(10, 1), (MIB + 10, 1), (MIB + 10, 3)])
def test_a_file_that_changes_during_any_read_has_no_digest(top, workspace, disk, size, nth):
    stamp = stamped(workspace / "a", size)
    disk.before("readv? a", lambda: os.utime(workspace / "a", (1, 1)), nth)
    assert digest_below(top, "a", stamp, carry_on) is None


def test_a_large_file_is_given_up_as_soon_as_it_changes_and_can_be_cancelled(top, workspace):
    stamp = stamped(workspace / "a", MIB + 10)
    with pytest.raises(Cancelled):
        digest_below(top, "a", stamp, cancel)
    append(workspace / "a", "more")
    assert digest_below(top, "a", stamp, cancel) is None


@pytest.mark.parametrize("path", ["absent", "absent/a", "link"])
def test_what_has_gone_or_become_a_link_has_no_digest(top, workspace, path):
    stamp = stamped(workspace / "a")
    (workspace / "link").symlink_to("a")
    assert digest_below(top, path, stamp, carry_on) is None


def test_a_leased_file_has_none_yet_but_an_error_is_raised(top, workspace, disk):
    stamp = stamped(workspace / "a")
    disk.fail("open a", errno.EAGAIN)
    assert digest_below(top, "a", stamp, carry_on) is None
    disk.fail("open a")
    with pytest.raises(OSError, match="Input/output"):
        digest_below(top, "a", stamp, carry_on)


def test_a_stamp_is_trusted_after_a_tick_or_after_two_seconds_where_times_are_coarse():
    assert trusted_at((0, 0, 5_500_000_000, 0)) == pytest.approx(5.52)
    assert trusted_at((0, 0, 5_000_000_000, 0)) == 7


def test_in_a_batch_each_file_has_its_own_answer(top, workspace, disk, monkeypatch):
    monkeypatch.setattr(digests, "LARGE", 100)
    good = {"a": 1, "x/y/b": 2, "x/y/c": 3, "large": 100, "x/larger": 200}
    bad = {"bad": 1, "bad-large": 100, "closed/a": 1}
    files = {path: stamped(workspace / path, size) for path, size in {**bad, **good}.items()}
    for path in ("bad", "bad-large", "closed"):
        disk.fail(f"open {path}$")
    found = Hasher().hash_files(top, {**files, "gone/a": files["a"]}, carry_on)
    assert [found.pop(path).errno for path in bad] == [errno.EIO] * 3
    assert found == {"gone/a": None, **{path: sha(workspace / path) for path in good}}
    assert not Hasher().is_growing(top, "a") and not Hasher().is_hashing(top, "a")


@pytest.mark.parametrize(("count", "size"), [(256, 1), (1, 2 * MIB)])
def test_a_batch_can_be_cancelled(top, workspace, count, size):
    stamp = stamped(workspace / "0", size)
    with pytest.raises(Cancelled):
        Hasher().hash_files(top, dict.fromkeys(map(str, range(count)), stamp), cancel)


def test_threads_stop_at_their_next_checkpoint_when_the_caller_does():
    started, stopped = threading.Event(), []

    def work(item, checkpoint):
        try:
            while item:
                started.set()
                checkpoint()
        except Cancelled:
            stopped.append(item)
        return item

    with closing(in_threads(work, [0, 1], carry_on)) as results:
        assert next(results) == 0 and started.wait(30)
    assert stopped == [1]
