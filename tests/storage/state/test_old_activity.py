"""Version 1 of the activity log reads as version 2 would have been written."""

import json
from pathlib import Path

import pytest

from runclerk.storage.state import activity
from runclerk.storage.state.app_paths import AppPaths

CASES = [
    (
        "relocate",
        "moved a to b to completed/a to b",
        "",
        "moved",
        {"origin": "a to b", "to": "completed/a to b"},
    ),
    (
        "relocate",
        "moved old to migrated/old",
        "",
        "shelved",
        {"origin": "old", "to": "migrated/old"},
    ),
    ("relocate", "merged strays into completed/a", "", "joined", {}),
    ("compress", "compressed out/a.log from 2 kB to 1 kB", "", "compressed", {"file": "out/a.log"}),
    ("compress", "compressed stream.log.2026-01-01", "", None, {}),
    ("roll", "rolled stream.log to stream.log.1", "", "rolled", {"to": "stream.log.1"}),
    ("roll", "renamed stream.log.1 to stream.log.2", "", "rolled", {"to": "stream.log.2"}),
    ("bundle", "wrote archive/a.json", "", "bundled", {"to": "archive/a.json"}),
    ("restore", "wrote archive/a.json", "", None, {}),
    ("repair", "opened round 2", "", "opened-round", {"round": "2"}),
    ("events", "updated its table", "", "updated-table", {}),
    ("eject", "left the workspace", "", "ejected", {}),
    ("repair", "added 2 rules to .git/info/exclude", "", "excluded", {}),
    ("manifest", "indexed a", "it had no manifest", "created", {}),
    ("manifest", "indexed a", "files changed", "updated", {}),
    ("manifest", "removed a's manifest", "the run's files have gone", "removed", {}),
    ("repair", "wrote latest.json", "it was missing", "created", {}),
    ("repair", "wrote latest.json", "it was behind", "updated", {}),
    ("repair", "wrote .gitignore", "only archive/ belongs in git", "created", {}),
]


@pytest.mark.parametrize(("job", "detail", "reason", "kind", "facts"), CASES)
def test_an_old_action_gets_its_kind_and_facts(
    tmp_path, monkeypatch, job, detail, reason, kind, facts
):
    monkeypatch.setenv("RUNCLERK_HOME", str(tmp_path))
    places = AppPaths.find()
    old = {"version": 1, "time": 1, "job": job, "workspace": "/w", "run": "a", "path": "/w/a to b"}
    old |= {"detail": detail, "reason": reason}
    Path(places.in_state("activity.jsonl")).write_text(json.dumps(old) + "\n")
    assert list(activity.read(places)) == [{**old, "kind": kind, "facts": facts}]


def test_the_log_knows_whether_it_has_dropped_lines(tmp_path, monkeypatch):
    monkeypatch.setenv("RUNCLERK_HOME", str(tmp_path))
    monkeypatch.setattr(activity, "FILE_LIMIT", 0)
    places = AppPaths.find()
    answers = []
    for job in ("manifest", "relocate", "manifest"):
        activity.record(places, [activity.Action(0, job, "/w", None, "/w/a", "", "")])
        answers.append(activity.has_dropped_lines(places))
    assert answers == [False, True, True]


def test_a_new_line_keeps_its_kind_whatever_its_words(tmp_path, monkeypatch):
    monkeypatch.setenv("RUNCLERK_HOME", str(tmp_path))
    places = AppPaths.find()
    activity.record(places, [activity.Action(0, "relocate", "/w", "a", "/w/a", "", "", "moved")])
    assert [each["kind"] for each in activity.read(places)] == ["moved"]
