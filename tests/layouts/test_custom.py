"""Layouts that the settings describe."""

import re
import sys

from support import DAY, QUICK, REPOSITORY, age, event, manifest_matches, wait_for, write
from support.layouts import (
    OUTPUT,
    appending,
    assert_still,
    found,
    kill_and_restart,
    load,
    names,
    put,
)

JOBS = {
    "workspace": ".agent",
    "runs": "jobs/job-*",
    "state_file": "job.yaml",
    "state_field": "result.state",
    "finished_values": ["shipped"],
    "completed_folder": "jobs/done",
    "output_patterns": ["*.trace", "raw/*"],
}


def job(folder, state, **files):
    return put(folder, {"job.yaml": f"title: A job\nresult:\n  state: {state}\n", **files})


def test_the_settings_say_where_runs_are_when_they_end_and_what_is_output(clerk, tmp_path):
    clerk.configure(layouts={"jobs": JOBS})
    jobs = tmp_path.resolve() / ".agent/jobs"
    job(
        jobs / "job-1",
        "Shipped",
        **dict.fromkeys(("a.trace", "raw/b.txt", "raw/notes.md", "c.log"), OUTPUT),
    )
    job(jobs / "job-2", "done")
    job(jobs / "job-3", "[a, list]")
    job(jobs / "template", "shipped")
    age(jobs / "job-1", 15 * DAY)
    report = clerk.sync(tmp_path)
    assert [entry["layout"] for entry in report["workspaces"]] == ["jobs"]
    assert found(report["findings"], jobs) == [("bad-state", "job-3/job.yaml")]
    assert "field result.state" in report["findings"][0]["message"]
    assert names(jobs) == ["done", "job-2", "job-3", "template"] and names(jobs / "template") == [
        "job.yaml"
    ]
    assert sorted(path.name for path in (jobs / "done/job-1").rglob("*.gz")) == [
        "a.trace.gz",
        "b.txt.gz",
    ]
    assert "by hand" in clerk.run("run", "finish", jobs / "job-2", code=1).stderr
    assert_still(clerk, jobs.parent)


def test_a_single_run_folder_is_waited_for_and_stays_in_place(clerk, tmp_path):
    shape = {
        "workspace": ".ralph",
        "runs": ".",
        "state_file": "state.toml",
        "finished_values": ["over"],
    }
    clerk.configure(layouts={"loop": shape})
    write(tmp_path / "src/main.py")
    assert [item["code"] for item in clerk.sync(tmp_path, "--layout", "loop")["findings"]] == [
        "no-workspace"
    ]
    assert names(tmp_path) == ["src"]

    run = put(
        tmp_path / ".ralph",
        {"state.toml": 'status = "over"\n', "progress.md": f"# Loop\n{event()}"},
    )
    clerk.sync(tmp_path)
    assert [(entry["id"], entry["finished"]) for entry in clerk.json("runs", run)] == [
        (".ralph", True)
    ]
    assert names(run) == [".runclerk", ".state", "index.json", "progress.md", "state.toml"]
    assert (run / ".state/events.log").read_text() == event()
    assert_still(clerk, tmp_path)


def test_runs_in_groups_keep_their_group_and_the_type_of_their_field(clerk, workspace):
    shape = {
        "runs": "*/runs/*",
        "state_file": "s.json",
        "state_field": "done",
        "finished_values": [True],
    }
    clerk.configure(
        [{"path": str(workspace), "layout": "grid"}], {"grid": shape | {"completed_folder": "old"}}
    )
    for group in ("a", "b"):
        write(workspace / group / "runs/1/s.json", {"done": False})
    clerk.run("run", "finish", "a/runs/1")
    assert load(workspace / "a/old/1/s.json") == {"done": True} and names(workspace / "b") == [
        "runs"
    ]
    clerk.run("run", "reopen", "a/old/1")
    assert (workspace / "a/runs/1/s.json").read_text() == '{"done": false}'
    assert clerk.codes() == []


def test_life_cycle_by_a_marker_with_a_writer_and_a_kill(clerk, tmp_path):
    shape = {"workspace": "work", "marker_file": "FINISHED", "completed_folder": "old"}
    clerk.configure(layouts={"marked": shape}, **QUICK)
    write(tmp_path / "pyproject.toml")
    run, done = put(tmp_path / "work/a", {"progress.md": "# A\n"}), tmp_path / "work/old/a"
    shelved = put(tmp_path / "work/old/b", {"notes.txt": "put here by a person"})
    clerk.start(tmp_path)
    with appending(run / "progress.md", event) as writer:
        wait_for((run / ".state/events.log").exists)
        kill_and_restart(clerk, tmp_path)
        writer.write_more()
    write(run / "FINISHED")
    wait_for(
        lambda: (
            (done / ".state/events.log").read_text() == "".join(writer.lines)
            and manifest_matches(done)
        )
    )
    (done / "FINISHED").unlink()
    wait_for(lambda: manifest_matches(run))
    assert shelved.exists()
    clerk.run("run", "reopen", shelved)
    assert names(tmp_path / "work/old") == []


def test_finishing_a_run_that_has_only_tasks_names_the_fix(clerk, tmp_path):
    clerk.configure(layouts={"tickets": {"workspace": ".tickets", "tasks_file": "ticket.md"}})
    put(tmp_path / ".tickets/dig", {"ticket.md": "- [ ] dig\n"})
    assert "marker_file" in clerk.run("run", "finish", tmp_path / ".tickets/dig", code=1).stderr


def manual_example(language):
    page = REPOSITORY / "docs" / ("python.md" if language == "python" else "writing-a-layout.md")
    return re.findall(f"```{language}\n(.*?)```", page.read_text(), re.DOTALL)[-1]


def test_the_manuals_examples_work(clerk, tmp_path):
    write(clerk.home / "config.toml", manual_example("toml"))
    job(tmp_path / ".agent/jobs/job-1", "shipped")
    put(tmp_path / ".batches", {"a/exit-code": "0", "b/notes.txt": ""})
    clerk.run("sync", tmp_path, "--now", command=[sys.executable, "-c", manual_example("python")])
    assert names(tmp_path / ".agent/jobs/done") == ["job-1"]
    assert names(tmp_path / ".batches/completed") == ["a"] and manifest_matches(
        tmp_path / ".batches/b"
    )
