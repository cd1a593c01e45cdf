"""First versions that come in together lie in a bulk file, and are as safe there as in the
database.
"""

import errno
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from support.history_store import digest, held, keep, noise, on_disk, run_at, store, trim

from runclerk.history.store import bulk_files, compaction, schema, texts, trimming, versions
from runclerk.history.store.database import Database
from runclerk.history.store.versions import NewVersion, Update, Version
from runclerk.schemas.errors import Problem
from runclerk.storage.folder import MIB
from runclerk.storage.state.app_paths import AppPaths

__all__ = ["store"]

TEXTS = [b"", *(noise(seed) for seed in range(10))]


def first_versions(name, files):
    added = [
        Version(f"{at:02}.md", 1, 0, len(data), digest(data), 0o644, "")
        for at, data in enumerate(files)
    ]
    return Update(
        run_at(name),
        [NewVersion(version, data, None) for version, data in zip(added, files, strict=True)],
    )


def keep_all(store, name="one", files=TEXTS):
    with store.writing(bulk=True) as database:
        versions.save(database, [first_versions(name, files)])
        return versions.runs_like(database, run_at(name), [])[0].id


def bulk_in(store):
    return list(Path(store.folder).glob("*.bulk"))


def test_each_text_is_stored_once_for_its_owner_only_and_reads_back(store):
    one, two = keep_all(store), keep_all(store, "two")
    keep(store, TEXTS[-1] + b"more", 1, file="10.md")
    compaction.checkpoint(store)
    assert (held(store, one), held(store, two)) == ([*TEXTS, TEXTS[-1] + b"more"], TEXTS)
    (path,) = bulk_in(store)
    assert (path.stat().st_size, path.stat().st_mode & 0o777) == (sum(map(len, TEXTS)), 0o600)
    assert on_disk(store).count(TEXTS[-1][:99]) == 1


def test_a_text_that_is_too_large_for_one_is_packed_into_the_database(store):
    files = [b"a" * MIB, b"b" * (MIB + 1)]
    assert held(store, keep_all(store, files=files)) == files
    assert [path.stat().st_size for path in bulk_in(store)] == [MIB]


def test_known_texts_are_recognised_in_each_lot_of_digests(store, monkeypatch):
    monkeypatch.setattr(texts, "_MOST_NAMED", 3)
    monkeypatch.setattr(texts, "_WORTH_A_BULK_FILE", 1)
    assert held(store, keep_all(store)) == held(store, keep_all(store, "two")) == TEXTS
    assert len(bulk_in(store)) == 1


def test_a_limit_that_nothing_can_meet_empties_the_store_and_ends(store):
    run = keep_all(store)
    trim(store, 9, -10 * MIB)
    assert held(store, run) == [] and not bulk_in(store)


def test_the_rest_of_one_that_has_gone_can_still_be_forgotten(store):
    run = keep_all(store)
    os.unlink(*bulk_in(store))
    assert trimming.forget(store, run, "01.md") == 1
    assert held(store, run) == [b"", *[None] * (len(TEXTS) - 2)]


def test_its_name_is_on_the_disk_too(store, monkeypatch):
    flushed = []
    monkeypatch.setattr(
        bulk_files, "flush", lambda descriptor: flushed.append(os.fstat(descriptor).st_ino)
    )
    keep_all(store)
    assert flushed == [os.stat(path).st_ino for path in (*bulk_in(store), store.folder)]


@pytest.mark.parametrize(
    "drop",
    [
        lambda store, run: trimming.forget(store, run, "01.md"),
        lambda store, run: trim(store, 200),
    ],
    ids=["forget", "expire"],
)
def test_a_dropped_text_leaves_no_byte_and_the_rest_stay(store, drop):
    run = keep_all(store)
    keep(store, b"new", 1, file="01.md")
    drop(store, run)
    assert [data for data in held(store, run) if data != b"new"] == [b"", *TEXTS[2:]]
    assert TEXTS[1][:99] not in on_disk(store) and not bulk_in(store)


@pytest.mark.parametrize("address", [None, "/w"])
def test_they_count_against_the_limit(store, address):
    run = keep_all(store)
    trim(store, 9, 400_000, address)
    assert 4 <= len(held(store, run)) <= 7 and set(held(store, run)) <= set(TEXTS)
    assert len(on_disk(store)) < 820_000


def test_one_whose_writer_was_stopped_is_deleted(store):
    run = keep_all(store)
    with (
        pytest.raises(KeyError),
        store.writing() as database,
        bulk_files.writing(database, [b"never committed"]),
    ):
        raise KeyError
    trim(store, 0)
    assert len(bulk_in(store)) == 1 and held(store, run) == TEXTS


def test_it_is_on_the_disk_before_its_rows_and_gone_if_the_disk_is_full(store, monkeypatch):
    def without_room(descriptor):
        assert os.fstat(descriptor).st_size == sum(map(len, TEXTS))
        raise OSError(errno.ENOSPC, "No space")

    monkeypatch.setattr(bulk_files, "flush", without_room)
    with pytest.raises(Problem, match="the disk is full"):
        keep_all(store)
    assert not bulk_in(store) and held(store, 1) == []


@pytest.mark.parametrize(
    "harm", [os.unlink, lambda path: os.truncate(path, 100_000)], ids=["gone", "short"]
)
def test_a_damaged_one_is_found_and_gives_out_no_wrong_text(store, harm):
    run = keep_all(store)
    with store.reading() as database:
        assert bulk_files.first_damaged(database) is None
    harm(*bulk_in(store))
    found = held(store, run)
    assert None in found and all(
        data in (None, text) for data, text in zip(found, TEXTS, strict=True)
    )
    with pytest.raises(Problem, match=r"\.bulk is missing or has the wrong size"):
        store.check(renew=False)


def test_it_stays_while_a_reader_may_need_it_and_forget_says_so(store, monkeypatch):
    monkeypatch.setattr(trimming, "_READER_TIMEOUT", 0.01)
    run = keep_all(store)
    keep(store, b"new", 1, file="01.md")
    with store.connected() as database:
        database.execute("PRAGMA busy_timeout = 1")
    with closing(sqlite3.connect(store.path)) as reader:
        reader.execute("BEGIN").execute("SELECT * FROM texts").fetchone()
        trim(store, 200)
        assert bulk_in(store)
        with pytest.raises(Problem, match="another program is reading") as refusal:
            trimming.forget(store, run, None)
        assert refusal.value.finding[:2] == ("history-failed", store.folder)
    trim(store, 0)
    assert not bulk_in(store) and len(held(store, run)) == len(TEXTS)


def test_a_version_1_store_is_upgraded_with_all_that_it_has():
    with closing(Database(AppPaths.find())) as opened:
        os.makedirs(opened.folder)
        with closing(sqlite3.connect(opened.path)) as old, old:
            old.executescript(schema.UPGRADES[0])
            old.execute(
                "INSERT INTO texts VALUES (?, NULL, 0, 0, 0, 0, ?)", (digest(b"old"), b"old")
            )
        assert held(opened, keep_all(opened)) == TEXTS
        with opened.reading() as database:
            assert texts.read(database, digest(b"old")) == b"old"
