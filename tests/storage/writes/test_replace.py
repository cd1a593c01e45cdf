"""Replacing a whole file without overwriting a version that was not seen."""

import errno
import os

import pytest
from support import append, leftovers, write
from support.disk import rescued, save_by_rename, set_times

from runclerk.schemas.errors import Busy
from runclerk.storage.folder import stamp_of
from runclerk.storage.writes.replace import create, replace

MTIME = 1_700_000_000_123_456_789
EXCHANGE = r"exchange staging/\* one/state.json"


@pytest.fixture
def file(run):
    set_times(write(run / "state.json", "old"), MTIME)
    return run / "state.json"


def update(open_folder, **options):
    return replace(
        open_folder, "state.json", open_folder.folder.read("state.json"), b"new", **options
    )


def test_a_new_file_appears_whole_and_the_folder_keeps_its_mtime(open_folder, run, disk):
    set_times(run, MTIME)
    stamp = create(open_folder, "sub/a.json", b"new")
    assert (run / "sub/a.json").read_bytes() == b"new" and stamp == stamp_of(
        (run / "sub/a.json").stat()
    )
    assert run.stat().st_mtime_ns == (run / "sub").stat().st_mtime_ns == MTIME
    assert stamp[1] > MTIME
    disk.assert_order(r"write staging/\*", r"fsync staging/\*", r"move staging/\* one/sub/a.json")


def test_a_file_that_was_not_there_when_read_is_never_overwritten(open_folder, file, workspace):
    with pytest.raises(Busy):
        replace(open_folder, "state.json", None, b"new")
    assert file.read_bytes() == b"old" and not leftovers(workspace)


@pytest.mark.parametrize("keep_mtime", [True, False])
def test_the_new_version_has_the_old_mode(open_folder, file, run, workspace, keep_mtime):
    file.chmod(0o640)
    set_times(run, MTIME)
    stamp = update(open_folder, keep_mtime=True) if keep_mtime else update(open_folder)
    assert (file.read_bytes(), file.stat().st_mode & 0o777, stamp) == (
        b"new",
        0o640,
        stamp_of(file.stat()),
    )
    assert file.stat().st_mtime_ns == MTIME if keep_mtime else file.stat().st_mtime_ns > MTIME
    assert run.stat().st_mtime_ns == MTIME and not leftovers(workspace)


@pytest.mark.parametrize("exists", [True, False])
@pytest.mark.parametrize("options", [{}, {"durable": False}])
def test_it_is_synced_unless_it_can_be_made_again(open_folder, run, disk, exists, options):
    if exists:
        write(run / "state.json", "old")
    update(open_folder, **options)
    assert ("fsync staging/*" in disk.steps) == ("fsync one" in disk.steps) == (not options)
    assert (run / "state.json").stat().st_mtime_ns > MTIME
    assert (run / "state.json").read_bytes() == b"new"


def test_no_stamp_is_given_for_a_file_that_someone_has_written_to_already(open_folder, file, disk):
    disk.before("utime one$", lambda: set_times(write(file, "NEW"), MTIME + 1))
    assert update(open_folder) is None


def test_a_version_saved_since_the_read_is_not_even_displaced(open_folder, file, disk, workspace):
    disk.before(r"write staging/\*", lambda: write(file, "OLD"))
    with pytest.raises(Busy):
        update(open_folder)
    assert file.read_bytes() == b"OLD" and not leftovers(workspace)
    assert not any(step.startswith(("exchange staging/* one", "link one")) for step in disk.steps)


def test_a_file_open_for_writing_waits(open_folder, file):
    with open(file, "ab"), pytest.raises(Busy):
        update(open_folder)
    assert file.read_bytes() == b"old"


@pytest.mark.parametrize("lease", [True, False])
@pytest.mark.parametrize("save", [write, save_by_rename])
def test_a_version_saved_at_the_instant_of_the_exchange_is_put_back(
    start, file, disk, workspace, save, lease
):
    open_folder = start(lease=lease)
    disk.before(EXCHANGE, lambda: save(file, b"theirs"))
    with pytest.raises(Busy):
        update(open_folder)
    assert file.read_bytes() == b"theirs" and not leftovers(workspace) and not rescued(workspace)


def test_a_file_opened_at_the_instant_of_the_exchange_is_put_back(open_folder, file, disk):
    writers = []
    disk.before(EXCHANGE, lambda: writers.append(os.open(file, os.O_WRONLY | os.O_APPEND)))
    with pytest.raises(Busy):
        update(open_folder)
    with open(writers[0], "ab") as writer:
        writer.write(b" and theirs")
    assert file.read_bytes() == b"old and theirs"


def test_a_second_save_between_the_two_exchanges_is_rescued(open_folder, file, disk, workspace):
    disk.before(EXCHANGE, lambda: write(file, "first"))
    disk.before(EXCHANGE, lambda: write(file, "second"), nth=2)
    with pytest.raises(Busy):
        update(open_folder)
    assert file.read_bytes() == b"first" and rescued(workspace) == [b"second"]


def test_a_displaced_save_is_rescued_after_a_crash(open_folder, file, disk, crashed, workspace):
    disk.before(EXCHANGE, lambda: write(file, "theirs"))
    open_folder = crashed(EXCHANGE, update, open_folder, nth=2)
    assert rescued(workspace) == [b"theirs"]
    assert open_folder.sidecar.rescue_findings()[0].path.endswith("-state.json")


@pytest.mark.parametrize("step", [r"write staging/\*", EXCHANGE])
def test_a_file_deleted_meanwhile_stays_deleted(open_folder, file, disk, workspace, step):
    disk.before(step, file.unlink)
    with pytest.raises(Busy):
        update(open_folder)
    assert not file.exists() and not leftovers(workspace)


def test_a_failed_exchange_is_reported(open_folder, file, disk, workspace):
    disk.fail(EXCHANGE)
    with pytest.raises(OSError, match="Input/output"):
        update(open_folder)
    assert file.read_bytes() == b"old" and not leftovers(workspace)


@pytest.mark.parametrize("flags", [True, False], ids=["exchange", "plain renames"])
def test_wherever_it_is_stopped_the_file_is_one_whole_version(
    at_every_step, start, run, disk, workspace, flags
):
    disk.has_rename_flags = flags

    def build():
        write(run / "state.json", "old")
        return start()

    for _ in at_every_step(build, update):
        assert (run / "state.json").read_bytes() in (b"old", b"new")
        assert not leftovers(workspace) and not rescued(workspace)


def test_a_new_file_can_be_given_its_mode_where_the_disk_has_modes(open_folder, run, disk):
    create(open_folder, "private", b"new", mode=0o400)
    disk.fail("fchmod", errno.EPERM)
    create(open_folder, "on FAT", b"new", mode=0o400)
    assert [(run / name).stat().st_mode & 0o600 for name in ("private", "on FAT")] == [0o400, 0o600]


def test_a_disk_that_only_claims_to_exchange_is_not_asked_to_even_to_undo(
    open_folder, run, disk, workspace
):
    open_folder.sidecar._swap = "link"
    file = write(run / "sub/state.json", "old")
    disk.before("link one/sub/state.json", lambda: write(file, "theirs"))
    with pytest.raises(Busy):
        replace(open_folder, "sub/state.json", open_folder.folder.read("sub/state.json"), b"new")
    assert file.read_bytes() == b"theirs" and not leftovers(workspace)
    assert "link one/sub/state.json staging/*" in disk.steps and "exchange" not in str(disk.steps)


@pytest.fixture
def on_fat(open_folder):
    open_folder.sidecar._swap = "rename"
    return open_folder


def test_on_fat_a_change_that_the_coarse_stamp_misses_is_seen(on_fat, file):
    with pytest.raises(Busy):
        replace(
            on_fat, "state.json", on_fat.folder.read("state.json")._replace(data=b"OLD"), b"new"
        )
    assert file.read_bytes() == b"old"


@pytest.mark.parametrize("content", [b"theirs", None])
def test_on_fat_so_is_a_save_or_deletion_after_the_file_was_opened(on_fat, file, disk, content):
    disk.before(
        "pread one/state.json",
        lambda: save_by_rename(file, content) if content else file.unlink(),
        nth=2,
    )
    with pytest.raises(Busy):
        update(on_fat)
    assert (file.read_bytes() if file.exists() else None) == content


@pytest.mark.parametrize("closes", [True, False])
def test_on_fat_a_writer_that_came_at_the_last_moment_gets_a_second_to_finish(
    on_fat, file, disk, clock, workspace, closes
):
    def finish():
        if clock.slept > 0.9 and os.fstat(writers[0].fileno()).st_size == 3:
            append(f"/proc/self/fd/{writers[0].fileno()}", " and theirs")
            if closes:
                writers[0].close()

    writers, clock.on_sleep = [], finish
    disk.before(r"rename staging/\* one/", lambda: writers.append(open(file, "ab")))  # noqa: SIM115
    update(on_fat)
    writers[0].close()
    assert (
        rescued(workspace) == [b"old and theirs"]
        and (clock.slept < 1) == closes
        and clock.slept < 1.1
    )


@pytest.mark.parametrize("exists", [True, False])
def test_it_can_be_given_an_mtime(open_folder, file, exists):
    if not exists:
        file.unlink()
    update(open_folder, mtime_ns=MTIME - 1)
    assert file.stat().st_mtime_ns == MTIME - 1
