"""What recovery does with the journal's files, apart from finishing rewrites."""

from contextlib import suppress

import pytest
from support import leftovers, write
from support.disk import Crash, rescued, set_times

from runclerk.storage.writes import recovery

MTIME = 1_700_000_000_123_456_789


def test_recovery_deletes_a_kept_file_only_if_no_entry_wants_it(open_folder, workspace):
    open_folder.record("gzip", {}, sequence="1")
    for name in (
        open_folder.journal_name("1", "kept"),
        open_folder.journal_name("2", "kept"),
        "7.3.kept",
        "7.4.kept~",
    ):
        write(workspace / ".runclerk/journal" / name, "text")
    assert recovery.recover(open_folder) is False
    assert open_folder.sequences("kept") == ["1"] and {"7.3.kept", "7.4.kept~"} < set(
        leftovers(workspace)
    )


@pytest.mark.parametrize(("later", "restored"), [(1.5, True), (2.5, False)])
def test_a_folders_mtime_is_put_back_after_a_crash_unless_it_is_someone_elses(
    open_folder, run, disk, start, clock, workspace, later, restored
):
    set_times(run, MTIME)
    clock.stop(after=run)
    disk.crash("unlink journal")
    with suppress(Crash), recovery.folder_mtime_journalled(open_folder):
        set_times(run, run.stat().st_ctime_ns + int(later * 10**9))
    recovery.recover(start())
    assert (run.stat().st_mtime_ns == MTIME) == restored and not leftovers(workspace)


def test_without_a_crash_no_entry_is_left(open_folder, workspace):
    with recovery.folder_mtime_journalled(open_folder):
        assert leftovers(workspace)
    assert not leftovers(workspace)


def test_an_old_file_that_an_exchange_left_under_its_spare_name_is_found(open_folder, workspace):
    write(
        workspace / ".runclerk/journal" / open_folder.journal_name("1", "manifest~"),
        "an agent's rows",
    )
    recovery.recover(open_folder)
    assert leftovers(workspace) == [open_folder.journal_name("1", "manifest")]


@pytest.mark.parametrize("kind", ["swap", "gzip"])
def test_a_kept_file_whose_entry_came_back_blank_is_rescued(open_folder, workspace, kind):
    open_folder.record("gzip", {}, sequence="3")
    files = {f"1.{kind}": "", "1.kept": "words", "2.kept": "\0", "3.kept": "still wanted"}
    for name, content in files.items():
        write(workspace / f".runclerk/journal/{open_folder.inode}.{name}", content)
    recovery.recover(open_folder)
    assert rescued(workspace) == [b"words"] and open_folder.sequences() == ["3", "3"]
