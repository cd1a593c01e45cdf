"""What `sync --now` changes in whole workspaces of the forms that the real tools write."""

import re
from functools import partial

import pytest
from support import contents, manifest_matches, samples, snapshot
from support.layouts import assert_still, found, json_lines, names

MACHINE = re.compile(rb"- (2026-\S+ [a-z]|(intensity|max_iterations|knowledge_refs):)")
FINISHED = ("task-done", "task-dropped", "task-twice")


@pytest.fixture
def sync_sample(clerk, tmp_path):
    """Builds a workspace and syncs it twice. Returns it, its former files, and the findings."""

    def sync(build):
        copy = build(tmp_path.resolve() / "sample")
        before, untouched = contents(copy), snapshot(copy)
        clerk.run("sync", copy, "--now", "--dry-run")
        assert snapshot(copy) == untouched
        findings = found(clerk.sync(copy)["findings"], copy)
        assert_still(clerk, copy)
        return copy, before, findings

    return sync


def assert_only(copy, expected, added):
    after = contents(copy)
    assert sorted(after.keys() - expected.keys()) == sorted(added)
    assert {name: after.get(name) for name in expected} == expected
    assert all(
        manifest_matches((copy / name).parent) for name in added if name.endswith("/index.json")
    )


def runs_in(files):
    return [
        name.removesuffix("/.state/run.json") for name in files if name.endswith("/.state/run.json")
    ]


def take_machine_lines(files, run):
    lines = files[f"{run}/progress.md"].splitlines(keepends=True)
    files[f"{run}/progress.md"] = b"".join(line for line in lines if not MACHINE.match(line))
    return b"".join(filter(MACHINE.match, lines))


def test_ralph_1_0_gets_only_an_overview(sync_sample):
    copy, before, findings = sync_sample(samples.ralph_1_0)
    assert_only(copy, before, ["index.md"])
    assert findings == [
        ("needs-migrate", name) for name in names(copy) if name.startswith("RALPH-")
    ]


def test_ralph_flat_gets_only_manifests_and_an_overview(sync_sample):
    copy, before, findings = sync_sample(samples.ralph_flat)
    assert_only(
        copy, before, ["index.runclerk.md", *(f"{run}/index.json" for run in runs_in(before))]
    )
    assert findings == []


def test_ralph_flat_migrated_has_its_lines_moved_to_rows(sync_sample):
    copy, expected, findings = sync_sample(partial(samples.ralph_flat, migrated=True))
    added = ["index.runclerk.md"]
    for run in runs_in(expected):
        rows = json_lines(copy / run / ".state/events.jsonl")
        assert [row["line"] for row in rows] == take_machine_lines(
            expected, run
        ).decode().splitlines()
        assert all(list(row) == ["ts", "type", "message", "line"] and row["ts"] for row in rows)
        added += [f"{run}/index.json", f"{run}/.state/events.jsonl"]
    assert_only(copy, expected, added)
    assert findings == []


def test_ralph_tasks_is_sorted(sync_sample):
    copy, before, findings = sync_sample(samples.ralph_tasks)
    moved, expected = f"tasks/({'|'.join(FINISHED)})", {}
    for name, data in before.items():
        if name.endswith("/.state/run.json"):
            hint = rf'("(?:last_archive_path|path|handoff_ref)": "\.workflow/ralph/){moved}'
            data = re.sub(hint.encode(), rb"\1completed/\2", data)
        expected[re.sub(moved, r"completed/\1", name).replace(".migrated-", "migrated/")] = data
    for run in runs_in(expected):
        expected[f"{run}/.state/events.log"] = take_machine_lines(expected, run)
    assert_only(copy, expected, ["index.md", *(f"{run}/index.json" for run in runs_in(expected))])
    assert findings == []


def test_harness_gets_only_manifests_and_an_overview(sync_sample):
    copy, before, findings = sync_sample(samples.harness)
    sessions = [
        name
        for name, data in before.items()
        if "session" in name and b"status: planned" not in data
    ]
    manifests = [name.replace("runtime-session.yaml", "index.json") for name in sessions]
    assert_only(copy, before, [".harness/index.md", *manifests])
    assert len(manifests) == 5 and findings == []


def test_harness_generated_files_are_rebuilt_in_the_tools_form(clerk, tmp_path):
    copy = samples.harness(tmp_path / "harness")
    mission = copy / ".harness/missions/weed"
    originals = {
        path: (mission / path).read_bytes()
        for path in ("runs/index.json", "latest.json", "runtime-result.yaml")
    }
    for path in originals:
        (mission / path).unlink()
    clerk.sync(copy)
    assert {path: (mission / path).read_bytes() for path in originals} == originals
