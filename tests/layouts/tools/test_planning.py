"""planning-with-files: phases, the plan in use, and the folder times that its scripts choose a plan
by.
"""

import pytest
from support import DAY, QUICK, age, event, manifest_matches, snapshot, wait_for, write
from support.layouts import (
    OUTPUT,
    appending,
    assert_still,
    kill_and_restart,
    killed_at_each_step,
    live_codes,
    names,
    plan,
    put,
    statuses,
)

COMPLETE = plan("complete", "complete")


@pytest.fixture
def planning(tmp_path):
    folder = tmp_path.resolve() / "shop/.planning"
    folder.mkdir(parents=True)
    return folder


def test_a_plan_is_finished_when_every_phase_is_complete(clerk, planning):
    plans = {
        "all": (COMPLETE, "complete", True),
        "brackets": ("### Phase 1 [complete]\n### Phase 2 [complete]\n", "complete", True),
        "some": (plan("complete", "pending"), "in_progress", False),
        "fenced-mark": (plan("pending") + "```\n**Status:** complete\n```\n", "in_progress", False),
        "fenced-phase": (COMPLETE + "```\n### Phase 3\n```\n", "complete", True),
        "no-phases": ("# Ideas\n**Status:** complete\n", "unknown", False),
        "marked": (plan("pending"), "done", True),
    }
    for name, (text, _, _) in plans.items():
        write(planning / name / "task_plan.md", text)
    put(planning, {"marked/DONE": "", "sessions/progress.md": event()})
    before = snapshot(planning / "sessions")
    assert clerk.sync(planning.parent)["findings"] == []
    assert statuses(clerk, planning) == {name: facts[1:] for name, facts in plans.items()}
    assert "## Active (3)" in (planning / "index.md").read_text()
    assert snapshot(planning / "sessions") == before and not (planning / "completed").exists()
    assert_still(clerk, planning)


def test_relocation_waits_a_day_and_spares_the_plan_in_use(clerk, planning):
    clerk.configure(relocate=True)
    for name, hours in (("in-use", 25), ("old", 25), ("recent", 23)):
        age(put(planning / name, {"task_plan.md": COMPLETE}), hours * 3600)
    write(planning / ".active_plan", "\ufeffin-use\r\n")
    clerk.run("sync", planning)
    assert names(planning / "completed") == ["old"]
    assert ".active_plan" in clerk.sync(planning)["waiting"][0]["reason"]
    assert names(planning / "completed") == ["old", "recent"]


def test_finish_and_reopen_never_write_the_plan_or_change_the_folders_time(clerk, planning):
    write(planning / ".active_plan", "in-use\n")
    for name, text in (("in-use", COMPLETE), ("open", plan("pending")), ("whole", COMPLETE)):
        write(planning / name / "task_plan.md", text)
    age(planning, DAY / 2)
    before = {name: snapshot(planning / name) for name in ("open", "whole")}
    assert ".active_plan" in clerk.run("run", "finish", planning / "in-use", code=1).stderr
    for name in before:
        clerk.run("run", "finish", planning / name)
    assert names(planning / "completed") == ["open", "whole"]
    for name in before:
        clerk.run("run", "reopen", planning / "completed" / name)
        after = snapshot(planning / name)
        assert (
            after["task_plan.md"] == before[name]["task_plan.md"]
            and after["."][2] == before[name]["."][2]
        )
    assert [name for name, (_, finished) in statuses(clerk, planning).items() if finished] == [
        "in-use"
    ]


def test_life_cycle_with_a_writer_and_a_kill(clerk, planning):
    clerk.configure(**QUICK, relocate=True)
    run = put(
        planning / "dark",
        {"task_plan.md": plan("pending"), "progress.md": "# Log\n", ".attestation": "abc"},
    )
    write(planning / ".active_plan", "dark\n")
    age(planning, DAY)
    before = snapshot(run)
    clerk.start(planning.parent)
    with appending(run / "progress.md", event) as writer:
        wait_for((run / ".state/events.log").exists)
        kill_and_restart(clerk, planning)
        writer.write_more()
    wait_for(lambda: (run / ".state/events.log").read_text() == "".join(writer.lines))
    assert all(
        snapshot(run / name)["."] == before[name] for name in ("task_plan.md", ".attestation")
    )

    write(run / "task_plan.md", COMPLETE)
    wait_for(lambda: clerk.workspace()["finished"] == clerk.workspace()["waiting"] == 1)
    clerk.wait_until_idle()
    assert run.stat().st_mtime_ns == before["."][2]
    write(planning / ".active_plan", "gone\n")  # The tool then takes the newest plan.
    assert "the one in use" in clerk.json("runs")[0]["waiting"]
    write(planning / "another/task_plan.md", plan("pending"))
    write(planning / ".active_plan", "another\n")
    wait_for(lambda: manifest_matches(planning / "completed/dark"))
    assert live_codes(clerk) == []


def test_the_folders_time_survives_a_kill_at_each_step(clerk, planning):
    files = {"task_plan.md": COMPLETE, "progress.md": f"# Log\n{event()}"}
    run = put(
        planning / "dark",
        files | dict.fromkeys(("test.log", "ledger-main.jsonl", ".hook.log"), OUTPUT),
    )
    age(planning, 15 * DAY)
    for copy in killed_at_each_step(clerk, planning, match=r".*/dark\b"):
        assert (copy / "dark").stat().st_mtime_ns == run.stat().st_mtime_ns
        assert [path.name for path in copy.rglob("*.gz")] == ["test.log.gz"]
        assert (copy / "dark/.state/events.log").read_text() == event() and manifest_matches(
            copy / "dark"
        )
