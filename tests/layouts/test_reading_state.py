"""State as a person would read it: status words, the plan in use, a Harness retry, and names in
either Unicode form.
"""

import os

from support import DAY, age, make_run, wait_for, write
from support.layouts import assert_still, harness_run, load, moment, names, plan, put, statuses

from runclerk.layouts.statuses import FAILED, FINISHED, is_failure


def test_the_words_for_failure_agree():
    assert set(filter(is_failure, FINISHED)) == FAILED


def test_runs_that_ended_badly_have_ended_in_any_spelling(clerk, workspace):
    ended = [
        "aborted",
        "KILLED",
        "Stopped.",
        "timed_out",
        "Timed Out",
        "timed-out",
        "TimedOut",
        "time out",
        "failure",
    ]
    for number, word in enumerate([*ended, "stopping", "InProgress"]):
        make_run(workspace / f"{number:02}", word)
    shown = list(statuses(clerk, workspace).values())
    assert [finished for _, finished in shown[:-2]] == [True] * len(ended)
    assert shown[-2:] == [("unknown", False), ("in_progress", False)]


def test_without_a_pointer_the_newest_plan_stays_until_another_is_newer(clerk, tmp_path):
    planning = tmp_path / ".planning"
    clerk.configure(relocate=True, relocate_after="1s", rescan_every="off")
    for name, days in (("a", 4), ("newest", 2), ("z", 3)):
        age(put(planning / name, {"task_plan.md": plan("complete")}), days * DAY)
    write(planning / "no-plan/notes.md")
    assert "newest plan" in clerk.sync(planning)["waiting"][0]["reason"]
    assert names(planning / "completed") == ["a", "z"]
    assert_still(clerk, planning)
    clerk.start(planning)
    write(planning / "next/task_plan.md", plan("pending"))
    wait_for(lambda: names(planning / "completed") == ["a", "newest", "z"])


def test_a_harness_retry_under_the_same_id_is_not_given_the_earlier_result(clerk, tmp_path):
    mission = put(tmp_path / ".harness/missions/m", {"mission.yaml": "name: Water the plants\n"})
    run = harness_run(mission, "r", 0, "passed")
    clerk.sync(tmp_path)
    assert "| Water the plants |" in (tmp_path / ".harness/index.md").read_text()

    def generated_file():
        return [load(mission / "latest.json"), *load(mission / "runs/index.json")["runs"]]

    # The tool announces the retry in these two files first, and only then replaces the session.
    row = {"run_id": "r", "started_at": moment(5), "status": "running"}
    write(mission / "latest.json", {"schema_version": "uh.latest-run.v0", **row})
    write(mission / "runs/index.json", {"schema_version": "uh.runs-index.v0", "runs": [row]})
    announced = generated_file()
    clerk.sync(tmp_path)
    assert generated_file() == announced
    harness_run(mission, "r", 5)
    os.utime(run / "runtime-result.yaml")
    clerk.sync(tmp_path)
    assert generated_file() == announced and statuses(clerk, tmp_path) == {"r": ("running", False)}

    harness_run(mission, "r", 5, "failed")
    clerk.sync(tmp_path)
    assert [(row["status"], row["finished_at"]) for row in generated_file()] == [
        ("failed", moment(6))
    ] * 2
    harness_run(mission, "r", 9, "passed")  # A retry that left the generated files as they were.
    clerk.sync(tmp_path)
    assert [(row["status"], row["started_at"]) for row in generated_file()] == [
        ("passed", moment(9))
    ] * 2
    assert "status: passed" in (mission / "runtime-result.yaml").read_text()


def test_a_run_is_found_by_its_name_in_either_unicode_form(clerk, workspace):
    composed, decomposed = "caf\u00e9", "cafe\u0301"
    make_run(workspace / f"a-{decomposed}")
    make_run(workspace / f"b-{composed}")
    clerk.configure([workspace])
    assert clerk.json("show", f"b-{decomposed}", code=0)["status"] == "running"
    clerk.configure()
    clerk.run("run", "finish", workspace / f"a-{composed}")
    assert len(names(workspace / "completed")) == 1
