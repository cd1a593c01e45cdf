"""`show`, `log` and `doctor` as a person reads them, hints for mistyped names, and completion."""

import gzip
import time

import pytest
from support import DAY, age, make_run, write

from runclerk.schemas.text import nearest
from runclerk.storage.state import activity


def test_show_works_in_a_subfolder_and_has_the_end_of_the_newest_log(clerk, workspace):
    run = make_run(workspace / "a", "active", **{"old.log": "stale\n", "a/b/c/d/e/f/g/file": ""})
    age(run, DAY)
    write(run / "out/new.log", "".join(f"\x1b[32mline {number}\x1b[0m\n" for number in range(100)))
    shown = clerk.run("show", ".", cwd=run / "a/b/c/d/e/f/g").stdout
    assert shown.startswith("a\n") and "active (active)" not in shown
    assert "The end of out/new.log\n  line 90\n" in shown and "stale" not in shown
    write(run / "newest.log.gz", gzip.compress(b"first\nlast\n"))
    details = clerk.json("show", run)
    assert (details["log_file"], details["log"]) == ("newest.log", ["first", "last"])


def test_log_hides_routine_lines_and_filters_by_project_and_job(clerk, tmp_path):
    for project in ("shop", "blog"):
        make_run(tmp_path / project / "runs" / f"in-{project}", "done")
        clerk.sync(tmp_path / project / "runs")

    def shown(*arguments):
        return clerk.run("log", *arguments).stdout

    assert "moved in-shop" in shown() and "indexed" not in shown() and "add --all" in shown()
    assert "indexed" in shown("--all") and "in-shop: appeared" in shown("--all")
    assert "indexed" in shown("--job", "manifest") and "moved" not in shown("--job", "manifest")
    for project in ("shop", tmp_path / "shop"):
        assert "in-shop" in shown("--project", project) and "in-blog" not in shown(
            "--project", project
        )
    assert {"manifest", "relocate"} <= {entry["job"] for entry in clerk.json("log")} - {"state"}
    assert all("transition" not in entry for entry in clerk.json("log"))


def test_routine_lines_do_not_push_moves_out_of_the_log(clerk, monkeypatch):
    monkeypatch.setattr(activity, "FILE_LIMIT", 10_000)
    for number in range(20):
        routine = activity.Action(time.time(), "manifest", "/w", "a", "/w/a", "re-indexed", "why")
        activity.record(
            clerk.places, [routine._replace(job="relocate", detail=str(number)), *[routine] * 50]
        )
    entries = list(activity.read(clerk.places))
    assert [entry["detail"] for entry in entries if entry["job"] == "relocate"] == list(
        map(str, range(20))
    )
    assert len(entries) < 300


def test_doctor_says_each_cause_once(clerk, workspace):
    for number in range(23):
        write(workspace / f"run-{number}/run.json", "{")
    shown = clerk.run("doctor", workspace, code=1).stdout
    assert shown.count("it does not parse") == shown.count("Correct it") == 1
    assert shown.count("/run.json") == 23


@pytest.mark.parametrize(
    ("typed", "hint"),
    [
        ("task-lgin", "task-login"),
        ("LOGIN", "task-login"),
        ("exprt", "export"),
        ("zebra", ""),
        ("task-xyzzy", ""),
    ],
)
def test_only_a_name_that_is_much_alike_is_suggested(typed, hint):
    assert nearest(typed, ["task-login", "export", "task-cart"]) == hint


def test_completion_offers_run_ids_and_nothing_that_a_shell_would_expand(clerk, workspace):
    for name in ("login", "completed/logout", "export", "log$(date)"):
        make_run(workspace / name)
    clerk.configure([workspace])
    asked = {
        "_RUNCLERK_COMPLETE": "complete_bash",
        "COMP_WORDS": "runclerk show lo",
        "COMP_CWORD": "2",
    }
    assert clerk.run(env={**clerk.environment, **asked}).stdout.split() == ["login", "logout"]
    write(clerk.home / "config.toml", "[broken")
    assert clerk.run(env={**clerk.environment, **asked}).stdout.split() == []


def test_runs_says_once_that_relocation_is_off(clerk, workspace):
    clerk.configure(relocate=False)
    for name in "abc":
        make_run(workspace / name, "done")
    shown = clerk.run("runs", workspace).stdout
    assert shown.lower().count("relocation is off") == 1 and "3 finished runs" in shown
    assert [run["stays"] for run in clerk.json("runs", workspace)] == ["relocation is off here"] * 3
