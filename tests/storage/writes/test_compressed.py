"""Compressing and unpacking: one whole copy exists at every instant."""

import gzip
import random
from contextlib import suppress
from functools import partial

import pytest
from support import append, files_in, leftovers, sha, write
from support.disk import carry_on, own_files, rescued, save_by_rename, set_times

from runclerk.schemas.errors import Busy, Cancelled, Problem
from runclerk.storage.folder import MIB, stamp_of
from runclerk.storage.writes import compressed, recovery

TEXT = b"a line of output\n" * 40
PATH = "out/a.log"
MTIME = 1_700_000_000_123_456_789
SET_ASIDE = r"(rename|move) one/out/a.log journal/"


@pytest.fixture
def file(run):
    set_times(write(run / PATH, TEXT), MTIME)
    return run / PATH


@pytest.fixture
def gz(run):
    return run / f"{PATH}.gz"


def pack(open_folder, digest=None, checkpoint=carry_on):
    return compressed.pack(
        open_folder, PATH, stamp_of(open_folder.folder.stat(PATH)), digest, checkpoint
    )


def compress(open_folder):
    compressed.install(open_folder, pack(open_folder))


def restore(open_folder, checkpoint=carry_on):
    compressed.restore(open_folder, PATH, sha(TEXT), checkpoint)


def cancel():
    raise Cancelled


def test_there_and_back_keeps_the_bytes_the_mode_and_the_mtimes(
    open_folder, file, gz, clock, workspace
):
    file.chmod(0o640)
    set_times(file.parent, MTIME)
    packed = pack(open_folder)
    assert list(files_in(file.parent)) == ["a.log"]
    compressed.install(open_folder, packed)
    assert (
        packed.file == (PATH, sha(TEXT), len(TEXT), sha(gz)) and packed.gz_size == gz.stat().st_size
    )
    assert (
        gzip.decompress(gz.read_bytes())
        == TEXT
        == b"".join(compressed.unpacked(open_folder.folder, f"{PATH}.gz"))
    )
    clock.advance()
    assert (
        compressed.release_originals(open_folder) is False
        and compressed.release_originals(open_folder) is False
    )
    assert not file.exists() and not leftovers(workspace)
    restore(open_folder)
    assert (file.read_bytes(), file.stat().st_mode & 0o777, file.stat().st_mtime_ns) == (
        TEXT,
        0o640,
        MTIME,
    )
    assert file.parent.stat().st_mtime_ns == MTIME and not gz.exists() and not leftovers(workspace)


def test_a_file_of_several_chunks(open_folder, file, gz):
    content = random.Random(1).randbytes(999) * (2 * MIB // 999 + 7)
    write(file, content)
    compress(open_folder)
    compressed.restore(open_folder, PATH, sha(content), carry_on)
    assert file.read_bytes() == content


def test_each_copy_is_on_disk_before_the_other_goes(open_folder, file, disk):
    compress(open_folder)
    disk.assert_order(
        r"write staging/\*", r"fsync staging/\*", r"rename staging/\* staging/\*",
        r"rename staging/\* journal/\*.gzip", r"move staging/\* one/out/a.log.gz",
        "fsync one/out", f"{SET_ASIDE}.*",
    )  # fmt: skip
    disk.reset()
    restore(open_folder)
    disk.assert_order(
        r"fsync staging/\*", r"move staging/\* one/out/a.log", "fsync one/out",
        r"\w+ one/out/a.log.gz.*"
    )  # fmt: skip


@pytest.mark.parametrize(
    "wrong", [TEXT.upper(), TEXT[:-1], TEXT + b"more"], ids=["other", "shorter", "longer"]
)
def test_a_gz_that_does_not_read_back_as_the_original_is_never_used(
    open_folder, file, disk, workspace, wrong
):
    disk.before(
        r"fsync staging/\*", lambda: write(own_files(workspace, "staging")[0], gzip.compress(wrong))
    )
    with pytest.raises(Busy):
        pack(open_folder)
    assert not leftovers(workspace)


@pytest.mark.parametrize("digest", [None, sha(TEXT)], ids=["while hashing", "while packing"])
def test_a_file_that_changes_under_it_is_not_packed(open_folder, file, disk, workspace, digest):
    disk.before("read one/out/a.log", lambda: append(file, "late\n"))
    with pytest.raises(Busy):
        pack(open_folder, digest)
    assert not leftovers(workspace)


def test_packing_can_be_cancelled_or_discarded(open_folder, file, workspace):
    with pytest.raises(Cancelled):
        pack(open_folder, sha(TEXT), cancel)
    compressed.discard(open_folder, pack(open_folder))
    assert file.read_bytes() == TEXT and not leftovers(workspace)


@pytest.mark.parametrize(
    "meddle", [lambda file: append(file, "late\n"), lambda file: file.unlink()]
)
def test_a_file_that_changed_after_packing_is_not_replaced(open_folder, file, disk, meddle):
    packed = pack(open_folder)
    meddle(file)
    disk.reset()
    with pytest.raises(Busy):
        compressed.install(open_folder, packed)
    assert not disk.steps


@pytest.mark.parametrize(
    "other",
    [
        b"no gzip",
        gzip.compress(TEXT.upper()),
        gzip.compress(TEXT[:-1]),
        gzip.compress(TEXT)[:-4] + bytes(4),
    ],
)
def test_another_gz_of_that_name_is_never_replaced(open_folder, file, gz, other):
    write(gz, other)
    with pytest.raises(Problem) as raised:
        pack(open_folder)
    assert raised.value.finding[:2] == ("gz-exists", str(file))
    assert (file.read_bytes(), gz.read_bytes()) == (TEXT, other)


def test_nor_one_that_appears_at_the_last_moment(open_folder, file, gz, disk, workspace):
    disk.before(r"move staging/\*", lambda: write(gz, "theirs"))
    with pytest.raises(FileExistsError):
        compress(open_folder)
    assert (file.read_bytes(), gz.read_bytes()) == (TEXT, b"theirs") and not own_files(
        workspace, "journal"
    )


def test_an_equal_gz_is_synced_and_taken_over(open_folder, file, gz, disk):
    theirs = gzip.compress(TEXT, 1)
    write(gz, theirs)
    packed = pack(open_folder)
    assert packed.file == (PATH, sha(TEXT), len(TEXT), sha(theirs)) and packed.gz_size == len(
        theirs
    )
    compressed.discard(open_folder, packed)
    compressed.install(open_folder, packed)
    disk.assert_order("fsync one/out/a.log.gz", f"{SET_ASIDE}.*")
    assert gz.read_bytes() == theirs and not file.exists()


def test_but_not_if_it_changes_after_it_was_compared(open_folder, file, gz, disk):
    write(gz, gzip.compress(TEXT))
    disk.before("open one/out/a.log.gz", lambda: write(gz, "other"), nth=2)
    with pytest.raises(Busy):
        pack(open_folder)


def test_and_it_is_not_deleted_when_the_original_comes_back(open_folder, file, gz):
    write(gz, gzip.compress(TEXT))
    with open(file, "ab"):
        compress(open_folder)
        assert compressed.release_originals(open_folder)
    assert file.read_bytes() == TEXT and gz.exists()


@pytest.mark.parametrize(("lease", "grace"), [(True, 0.1), (False, 0.5)])
def test_the_original_is_kept_for_an_open_that_was_under_way(
    start, file, clock, workspace, lease, grace
):
    open_folder = start(lease=lease)
    clock.advance(
        -1
    )  # A ctime is coarse, and could otherwise be earlier than the time in the entry.
    compress(open_folder)
    (kept,) = own_files(workspace, "journal", "*.kept")
    clock.stop(after=kept)
    for _ in range(2):
        with pytest.raises(Busy):
            compressed.release_originals(open_folder)
        assert not recovery.recover(open_folder) and kept.read_bytes() == TEXT
        clock.advance(grace * 0.9)
    assert not compressed.release_originals(open_folder) and not leftovers(workspace)


def test_a_clock_that_was_set_back_does_not_stall_it(open_folder, file, clock, workspace):
    compress(open_folder)
    clock.advance(-3600)
    assert not compressed.release_originals(open_folder) and not leftovers(workspace)


@pytest.mark.parametrize("lease", [True, False])
def test_an_original_that_a_writer_holds_is_put_back(start, file, gz, clock, workspace, lease):
    open_folder = start(lease=lease)
    set_times(file.parent, MTIME)
    with open(file, "ab") as writer:
        compress(open_folder)
        clock.advance()
        assert compressed.release_originals(open_folder) is True
        writer.write(b"late\n")
    assert file.read_bytes() == TEXT + b"late\n" and file.parent.stat().st_mtime_ns == MTIME
    assert not gz.exists() and not leftovers(workspace)


@pytest.mark.parametrize(
    ("content", "mtime"),
    [(TEXT + b"late\n", MTIME), (TEXT.upper(), MTIME + 1)],
    ids=["size", "time"],
)
def test_an_original_that_was_written_to_is_put_back(
    open_folder, file, gz, disk, clock, content, mtime
):
    disk.before(SET_ASIDE, lambda: set_times(write(file, content), mtime))
    compress(open_folder)
    clock.advance()
    assert compressed.release_originals(open_folder)
    assert file.read_bytes() == content and not gz.exists()


def test_an_original_whose_gz_has_gone_is_put_back(open_folder, file, gz, clock):
    compress(open_folder)
    gz.unlink()
    clock.advance()
    assert compressed.release_originals(open_folder) and file.read_bytes() == TEXT


def test_one_that_is_put_back_is_reported_while_another_still_waits(
    open_folder, file, gz, run, clock, workspace
):
    clock.advance(-1)
    compress(open_folder)
    other = write(run / "b.log", TEXT)
    compressed.install(
        open_folder, compressed.pack(open_folder, "b.log", stamp_of(other.stat()), None, carry_on)
    )
    gz.unlink()
    clock.stop(after=own_files(workspace, "journal", "*.kept")[1])
    assert compressed.release_originals(open_folder) and file.exists() and not other.exists()


def test_it_is_rescued_if_its_name_is_in_use_again(open_folder, file, workspace):
    with open(file, "ab") as writer:
        compress(open_folder)
        writer.write(b"late\n")
    write(file, "a new log\n")
    compressed.release_originals(open_folder)
    assert file.read_bytes() == b"a new log\n" and rescued(workspace) == [TEXT + b"late\n"]


def test_it_is_rescued_if_its_folder_has_gone(open_folder, file, gz, workspace):
    compress(open_folder)
    gz.unlink()
    gz.parent.rmdir()
    compressed.release_originals(open_folder)
    assert rescued(workspace) == [TEXT] and not gz.parent.exists()


def test_undoing_keeps_the_gz_if_it_is_the_only_copy(open_folder, file, gz, crashed):
    open_folder = crashed(SET_ASIDE, compress, open_folder)
    file.unlink()
    compressed.release_originals(open_folder)
    assert gzip.decompress(gz.read_bytes()) == TEXT


def test_undoing_keeps_a_gz_that_someone_else_wrote(open_folder, file, gz, crashed):
    open_folder = crashed(SET_ASIDE, compress, open_folder)
    write(gz, "theirs")
    compressed.release_originals(open_folder)
    assert (file.read_bytes(), gz.read_bytes()) == (TEXT, b"theirs")


def test_a_crash_while_letting_go_does_not_cost_the_gz_when_the_name_is_used_again(
    open_folder, file, gz, crashed, clock
):
    compress(open_folder)
    clock.advance()
    open_folder = crashed(r"unlink journal/\*.gzip", compressed.release_originals, open_folder)
    write(file, "a new log\n")
    recovery.recover(open_folder)
    compressed.release_originals(open_folder)
    assert gzip.decompress(gz.read_bytes()) == TEXT


@pytest.mark.parametrize("flags", [True, False], ids=["exchange", "plain renames"])
def test_wherever_compressing_is_stopped_one_copy_is_left(
    at_every_step, start, run, gz, disk, clock, workspace, flags
):
    disk.has_rename_flags = flags

    def build():
        write(run / PATH, TEXT)
        return start()

    def work(open_folder):
        compress(open_folder)
        clock.advance()
        compressed.release_originals(open_folder)

    for open_folder in at_every_step(build, work):
        clock.advance()
        recovery.recover(open_folder)
        compressed.release_originals(open_folder)
        ((name, copy),) = files_in(run).items()
        assert (copy.read_bytes() if name == PATH else gzip.decompress(gz.read_bytes())) == TEXT
        assert not leftovers(workspace) and not rescued(workspace)


def test_wherever_unpacking_is_stopped_it_can_be_finished(at_every_step, start, run, gz, workspace):
    def build():
        write(gz, gzip.compress(TEXT))
        return start()

    for open_folder in at_every_step(build, restore):
        recovery.recover(open_folder)
        with suppress(FileNotFoundError):
            restore(open_folder)
        assert (run / PATH).read_bytes() == TEXT and not gz.exists() and not leftovers(workspace)


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(b"other"),
        gzip.compress(TEXT)[:-9],
        b"no gzip",
        gzip.compress(TEXT)[:10] + b"\xff" * 30,
    ],
)
def test_a_gz_that_no_longer_holds_the_original_is_not_unpacked(
    open_folder, run, gz, workspace, content
):
    write(gz, content)
    with pytest.raises(Problem) as raised:
        restore(open_folder)
    assert raised.value.finding[:2] == ("bad-gzip", str(gz))
    assert gz.read_bytes() == content and not (run / PATH).exists() and not leftovers(workspace)


@pytest.mark.parametrize(
    "make", [lambda path: write(path, "a new log\n"), lambda path: path.mkdir()]
)
def test_unpacking_keeps_both_when_the_name_is_in_use(open_folder, run, gz, disk, make):
    write(gz, gzip.compress(TEXT))
    make(run / PATH)
    disk.reset()
    with pytest.raises(Problem) as raised:
        restore(open_folder)
    assert raised.value.finding[:2] == ("gz-exists", str(gz)) and not disk.steps


def test_and_when_it_comes_into_use_at_the_last_moment(open_folder, run, gz, disk):
    write(gz, gzip.compress(TEXT))
    disk.before(r"move staging/\*", lambda: write(run / PATH, "a new log\n"))
    with pytest.raises(FileExistsError):
        restore(open_folder)
    assert (run / PATH).read_bytes() == b"a new log\n" and gz.exists()


def test_a_gz_that_is_replaced_during_unpacking_stays(open_folder, run, gz, disk):
    write(gz, gzip.compress(TEXT))
    disk.before("fsync one/out$", lambda: save_by_rename(gz, b"theirs"))
    with suppress(Busy):
        restore(open_folder)
    assert ((run / PATH).read_bytes(), gz.read_bytes()) == (TEXT, b"theirs")


def test_unpacking_can_be_cancelled(open_folder, run, gz):
    write(gz, gzip.compress(TEXT))
    with pytest.raises(Cancelled):
        restore(open_folder, cancel)
    assert list(files_in(run)) == [f"{PATH}.gz"]


def test_a_file_that_changed_while_it_was_hashed_takes_over_no_gz(open_folder, file, gz, disk):
    write(gz, gzip.compress(TEXT))
    disk.before("read one/out/a.log$", lambda: set_times(file, MTIME + 1))
    with pytest.raises(Busy):
        pack(open_folder)


def test_a_damaged_gz_never_passes_for_a_shorter_file(open_folder, gz):
    write(gz, gzip.compress(TEXT)[:-20])
    with pytest.raises(Problem) as raised:
        list(compressed.unpacked(open_folder.folder, f"{PATH}.gz"))
    assert raised.value.finding[:2] == ("bad-gzip", str(gz))


def test_an_original_that_is_there_already_is_synced_before_its_gz_goes(
    open_folder, file, gz, disk
):
    write(gz, gzip.compress(TEXT))
    restore(open_folder)
    disk.assert_order("fsync one/out/a.log", "rename one/out/a.log.gz .*")


def test_one_that_is_put_back_is_on_disk_before_its_entry_goes(open_folder, file, gz, disk):
    compress(open_folder)
    gz.unlink()
    compressed.release_originals(open_folder)
    disk.assert_order(
        r"move journal/\*.kept one/out/a.log", "fsync one/out", r"unlink journal/\*.gzip"
    )


def test_where_a_rename_sets_no_ctime_the_wait_starts_with_the_entry(open_folder, file, clock):
    clock.advance()
    clock.stop()
    compress(open_folder)
    with pytest.raises(Busy):
        compressed.release_originals(open_folder)


def test_an_entry_of_the_first_release_is_finished(open_folder, file, clock, workspace):
    compress(open_folder)
    (entry,) = open_folder.entries("gzip")
    open_folder.record(
        "gzip",
        {key: entry.facts[key] for key in ("path", "stamp", "gz_sha")},
        sequence=entry.sequence,
    )
    clock.advance()
    assert not compressed.release_originals(open_folder) and not leftovers(workspace)


def test_every_chunk_of_the_work_is_a_checkpoint(open_folder, file, gz, monkeypatch):
    def checkpoints(work):
        calls = []
        work(open_folder, checkpoint=lambda: calls.append(1))
        return len(calls)

    monkeypatch.setattr(compressed, "MIB", len(TEXT) // 4)
    monkeypatch.setattr("runclerk.storage.digests.MIB", 20)
    assert checkpoints(partial(pack, digest="known")) == 5 + 4
    with open(file, "ab"):
        compress(open_folder)
        compressed.release_originals(open_folder)
    write(gz, gzip.compress(TEXT))
    assert checkpoints(pack) == 34 + 4 + 3 and checkpoints(restore) == 34


def test_unpacking_can_keep_the_gz(open_folder, run, gz):
    write(gz, gzip.compress(TEXT))
    compressed.restore(open_folder, PATH, sha(TEXT), carry_on, keep_gz=True)
    assert (run / PATH).read_bytes() == TEXT and gz.exists()
