"""What leaves the store, in which order, and in steps of what size."""

import os
import sqlite3
from contextlib import closing
from itertools import pairwise
from random import Random

import pytest
from support import write
from support.history_store import digest, held, keep, noise, run_at, store, trim

from runclerk.history.store import compaction, eviction, schema, texts, trimming, versions
from runclerk.history.store.database import Database
from runclerk.history.store.versions import NewVersion, StoredWorkspace, Update, Version
from runclerk.storage.folder import stamp_of
from runclerk.storage.state.app_paths import AppPaths

__all__ = ["store"]
DAY = 86400


@pytest.fixture
def top(store, workspace):
    """The address of a workspace that is really there, and keeps its versions for ever."""
    address = str(workspace)
    with store.writing() as database:
        entry = StoredWorkspace(address, address, "/", "plain", 1e9, "token")
        versions.save_workspace(database, entry)
    return address


def revise(store, run, file="plan.md", **changes):
    with store.writing() as database:
        (stored,) = (each for each in versions.all_runs(database) if each.id == run)
        last = versions.last_versions(database, run)[file]
        versions.save(database, [Update(stored, revised=[last._replace(**changes)])])


def keep_on_disk(store, workspace, name, data, now=0):
    path = write(workspace / name / "plan.md", data)
    run = keep(store, data, now, run=name, address=str(workspace))
    revise(store, run, stamp=versions.stamp_text(stamp_of(path.stat())))
    return run


def overflow(store, address):
    with store.reading() as database:
        return versions.workspaces(database, address)[0].overflowed_max


def test_what_cannot_be_had_again_goes_last(store, workspace, top):
    named = keep(store, noise(1), run="named", address=top)
    keep_on_disk(store, workspace, "named", b"stub")
    revise(store, named, overwrote=1, overwrote_at=0)
    deleted = keep(store, noise(2), run="deleted", address=top)
    revise(store, deleted, ended=0)
    copy = keep_on_disk(store, workspace, "copy", noise(3, 70_000), 5)
    earlier = keep(store, noise(4), 5, run="earlier", address=top)
    keep_on_disk(store, workspace, "earlier", b"later", 6)
    left = {copy: noise(3, 70_000), earlier: noise(4), deleted: noise(2), named: noise(1)}
    for limit in (220_000, 125_000, 61_000, 30_000):
        assert all(data in held(store, run) for run, data in left.items())
        trim(store, 9, limit, top)
        run = next(iter(left))
        assert left.pop(run) not in held(store, run)
        assert overflow(store, top) == limit


def test_a_copy_whose_file_has_changed_unseen_is_the_only_one(store, workspace, top):
    names = ("overwritten", "deleted", "fresh", "there", "there and fresh")
    runs = [keep_on_disk(store, workspace, name, noise(name)) for name in names]
    for run in runs[2], runs[4]:
        revise(store, run, stamp="")
    write(workspace / "overwritten/plan.md", noise("another"))
    os.utime(workspace / "overwritten/plan.md", (1, 1))
    write(workspace / "fresh/plan.md", "stub")
    (workspace / "deleted/plan.md").unlink()
    trim(store, 9, 185_000, top)
    assert [len(held(store, run)) for run in runs] == [1, 1, 1, 0, 0]


def test_of_the_copies_the_large_and_long_unchanged_go_first(store, workspace, top):
    sizes = {"small": (3000, 0), "old": (60_000, 0), "new": (61_000, 9 * DAY)}
    runs = [
        keep_on_disk(store, workspace, name, noise(name, size), now)
        for name, (size, now) in sizes.items()
    ]
    trim(store, 9 * DAY, 100_000, top)
    assert [len(held(store, run)) for run in runs] == [1, 0, 1]


def test_a_dropped_copy_leaves_its_stamp_and_its_number(store, workspace, top):
    run = keep_on_disk(store, workspace, "a", noise(1))
    trim(store, 9, 30_000, top)
    with store.writing() as database:
        assert versions.last_versions(database, run)["plan.md"].stamp
        assert versions.version_of(database, run, "plan.md", 1) is None
        assert not eviction.have_copies_room(database, top, 62_000, top)
        assert eviction.have_copies_room(database, top, 70_000, top)
        assert not eviction.have_copies_room(database, "/w", 70_000, "/w")
        trimming.read_copies_again(database, top)
        assert not versions.last_versions(database, run)["plan.md"].stamp
    keep_on_disk(store, workspace, "a", b"next")
    with store.reading() as database:
        assert database.execute("SELECT number FROM versions").fetchall() == [(2,)]


def test_the_noisy_file_of_the_noisy_run_pays(store, top):
    for now in range(3):
        quiet = keep(store, noise(f"quiet {now}", 9000), now, run="quiet", address=top)
        noisy = keep(store, noise(f"plan {now}", 9000), now, run="noisy", address=top)
    for now in range(10, 30):
        keep(store, noise(now), now, run="noisy", address=top, file="page.md")
    trim(store, 99, 500_000)
    assert len(held(store, quiet)) == 3
    assert held(store, noisy)[:3] == [noise(f"plan {now}", 9000) for now in range(3)]
    assert (
        held(store, noisy)[3:]
        == [noise(now) for now in range(10, 30)][-len(held(store, noisy)) + 3 :]
    )
    assert len(held(store, noisy)) < 11 and overflow(store, top) is None


def test_of_deleted_runs_the_largest_goes_first(store, top):
    small = keep(store, noise(1, 9000), run="small", address=top)
    large = keep(store, noise(2), run="large", address=top)
    for run, when in ((small, 0), (large, 5)):
        revise(store, run, ended=when)
    trim(store, 9, 62_000, top)
    assert (held(store, small), held(store, large)) == ([noise(1, 9000)], [])


def test_neither_a_findings_version_nor_a_root_that_is_away_expires(store):
    runs = [keep(store, b"first", run="a", address=address) for address in ("/w", "/v")]
    for data in (b"stub", b"stub, edited"):
        for address in ("/w", "/v"):
            keep(store, data, run="a", address=address)
    revise(store, runs[0], overwrote=1, overwrote_at=0)
    trim(store, 5000, spared=["/v"])
    assert held(store, runs[0]) == [b"first", b"stub, edited"]
    assert len(held(store, runs[1])) == 3


def beat(store, address, name, times, size=0, first=1001):
    """Store a version at each of these times, in one transaction."""
    added = []
    before = None
    for number, now in enumerate(times, first):
        data = b"%s %d" % (name.encode(), now) + b" " * size
        version = Version("run.json", number, now, len(data), digest(data), 0o644, "")
        added.append(NewVersion(version, data, before and before._replace(ended=now)))
        before = version
    with store.writing() as database:
        stored = run_at(name, address)
        for new in added:
            versions.save(database, [Update(stored, [new])])
            (stored,) = versions.runs_like(database, stored._replace(id=None), [])[:1]
    return stored.id


def times_of(store, run):
    with store.reading() as database:
        return [version.time for version in versions.all_versions(database, run)]


def test_a_heartbeat_is_thinned_as_it_ages(store, top):
    times = range(0, 1810, 20)
    heartbeat = beat(store, top, "heartbeat", times)
    spared = [
        beat(store, top, "few", times[:5], first=995),
        beat(store, top, "large", times[:5], size=20_000),
    ]
    revise(store, heartbeat, "run.json", overwrote=1001, overwrote_at=0)
    trim(store, 3600)
    assert times_of(store, heartbeat) == list(times)
    trim(store, 2 * 3600)
    assert times_of(store, heartbeat) == [0, *range(40, 1800, 60), 1800]
    trim(store, 2 * DAY)
    assert held(store, heartbeat) == [b"heartbeat %d" % now for now in (0, 880, 1780, 1800)]
    assert [len(held(store, run)) for run in spared] == [5, 5]


def test_trimming_goes_in_lots_and_gives_the_room_back(store, monkeypatch):
    monkeypatch.setattr(eviction, "LOT_ROWS", 4)
    for now in range(13):
        run = keep(store, noise(now), now)
    steps = trimming.trim(store, 500, {})
    for left in (9, 5, 1):
        next(steps)
        assert len(held(store, run)) == left
    list(steps)
    assert os.path.getsize(store.path) < 500_000 and not os.path.getsize(f"{store.path}-wal")
    assert trim(store, 500, 10**6) == 0


def usage_is_true(store):
    query = f"SELECT run, total({schema.cost('versions')}) FROM versions GROUP BY run"
    with store.reading() as database:
        counted = database.execute("SELECT run, total(bytes) FROM usage GROUP BY run").fetchall()
        unused = database.execute("SELECT sha FROM texts EXCEPT SELECT sha FROM versions")
        return counted == database.execute(query).fetchall() and not unused.fetchall()


@pytest.mark.parametrize("seed", range(3))
def test_the_shares_stay_true_whatever_happens(store, workspace, top, seed):
    chance = Random(seed)
    for now in range(40):
        data = noise(chance.randrange(4), 9000) + b"more" * chance.randrange(4)
        run = keep_on_disk(store, workspace, chance.choice("abc"), data, now)
        if chance.random() < 0.2:
            revise(store, run, ended=now)
        if chance.random() < 0.2:
            trim(store, now, chance.choice([9000, 30_000, 60_000]), top)
        assert usage_is_true(store) and None not in held(store, run)


@pytest.mark.parametrize("version", [1, 2])
def test_an_older_store_opens_whole(version):
    with closing(Database(AppPaths.find())) as opened:
        os.makedirs(opened.folder)
        with closing(sqlite3.connect(opened.path)) as old, old:
            old.executescript(schema.UPGRADES[0])
            old.execute(
                "INSERT INTO workspaces VALUES (x'2f', x'2f', x'2f', 'plain', 9, 't', 1, 2)"
            )
            old.execute("INSERT INTO runs VALUES (1, x'2f', x'61', x'61', x'31', x'', x'')")
            for number, data in enumerate((b"old", b"new"), 1):
                row = digest(data), data
                old.execute("INSERT INTO texts VALUES (?, NULL, 0, 0, 0, 0, ?)", row)
                old.execute(
                    "INSERT INTO versions VALUES (1, ?, x'66', ?, 0, 3, ?, 0, '', '', ?, NULL, 0)",
                    (number - 1, number, digest(data), 1 if number == 1 else None),
                )
            for script in schema.UPGRADES[1:version]:
                old.executescript(script)
        assert held(opened, 1) == [b"old", b"new"] and usage_is_true(opened)
        with opened.reading() as database:
            assert versions.workspaces(database) == [("/", "/", "/", "plain", 9, "t", 1, 2, 0, 0)]


def test_an_empty_store_counts_as_empty(store):
    with store.reading() as database:
        assert eviction.used(database) == 0


def test_it_can_be_read_on_a_full_disk(store, monkeypatch):
    def without_room():
        error = sqlite3.OperationalError("disk I/O error")
        error.sqlite_errorname = "SQLITE_IOERR_SHMSIZE"
        raise error

    run = keep(store, b"words")
    monkeypatch.setattr(store, "_connect", without_room)
    with store.reading() as database:
        assert texts.read(database, digest(b"words")) == b"words"
        assert not os.path.exists(f"{store.path}-shm")
    assert held(store, run) == [b"words"]


def test_what_is_stored_beside_a_runs_versions_goes_with_them(store):
    run = keep(store, b"words")
    keep(store, b"words, and more", 1)
    keep(store, b"other", file="other.md")
    with store.writing() as database:
        versions.save(database, [Update(run_at("one")._replace(id=run), other_files=["a", "b/c"])])
        assert versions.other_files(database, run) == ["a", "b/c"]
        assert versions.all_runs(database) == versions.runs_with_files(database, "/w")
        assert versions.runs_that_lost_files(database, 0) == []
        versions.end_workspace(database, "/w", 5)
        assert [each.id for each in versions.runs_that_lost_files(database, 4)] == [run]
        assert versions.runs_that_lost_files(database, 6) == []
        assert versions.runs_with_files(database, "/w") == []
    assert trimming.forget(store, run, "plan.md") == 2
    with store.reading() as database:
        assert [each.title for each in versions.all_runs(database)] == [""]
    trimming.forget(store, run, None)
    with store.reading() as database:
        assert (
            versions.other_files(database, run)
            == database.execute("SELECT * FROM runs").fetchall()
            == []
        )


def test_accepting_one_overwrite_leaves_the_others(store):
    for file in ("plan.md", "spec.md"):
        run = keep(store, b"stub", file=file)
        revise(store, run, file, overwrote=7, overwrote_at=1)
    with store.writing() as database:
        versions.accept_overwrite(database, run, "plan.md")
        assert list(versions.last_versions(database, run, [])) == ["spec.md"]


def test_a_findings_version_goes_only_if_such_versions_alone_exceed_the_limit(store):
    sizes = {("a", "/w"): 40_000, ("b", "/w"): 50_000, ("c", "/v"): 200_000}
    runs = []
    for (name, address), size in sizes.items():
        runs.append(keep(store, noise(name, size), run=name, address=address))
        keep(store, b"stub", run=name, address=address)
        revise(store, runs[-1], overwrote=1, overwrote_at=0)
    for limit, left in ((90_700, [1, 1, 2]), (60_000, [1, 0, 2])):
        trim(store, 9, limit, "/w")
        assert [len(held(store, run)) for run in runs] == left


def test_a_workspace_within_its_limit_loses_nothing(store):
    for now in range(2):
        keep(store, noise(f"other {now}"), now, address="/v")
        run = keep(store, noise(now), now)
    trim(store, 9, 125_000, "/w")
    trim(store, 5000, spared=["/v", "/w"])
    assert held(store, run) == [noise(0), noise(1)]


def test_forgetting_waits_for_a_checkpoint_that_another_has_begun(store, monkeypatch):
    run = keep(store, b"words")
    answers = [False, True, False, True]
    monkeypatch.setattr(compaction, "checkpoint", lambda store: answers.pop(0))
    assert trimming.forget(store, run, None) == 1 and not answers


def test_a_workspace_of_a_few_files_has_one_of_them_for_an_address():
    entry = StoredWorkspace("/w", "/w", "/", "plain", 1, None)
    assert not entry.is_few_files and entry._replace(address="/w/plan.md").is_few_files


def test_only_an_append_counts_as_stored_as_one(store):
    series = [noise(1), noise(1) + b"more", noise(1)[:-1] + b"edit"]
    for now, data in enumerate(series):
        keep(store, data, now)
    with store.reading() as database:
        answers = [
            texts.is_stored_as_append(database, digest(new), digest(old), len(old))
            for old, new in pairwise(series)
        ]
    assert answers == [True, False]
