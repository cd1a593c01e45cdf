"""The history's store gives back each version byte for byte, and drops only what it is told to."""

import errno
import os
import sqlite3
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, suppress
from pathlib import Path

import pytest
from support import write
from support.history_store import digest, held, keep, noise, on_disk, run_at, store, trim

from runclerk.history.store import database as databases
from runclerk.history.store import texts, trimming, versions
from runclerk.history.store.database import Database
from runclerk.history.store.versions import NewVersion, StoredWorkspace, Update, Version
from runclerk.schemas.errors import Problem
from runclerk.storage.state.app_paths import AppPaths
from runclerk.storage.system import locks

__all__ = ["store"]

TEXT = b"".join(b"line %d\n" % number for number in range(200))


@pytest.mark.parametrize("compared_whole", [10**6, 100])
def test_every_kind_of_edit_reads_back_even_after_those_before_it_have_gone(
    store, monkeypatch, compared_whole
):
    monkeypatch.setattr(texts, "_COMPARED_WHOLE", compared_whole)
    monkeypatch.setattr(texts, "MIB", compared_whole)
    edits = [
        TEXT,
        TEXT + b"x",
        TEXT + b"xx",
        b"y" + TEXT + b"xx",
        TEXT.replace(b"e 90", b"E"),
        TEXT[:-9],
        TEXT,
        b"",
    ]
    edits += [noise(1, 2000), noise(1, 2000) + TEXT, b"aaaa" * 300, b"aaaa" * 301, b"aaaa" * 299]
    for now, data in enumerate(edits):
        run = keep(store, data, now)
    for dropped in range(len(edits)):
        assert held(store, run) == edits[dropped:]
        trim(store, 101.5 + dropped)
    assert held(store, run) == edits[-1:]


def test_an_append_costs_only_what_was_appended(store):
    keep(store, noise(1))
    keep(store, noise(1) + b"more", 1)
    with store.reading() as database:
        assert database.execute("SELECT min(length(data)) FROM texts").fetchone() == (4,)
    assert texts.common_ends(b"abXcde", b"abYYcde") == (2, 3) and texts.common_ends(
        b"aa", b"aaa"
    ) == (2, 0)
    assert [texts.is_extended(digest(b"ab"), 2, data) for data in (b"ab", b"abc", b"a", b"ba")] == [
        1,
        1,
        0,
        0,
    ]


@pytest.mark.parametrize("damage", ["data = x'00'", "packed = 1", "data = 7"])
def test_a_damaged_text_is_never_given_out(store, damage):
    run = keep(store, TEXT)
    keep(store, TEXT + b"more", 1)
    with store.writing() as database:
        database.execute(f"UPDATE texts SET {damage} WHERE base IS NULL")
    assert held(store, run) == [None, None]
    trim(store, 200)
    assert held(store, run) == [None]


def test_each_workspace_has_its_own_term_and_what_is_on_disk_never_expires(store):
    runs = [
        keep(store, b"first", run=run, address=address)
        for run, address in (("a", "/w"), ("b", "/w"), ("a", "/v"))
    ]
    keep(store, b"second", 0, run="a", address="/v")
    with store.writing() as database:
        versions.end_files(database, versions.present_files(database, "/w", "a"), 10)
    for now, counts in ((110, [1, 1, 2]), (111, [0, 1, 2]), (1002, [0, 1, 1])):
        trim(store, now)
        assert [len(held(store, run)) for run in runs] == counts
    with store.writing() as database:
        versions.end_workspace(database, "/w", 2000)
    trim(store, 2099)
    assert held(store, runs[1]) == [b"first"]
    trim(store, 2101)
    with store.reading() as database:
        assert [run.id for run in versions.all_runs(database)] == runs[2:]
        assert [each.address for each in versions.workspaces(database)] == ["/v"]
        assert database.execute("SELECT count(*) FROM runs").fetchone() == (1,)


@pytest.mark.parametrize("address", [None, "/w"])
def test_over_the_limit_the_oldest_go_first_and_last_versions_last(store, address):
    only = keep(store, noise(0), run="only")
    for now in range(1, 7):
        busy = keep(store, noise(now), now)
    for limit, versions_left, overflowed in (
        (480_000, 7, None),
        (330_000, 4, None),
        (110_000, 1, 9),
    ):
        trim(store, 9, limit, address)
        assert held(store, only) + held(store, busy) == (
            [noise(0)] * (versions_left > 1)
            + [noise(now) for now in range(1, 7)][-max(1, versions_left - 1) :]
        )
        with store.reading() as database:
            assert versions.workspaces(database, "/w")[0][6:8] == (overflowed, overflowed and limit)
    assert len(on_disk(store)) < 520_000


def test_one_workspaces_limit_costs_another_nothing(store):
    other = keep(store, noise(0), address="/v")
    keep(store, noise(1), 1, address="/v")
    ours = keep(store, noise(2), 2)
    trim(store, 9, 62_000, "/w")
    assert held(store, ours) == [noise(2)]
    trim(store, 9, 1000, "/w")
    assert (held(store, ours), held(store, other)) == ([], [noise(0), noise(1)])


def test_forgetting_leaves_no_byte_of_that_and_all_of_the_rest(store):
    run = keep(store, b"a pasted secret")
    keep(store, b"shared", 1, file="other.md")
    other = keep(store, b"shared", run="two")
    assert trimming.forget(store, run, "plan.md") == 1 and held(store, run) == [b"shared"]
    assert b"secret" not in on_disk(store)
    assert trimming.forget(store, run, None) == 1 and held(store, other) == [b"shared"]


def test_a_deleted_run_keeps_its_versions_when_a_new_one_takes_its_place(store):
    old = keep(store, b"the deleted run's")
    new = NewVersion(Version("plan.md", 1, 1, 3, digest(b"new"), 0o644, ""), b"new", None)
    with store.writing() as database:
        versions.save(database, [Update(run_at("one")._replace(identity="another"), [new])])
        first, second = versions.all_runs(database)
        assert (first.relative, second) == (
            "one",
            run_at("one")._replace(id=old, relative=f"one.deleted-{old}", identity="/wone"),
        )
        assert len(versions.runs_like(database, run_at("done/one"), ["one"])) == 2
        assert versions.runs_with(database, digest(b"new")) == [first]
    assert (held(store, old), held(store, first.id)) == ([b"the deleted run's"], [b"new"])


def test_versions_are_found_by_number_and_revised_in_place(store):
    run = keep(store, b"first", file="caf\udce9")
    keep(store, b"second", 1, file="caf\udce9")
    keep(store, b"other", 2)
    with store.writing() as database:
        first, last, other = versions.all_versions(database, run)
        assert (first.ended, last.ended) == (1, None)
        revised = last._replace(
            mode=0o600, stamp="new", author="git", ended=5, overwrote=1, overwrote_at=4
        )
        versions.save(database, [Update(run_at("one")._replace(id=run), revised=[revised])])
        assert [
            versions.version_of(database, run, "caf\udce9", number) for number in (1, 2, 3)
        ] == [
            first,
            revised,
            None,
        ]
        assert versions.last_versions(database, run, []) == {"caf\udce9": revised}
        assert versions.last_versions(database, run, ["a", "plan.md"]) == {
            "caf\udce9": revised,
            "plan.md": other,
        }


def test_a_workspaces_term_is_changed_only_on_purpose(store):
    shorter = StoredWorkspace("/w", "/w", "/", "plain", 1, None)
    with store.writing() as database:
        versions.save_workspace(database, shorter, if_absent=True)
        assert versions.workspaces(database, "/w")[0].keep == 100
        versions.save_workspace(database, shorter)
        assert versions.workspaces(database, "/w") == [shorter]


def test_a_write_is_all_or_nothing_and_for_its_owner_only(store):
    run = keep(store, b"words")
    with pytest.raises(KeyError), store.writing(bulk=True) as database:
        database.execute("DELETE FROM versions")
        raise KeyError
    store.check(renew=True)
    assert held(store, run) == [b"words"] and not store.damage_finding()
    assert [os.stat(path).st_mode & 0o777 for path in (store.folder, store.path)] == [0o700, 0o600]


def failure(name):
    error = sqlite3.OperationalError("it failed")
    error.sqlite_errorname = name
    return error


@pytest.mark.parametrize(
    ("error", "code"),
    [
        (failure("SQLITE_FULL"), "history-full"),
        (failure("SQLITE_IOERR_SHMSIZE"), "history-full"),
        (OSError(errno.ENOSPC, "No space"), "history-full"),
        (failure("SQLITE_BUSY"), "history-failed"),
        (OSError(errno.EIO, "Input/output error"), "history-failed"),
    ],
)
def test_no_failure_but_damage_costs_the_history(store, clock, error, code):
    run = keep(store, b"words")
    with pytest.raises(Problem) as raised, store.writing():
        raise error
    assert raised.value.finding[:2] == (code, store.folder)
    clock.advance()
    assert held(store, run) == [b"words"]


def test_a_newer_releases_history_is_left_alone(store):
    with store.connected() as database:
        assert database.execute("PRAGMA user_version").fetchone() == (3,)
        database.execute("PRAGMA user_version = 99")
    store.close()
    for _ in range(2):
        with pytest.raises(Problem, match="a newer runclerk") as raised, store.writing():
            pass
        assert raised.value.finding[:2] == ("history-failed", store.folder)
    assert not store.damage_finding()


@pytest.mark.parametrize("offset", [0, 3 * databases.PAGE])
def test_a_damaged_one_is_set_aside_whole_and_only_when_asked(store, offset):
    keep(store, b"words")
    store.close()
    sound = Path(store.path).read_bytes()
    write(Path(store.path), sound[:offset] + b"\x7f" * 99 + sound[offset + 99 :])
    write(Path(store.set_aside, "an earlier one"))
    for renew, place in ((False, store.folder), (True, store.set_aside)):
        with pytest.raises(Problem) as raised:
            store.check(renew=renew)
        assert raised.value.finding[:2] == ("history-damaged", place)
        assert b"words" in Path(place, "history.sqlite3").read_bytes()
    assert held(store, 1) == []


@pytest.mark.parametrize("how", ["connected", "reading"])
def test_a_reader_sets_nothing_aside(store, how):
    with pytest.raises(Problem, match="damaged"), getattr(store, how)():
        raise failure("SQLITE_CORRUPT")
    assert not store.damage_finding()


def test_of_two_that_find_it_damaged_the_second_leaves_the_new_one_and_writes_to_it(store):
    with closing(Database(AppPaths.find())) as second, closing(Database(AppPaths.find())) as third:
        keep(third, b"old")
        with pytest.raises(Problem), second.connected(renew=True):
            with pytest.raises(Problem), store.writing():
                raise failure("SQLITE_CORRUPT")
            run = keep(store, b"new")
            raise failure("SQLITE_CORRUPT")
        keep(third, b"newer", 1)
    assert held(store, run) == [b"new", b"newer"]


def test_an_append_outlives_the_version_that_it_was_appended_to(store):
    keep(store, TEXT)
    run = keep(store, TEXT + b"more", 1)
    trim(store, 200)
    assert held(store, run) == [TEXT + b"more"]


def test_no_more_is_dropped_than_a_workspaces_limit_needs(store):
    keep(store, noise(0), address="/v")
    for now in range(20):
        run = keep(store, b"%02d" % now, now)
    trim(store, 99, 5000, "/w")
    assert held(store, run) == [b"%02d" % now for now in range(6, 20)]


def test_no_last_version_goes_before_the_room_that_the_others_left_is_measured(store):
    for now in range(9):
        run = keep(store, noise(now, 9000), now)
    trim(store, 99, 4 * databases.PAGE)
    assert held(store, run)[-1] == noise(8, 9000) and len(held(store, run)) < 5


@pytest.mark.parametrize(
    "other", [lambda store: keep(store, b"words"), Database.close], ids=["write", "close"]
)
def test_threads_take_turns_with_the_one_connection(store, other):
    with ThreadPoolExecutor() as pool:
        with store.reading() as database:
            assert database.in_transaction and database.execute(
                "PRAGMA secure_delete"
            ).fetchone() == (1,)
            waiting = pool.submit(other, store)
            assert not wait([waiting], 0.05).done
        waiting.result()


@pytest.mark.parametrize("damaged", [False, True])
def test_what_another_process_did_while_this_one_waited_for_the_lock_stands(
    store, monkeypatch, damaged
):
    def after_the_other_process(folder):
        monkeypatch.setattr(locks, "exclusive", exclusive)
        with closing(Database(AppPaths.find())) as other:
            with suppress(Problem), other.writing():
                if damaged:
                    raise failure("SQLITE_CORRUPT")
            keep(other, b"the other's")
        return exclusive(folder)

    exclusive = locks.exclusive
    if not damaged:
        store.close()
        os.unlink(store.path)
    monkeypatch.setattr(locks, "exclusive", after_the_other_process)
    with suppress(Problem), store.writing():
        if damaged:
            raise failure("SQLITE_CORRUPT")
    assert held(store, 1) == [b"the other's"]
