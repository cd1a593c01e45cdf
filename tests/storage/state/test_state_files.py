"""Settings, state and the activity log."""

import marshal
import os
from contextlib import closing
from itertools import islice
from pathlib import Path

import pytest
from support import append, write

from runclerk.engine.hooks import hook_queue
from runclerk.schemas.hook import Hook
from runclerk.schemas.transition import Transition
from runclerk.storage.state import activity, project_folders
from runclerk.storage.state.app_paths import AppPaths, write_own_file
from runclerk.storage.state.cache import Cache
from runclerk.storage.state.run_states import LONG_GONE, KnownRun, RunStates
from runclerk.storage.system import locks


@pytest.fixture
def places(clock):
    return AppPaths.find()


def test_where_they_are(tmp_path, monkeypatch):
    home = Path.home()
    monkeypatch.setenv("RUNCLERK_HOME", "~/clerk")
    assert AppPaths.find() == (
        f"{home}/clerk/config.toml",
        f"{home}/clerk/state",
        f"{home}/clerk/cache",
    )
    monkeypatch.delenv("RUNCLERK_HOME")
    folders = ".config/runclerk/config.toml", ".local/state/runclerk", ".cache/runclerk"
    assert AppPaths.find() == tuple(f"{home}/{folder}" for folder in folders)


def test_state_is_private_and_versioned_and_empty_when_damaged(places):
    assert places.read_state("a") == {}
    for value in (1, 2):
        places.write_state("a", {"value": value})
    assert (
        places.read_state("a") == {"value": 2, "version": 1}
        and os.stat(places.state).st_mode & 0o777 == 0o700
    )
    for damaged in ("{", "[]"):
        write(Path(places.state, "a.json"), damaged)
        assert places.read_state("a") == {}
    for _ in range(2):
        places.remove_state("a")
    assert os.listdir(places.state) == []


def test_settings_reach_the_disk_before_they_replace_the_old_ones(workspace, disk):
    real = write(workspace / "dotfiles/config", "old")
    real.chmod(0o600)
    (workspace / "link").symlink_to(real)
    synced = []
    disk.before("fsync dotfiles/", lambda: synced.append(os.fstat(disk.descriptor).st_size))
    write_own_file(str(workspace / "link"), b"newer")
    assert (real.read_bytes(), real.stat().st_mode & 0o777, synced) == (b"newer", 0o600, [5])
    disk.assert_order("fsync dotfiles/.*", "replace .* dotfiles/config", "fsync dotfiles")


@pytest.mark.parametrize("step", ["fsync new/", "replace"])
def test_a_failed_write_leaves_the_old_settings_and_nothing_else(workspace, disk, step):
    write_own_file(str(workspace / "new/config"), b"old")
    disk.fail(step)
    with pytest.raises(OSError, match="Input/output"):
        write_own_file(str(workspace / "new/config"), b"new")
    assert [path.read_bytes() for path in (workspace / "new").iterdir()] == [b"old"]


def test_two_writers_do_not_share_a_temporary_file(workspace, disk):
    path = str(workspace / "config")
    disk.before("replace", lambda: write_own_file(path, b"the second writer's"))
    write_own_file(path, b"first")
    assert (workspace / "config").read_bytes() == b"first"


def record(places, *numbers, job="manifest"):
    activity.record(
        places,
        [activity.Action(number, job, "/w", None, "path", "detail", "why") for number in numbers],
    )


def times(entries):
    return [entry["time"] for entry in entries]


def test_the_log_is_read_oldest_first_past_damaged_lines(places):
    record(places)
    assert not os.path.exists(places.state) and not list(activity.read(places))
    record(places, 1, 2)
    append(Path(places.state, "activity.jsonl"), '{"cut sho\n[]\n{"time": 0}\n')
    record(places, 3)
    assert os.listdir(places.state) == ["activity.jsonl"]
    assert [(entry["version"], entry["time"]) for entry in activity.read(places)] == [
        (2, 1),
        (2, 2),
        (2, 3),
    ]


def test_a_log_that_cannot_be_written_stops_nothing(places):
    write(Path(places.state), "a file in the way")
    record(places, 1)
    assert Path(places.state).read_text() == "a file in the way"


def test_a_follower_joins_a_line_that_is_written_in_two_parts(places, clock):
    record(places, 1)
    log = Path(places.state, "activity.jsonl")
    line = log.read_bytes()
    parts = iter([line[:20], line[20:]])
    clock.on_sleep = lambda: append(log, next(parts))
    assert times(islice(activity.read(places, follow=True), 2)) == [1, 1]


def test_a_follower_misses_nothing_across_rotations(places, clock, monkeypatch):
    monkeypatch.setattr(activity, "FILE_LIMIT", 380)
    numbers = iter(range(10))
    clock.on_sleep = lambda: record(places, next(numbers))
    assert times(islice(activity.read(places, follow=True), 8)) == list(range(8))
    assert (
        times(activity.read(places))[-4:] == [4, 5, 6, 7] and len(list(activity.read(places))) < 8
    )


def test_of_two_writers_that_find_the_log_full_only_one_rotates_it(places, monkeypatch):
    def after_the_other_writer(descriptor):
        monkeypatch.setattr(locks, "take", take)
        record(places, 4)
        record(places, 5)
        return take(descriptor)

    take = locks.take
    monkeypatch.setattr(activity, "FILE_LIMIT", 380)
    monkeypatch.setattr(locks, "take", after_the_other_writer)
    record(places, 1, 2, 3)
    assert times(activity.read(places)) == [1, 2, 3, 4, 5]


def test_run_states_are_kept_by_workspace_and_start_afresh_when_damaged(places):
    run = KnownRun("1.2", "finished")
    with closing(RunStates(places)) as states:
        states.save("/w", {"a": run, "caf\udce9": run})
        states.save("/v", {"a": run})
        states.save("/w", {"a": None})
        states.close()
        assert (states.present("/w"), states.present("/v")) == ({"caf\udce9": run}, {"a": run})
        states.close()
        write(Path(places.state, "runs.sqlite3"), "not a database" * 100)
        assert states.present("/w") == {}
        states.save("/w", {"a": run})
        assert states.present("/w") == {"a": run}


def test_a_run_that_has_gone_is_found_by_place_or_identity_for_a_month(places):
    gone = KnownRun("1.2", "finished", 5.0)
    with closing(RunStates(places)) as states:
        states.save("/w", {"a": gone})
        assert states.knows("/w") and not states.knows("/v") and not states.present("/w")
        assert states.gone("/w", ["a"], "3.4") == states.gone("/w", ["b"], "1.2") == {"a": gone}
        assert not states.gone("/w", ["b"], "3.4") and not states.gone("/v", ["a"], "1.2")
        states.save("/v", {"b": gone._replace(gone_at=6.0 + LONG_GONE)})
        assert not states.knows("/w")


def test_roots_that_held_projects_are_remembered(places):
    for path, holds in (("/a", True), ("/b", True), ("/c", False), ("/a", False)):
        project_folders.note(places, path, holds_projects=holds)
    assert project_folders.known(places) == {"/b"}


def test_what_is_not_routine_outlasts_the_rotations(places, monkeypatch):
    monkeypatch.setattr(activity, "FILE_LIMIT", 380)
    for number in range(20):
        record(places, number, job="relocate" if number < 4 else "events")
    append(
        Path(places.state, "activity.jsonl"),
        '{"version": 1, "time": 20, "transition": "finished"}\n',
    )
    assert times(activity.read(places)) == [0, 1, 2, 3, 15, 16, 17, 18, 19]
    assert times(activity.read(places, transitions=True))[-2:] == [19, 20]


def test_each_queued_hook_call_is_taken_once_when_it_is_due(places):
    calls = [
        hook_queue.Call((command,), 5, {"id": str(number), "event": "failed"})
        for number, command in enumerate("aaaaabc")
    ]
    assert not hook_queue.exists(places)
    write(Path(places.state, "hooks-v1.sqlite3"), "not a database" * 100)
    with hook_queue.transaction(places) as queue:
        for number, call in enumerate(calls):
            queue.add(call, due=10 * (number == 3), held_for=str(number))
        queue.withdraw("0")
        events = {"a": "failed", "b": "failed", "c": "blocked"}
        queue.keep_only(
            [Hook(run=(name,), on=(event,), timeout=5) for name, event in events.items()]
        )
    with pytest.raises(OSError, match="no such table"), hook_queue.transaction(places) as queue:
        queue.take(("a",), 99, 99)
        queue._database.execute("SELECT * FROM absent")
    with hook_queue.transaction(places) as queue:
        assert [queue.take(("a",), now, 2) for now in (0, 0, 10)] == [
            calls[1:3],
            calls[4:5],
            calls[3:4],
        ]
        assert queue.commands() == [("b",)] and hook_queue.exists(places)


def test_hook_events_are_kept_for_a_day_and_failures_by_a_key(places):
    events = [hook_queue.Event("run", "finished", "/w", "like", time) for time in (1, 2, 86402)]
    with hook_queue.transaction(places) as queue:
        for event in events:
            queue.note(event)
        assert (queue.events("run", "finished"), queue.events("run", "finished", 2)) == (
            events[1:],
            events[2:],
        )
    assert hook_queue.failures(places) == {}
    hook_queue.save_failures(places, {hook_queue.hook_key((word,)): word for word in "ab"})
    assert hook_queue.failures(places)[hook_queue.hook_key(("a",))] == "a"


def test_a_runs_titles_are_erased_under_each_of_its_names_and_no_others(places):
    def seen(workspace, key, previous=None):
        path = f"{workspace}/{key}"
        return Transition(1, "moved", workspace, key, path, "done", "a secret", previous)

    ours = [seen("/w", "a"), seen("/w", "b", "a"), seen("/w", "c", "b")]
    others = [seen("/w", "x"), seen("/w", "y", "x"), seen("/v", "c", "x")]
    activity.record(places, [others[0], ours[0]])
    log = Path(places.state, "activity.jsonl")
    log.rename(f"{log}.1")
    activity.record(places, [*ours[1:], *others[1:]])
    size = log.stat().st_size
    assert activity.erase_titles(places, "/w", "c") == {"/w/a", "/w/b", "/w/c"}
    blank = [each._replace(title="") for each in ours]
    assert list(activity.read(places, transitions=True)) == [
        {"version": 2, **each._asdict()} for each in (others[0], *blank, *others[1:])
    ]
    assert log.stat().st_size == size


def test_a_runs_title_is_erased_from_its_queued_calls(places):
    calls = [hook_queue.Call(("a",), 1, {"path": path, "title": f"of {path}"}) for path in "xy"]
    with hook_queue.transaction(places) as queue:
        for call in calls:
            queue.add(call)
    with hook_queue.transaction(places) as queue:
        queue.erase_titles({"x"})
    assert not any(b"of x" in path.read_bytes() for path in Path(places.state).iterdir())
    with hook_queue.transaction(places) as queue:
        facts = [call.facts for call in queue.take(("a",), 0, 9)]
    assert facts == [{"path": "x", "title": ""}, calls[1].facts]


def test_the_cache_can_erase_what_it_no_longer_holds(places):
    with closing(Cache(places.cache)) as cache:
        cache.put("/w", "run", "a", marshal.dumps("a secret" * 999))
        cache.put("/w", "run", "b", marshal.dumps("stays"))
        cache.flush()
        cache.put("/w", "run", "a", None)
        cache.erase_leftovers()
        assert not any(b"secret" in path.read_bytes() for path in Path(places.cache).iterdir())
        assert cache.all("/w", "run") == {"b": "stays"}
