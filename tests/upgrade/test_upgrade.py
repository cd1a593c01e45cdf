"""What each released commit stored is carried on with, and what its commands printed is still
printed.
"""

import gzip
import json
import signal
from pathlib import Path

import pytest
from support import (
    DAY,
    age,
    contents,
    event,
    leftovers,
    make_run,
    manifest_matches,
    releases,
    rows,
    sha,
    wait_for,
    write,
)
from support.layouts import (
    OUTPUT,
    gate,
    harness_run,
    json_lines,
    load,
    names,
    octopus_run,
    plan,
    put,
    ralph_run,
)
from upgrade import interface


@pytest.fixture(scope="module", params=releases.RELEASES)
def release(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    if not releases.unpack(folder, request.param):
        pytest.skip(releases.ABSENT)
    with releases.Commands(folder) as commands:
        yield commands


@pytest.fixture(scope="module")
def today():
    with releases.Commands() as commands:
        yield commands


def succeed(commands, clerk, *arguments):
    code, output = commands.run(clerk.home, *arguments)
    assert code == 0, output
    return output


def test_each_command_keeps_its_exit_code_and_json_keys(today, clerk, tmp_path):
    facts = interface.observe(today, clerk, tmp_path.resolve())
    facts |= {fact.rpartition(": ")[0] for fact in facts}  # What was null may have a value now.
    assert (
        sorted(set(Path(interface.__file__).with_suffix(".txt").read_text().splitlines()) - facts)
        == []
    )


def test_workspaces_settings_and_state_of_the_release_are_carried_on_with(
    release, today, clerk, tmp_path
):
    top, narrative = tmp_path.resolve(), f"# A\n{event(1)}first\n{event(2)}"
    plain, project, custom = top / "runs", top / "project", top / "custom"
    theirs = {
        "schema_version": 1,
        "slug": "a",
        "artifacts": [{"path": "why.md", "produced_by": "Analyst"}],
    }
    live = make_run(
        plain / "a", **{"progress.md": narrative, "why.md": "because", "index.json": theirs}
    )
    age(make_run(plain / "old", "done", **{"test.log": OUTPUT}), 15 * DAY)
    ralph = ralph_run(project / ".workflow/ralph/task-a", progress=f"# Progress\n{gate(1)}")
    harness_run(project / ".harness/missions/m", "r1", 1, "passed")
    put(
        project / ".planning/dark-mode",
        {"task_plan.md": plan("in_progress"), "progress.md": event()},
    )
    octopus_run(project / ".octopus/runs/closed", "archived", **{"why.md": "because"})
    put(custom / "job-1", {"job.yaml": "status: shipped\n"})
    shape = {
        "state_file": "job.yaml",
        "finished_values": ["shipped"],
        "completed_folder": "done",
        "runs": "job-*",
    }
    clerk.configure(layouts={"jobs": shape}, progress_quiet="50ms")
    for root in ([plain], [project], [custom, "--layout", "jobs"]):
        succeed(release, clerk, "add", *root)
    succeed(release, clerk, "sync", "--now")
    clerk.start(command=release.command)
    succeed(release, clerk, "pause", custom)
    clerk.stop()
    assert {"activity.jsonl", "paused.json"} <= {*names(clerk.home / "state")} and names(
        clerk.home / "cache"
    )
    assert names(plain / ".runclerk/runs") and names(project / ".octopus/runs/archive") == [
        "closed.json"
    ]
    old_runs, old_log = (
        json.loads(succeed(release, clerk, command, "--json")) for command in ("runs", "log")
    )
    settings, before = (clerk.home / "config.toml").read_bytes(), contents(top)

    # Nothing that the release left is done again, or undone. An overview may be worded anew.
    succeed(today, clerk, "sync", "--now")
    after = contents(top)
    assert [
        path for path in before if not path.endswith("index.md") and after.get(path) != before[path]
    ] == []
    assert (clerk.home / "config.toml").read_bytes() == settings
    new_runs, new_log = (
        json.loads(succeed(today, clerk, command, "--json")) for command in ("runs", "log")
    )
    assert len(old_runs) == 7 and len(old_log) > 10
    for old, new in zip(old_runs, new_runs, strict=True):
        assert all(
            new[key] == old[key]
            for key in ("id", "path", "status", "finished", "title", "artifacts")
        ), old
    for old, new in zip(old_log, new_log[: len(old_log)], strict=True):
        assert new.items() >= old.items()
    succeed(today, clerk, "verify")
    assert succeed(today, clerk, "cat", plain / "old", "test.log") == OUTPUT
    offered = json.loads(succeed(today, clerk, "prune", project / ".octopus/runs", "--json"))
    assert [Path(item["path"]).name for item in offered] == ["closed"]

    # The metadata files still serve: a stale copy's lines are known again, and a lost manifest gets
    # its originals back.
    write(live / "saved", f"{narrative}second\n{event(3)}").replace(live / "progress.md")
    write(live / "why.md", "changed")
    write(ralph / "progress.md", f"# Progress\n{gate(2, 2)}")
    (plain / "completed/old/index.json").unlink()
    succeed(today, clerk, "sync", "--now")
    assert (live / ".state/events.log").read_text() == event(1) + event(2) + event(3)
    assert (live / "progress.md").read_text() == "# A\nfirst\nsecond\n"
    assert rows(live)["why.md"]["produced_by"] == "Analyst" and manifest_matches(live)
    assert len(json_lines(ralph / ".state/events.jsonl")) == 2
    assert rows(plain / "completed/old")["test.log.gz"]["original"]["sha"] == sha(OUTPUT)

    clerk.start(wait=False)
    wait_for(
        lambda: (
            [each["path"] for each in clerk.status()["workspaces"] if each["state"] == "paused"]
            == [str(custom)]
        )
    )


@pytest.mark.parametrize("lease", [True, False])
def test_a_write_that_the_release_was_killed_in_is_finished(release, today, clerk, tmp_path, lease):
    """The release is killed at another write in each workspace, and one `sync` of today's mends
    them all.
    """
    clerk.configure(lease=lease)
    workspaces, kinds = [], set()
    while True:
        workspace = tmp_path.resolve() / str(len(workspaces))
        files = {"progress.md": f"# A\n{event(1)}first\n{event(2)}second\n", "test.log": OUTPUT}
        age(make_run(workspace / "a", "done", **files), 15 * DAY)
        steps = (
            r"^(?!fsync|open|mkdir)\S+ "
            r"\S*/(journal/\S+|progress\.md|events\.log|test\.log\S*|completed/a)$"
        )
        kill = {"under": workspace, "match": steps, "nth": len(workspaces) + 1}
        code, output = release.run(clerk.home, "sync", workspace, "--now", **kill)
        if code != -signal.SIGKILL:
            assert code == 0, output
            break
        workspaces.append(workspace)
        kinds |= {name.rpartition(".")[2] for name in names(workspace / ".runclerk/journal")}
    assert kinds == {"rewrite" if lease else "swap", "kept", "gzip", "manifest"}

    succeed(today, clerk, "sync", *workspaces, "--now")
    for workspace in workspaces:
        run = workspace / "completed/a"
        assert (run / "progress.md").read_text() == "# A\nfirst\nsecond\n"
        assert (run / ".state/events.log").read_text() == event(1) + event(2)
        assert gzip.decompress((run / "test.log.gz").read_bytes()).decode() == OUTPUT
        assert not (run / "test.log").exists()
        assert manifest_matches(run) and load(run / "run.json") == {"status": "done"}
        assert leftovers(workspace) == []
