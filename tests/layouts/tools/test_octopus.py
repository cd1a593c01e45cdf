"""Octopus runs: strict rows, the bundle at close, and the checks on what agents write."""

import jsonschema
import pytest
from support import (
    DAY,
    QUICK,
    REPOSITORY,
    age,
    contents,
    event,
    git,
    manifest_matches,
    rows,
    sha,
    wait_for,
    write,
)
from support.layouts import (
    OUTPUT,
    appending,
    assert_still,
    found,
    kill_and_restart,
    killed_at_each_step,
    live_codes,
    load,
    names,
    octopus_run,
    put,
)

KEYS = {"path", "type", "schema", "tier", "stage", "produced_by", "sha", "tier2_ref"}
NOTE = "## [implement] Developer @ 2026-01-01T09:00:00Z\n决定：缓存\n"
HISTORY = [
    {"round": 1, "overall_verdict": "FAIL", "blockers": 1, "majors": 2, "minors": 3},
    {"round": 2, "overall_verdict": "PASS", "blockers": 0, "majors": 0, "minors": 1},
]
FILES = {
    "working-notes.md": NOTE,
    "reviews/code/status.json": {"history": [{**item, "comment": "left out"} for item in HISTORY]},
}


def assert_valid(document, schema):
    jsonschema.validate(document, load(REPOSITORY / f"schemas/{schema}.schema.json"))


def assert_bundled(workspace, slug):
    run, bundle = workspace / "completed" / slug, load(workspace / f"archive/{slug}.json")
    assert bundle == {
        "schema_version": 1,
        "meta": load(run / "meta.json"),
        "index": load(run / "index.json"),
        "working_notes": (run / "working-notes.md").read_text(),
        "review_history": [
            {"stage": "review-code", "rounds": 2, "final_verdict": "PASS", "per_round": HISTORY}
        ],
    }
    assert manifest_matches(run)
    assert_valid(bundle, "octopus-bundle")


def test_rows_are_strict_inferred_and_merged_with_the_agents(clerk, workspace):
    inferred = {
        "meta.json": ("meta", None),
        "working-notes.md": ("working-notes", None),
        "reviews/code/status.json": ("review-status", "review-code"),
        "reviews/code/round1/findings-COR.json": ("review-findings", "review-code"),
        "reviews/review-dag/round2/findings-X.json": ("review-findings", "review-dag"),
        "reviews/code/round1/task-synthesizer.md": ("synthesis-prompt", "review-code"),
        "reviews/code/round1/synthesis-return.md": ("review-synthesis", "review-code"),
        "reviews/novel/status.json": ("review-status", None),
        "workers/c1-worker-1.md": ("other", None),
        "browser/s1/manifest.json": ("browser-evidence", None),
        "design/api.md": ("design", "design"),
        "plan-iterations/1.json": ("plan", "plan-iterations"),
        "requirements/draft.md": ("other", "requirements"),
        "roadmap/contracts/api.json": ("other", "roadmap"),
    }
    theirs = {
        "path": "why.md",
        "type": "analysis",
        "produced_by": "Analyst",
        "tier2_ref": "wiki/why",
        "sha": None,
    }
    index = {
        "schema_version": 1,
        "slug": "a",
        "artifacts": [theirs, {"path": "index.json", "type": "index"}],
    }
    files = {path: "{}" for path in inferred if path != "meta.json"}
    run = octopus_run(workspace / "a", **files, **{"why.md": "because", "index.json": index})
    mvp = put(
        workspace / "mvp-ticket", {"working-notes.md": "## free form\n", "progress.md": event()}
    )
    before = contents(mvp)
    assert clerk.sync(workspace)["findings"] == []

    listed = rows(run)
    assert {path: (listed[path]["type"], listed[path]["stage"]) for path in inferred} == inferred
    fixed = {path: (row["schema"], row["produced_by"]) for path, row in listed.items()}
    assert {path: pair for path, pair in fixed.items() if any(pair)} == {
        "meta.json": ("runs-meta.schema.json", None),
        "index.json": ("runs-index.schema.json", None),
        "reviews/code/status.json": ("review-status.schema.json", "Orchestrator"),
        "reviews/novel/status.json": ("review-status.schema.json", "Orchestrator"),
        "reviews/code/round1/findings-COR.json": ("reviewer-output.schema.json", "Reviewer"),
        "reviews/review-dag/round2/findings-X.json": ("reviewer-output.schema.json", "Reviewer"),
        "reviews/code/round1/synthesis-return.md": (None, "Synthesizer"),
        "browser/s1/manifest.json": (None, "Tool"),
        "roadmap/contracts/api.json": ("draft-contract.schema.json", None),
        "why.md": (None, "Analyst"),
    }
    assert all(row.keys() == KEYS for row in listed.values())
    assert listed["why.md"].items() >= (theirs | {"sha": sha("because")}).items()
    assert listed["index.json"]["sha"] is None
    assert_valid(load(run / "index.json"), "octopus-index")
    assert contents(mvp) == before and "mvp" not in (workspace / "index.md").read_text()
    assert_still(clerk, workspace)


def test_a_browser_pack_has_one_row_and_its_own_digests_guard_the_rest(clerk, workspace):
    pack = {"artifacts": [{"path": "screenshots/1.png", "sha256_16": sha("shot")[:16]}]}
    for name in ("same", "edited", "added"):
        octopus_run(workspace / name, "archived", **{"browser/s/manifest.json": pack})
        write(workspace / name / "browser/s/screenshots/1.png", "shot")
    assert clerk.sync(workspace)["findings"] == []
    assert list(rows(workspace / "completed/same")) == ["browser/s/manifest.json", "meta.json"]
    edited = write(workspace / "completed/edited/browser/s/screenshots/1.png", "Shot")
    write(workspace / "completed/added/browser/s/notes.txt", "in no manifest")
    assert [
        (item["code"], item["path"]) for item in clerk.json("verify", workspace)["problems"]
    ] == [("changed", str(edited))]
    assert [item["path"] for item in clerk.json("prune", workspace)] == [
        str(workspace / "completed/same")
    ]


def test_rows_from_before_a_value_was_inferred_are_not_taken_for_an_agents(clerk, workspace):
    paths = (
        "reviews/code/status.json",
        "reviews/plan/status.json",
        "browser/s/manifest.json",
        "browser/s/1.png",
    )
    old = [{**dict.fromkeys(KEYS), "path": path, "tier": 1, "sha": sha("{}")} for path in paths]
    for row, kind in zip(
        old, ("review-status", "review-status", "browser-evidence", "other"), strict=True
    ):
        row["type"] = kind
    files = {path: "{}" for path in paths if "plan" not in path}
    run = octopus_run(
        workspace / "a",
        **files,
        **{"index.json": {"schema_version": 1, "slug": "a", "artifacts": old}},
    )
    assert clerk.sync(workspace)["findings"] == []
    assert {path: row["produced_by"] for path, row in rows(run).items()} == {
        "browser/s/manifest.json": "Tool",
        "meta.json": None,
        "reviews/code/status.json": "Orchestrator",
    }


def test_the_gitignore_tracks_only_the_archive_and_itself(clerk, tmp_path):
    git(tmp_path, "init")
    octopus_run(tmp_path / ".octopus/runs/live")
    octopus_run(tmp_path / ".octopus/runs/closed", "archived")
    octopus_run(put(tmp_path / "other-runs", {".gitignore": "# theirs\n"}) / "live")
    clerk.sync(tmp_path)
    untracked = git(tmp_path, "ls-files", "--others", "--exclude-standard", ".octopus").split()
    assert untracked == [".octopus/runs/.gitignore", ".octopus/runs/archive/closed.json"]
    assert "working_notes" not in load(tmp_path / untracked[1])
    assert (tmp_path / "other-runs/.gitignore").read_text() == "# theirs\n"


def test_another_tools_bundle_is_never_replaced(clerk, workspace):
    theirs = write(
        workspace / "archive/a.json", {"schema_version": 1, "meta": {}, "index": {"artifacts": []}}
    )
    before = theirs.read_bytes()
    octopus_run(workspace / "a", "archived")
    clerk.sync(workspace)
    assert theirs.read_bytes() == before and names(workspace / "completed") == ["a"]
    assert clerk.json("prune", workspace) == []


@pytest.mark.parametrize(
    "created", ["2026-01-01T00:00:00Z", "2026-02-02T00:00:00Z"], ids=["same-time", "later"]
)
def test_a_new_run_does_not_take_the_bundle_of_a_pruned_one(clerk, workspace, created):
    octopus_run(workspace / "a", "archived", **{"working-notes.md": f"{NOTE}the only copy\n"})
    clerk.sync(workspace)
    clerk.run("prune", workspace, "--yes")
    first = (workspace / "archive/a.json").read_bytes()
    run = octopus_run(workspace / "a", **FILES)
    write(run / "meta.json", load(run / "meta.json") | {"created_at": created})

    assert "Rename that bundle" in clerk.run("run", "archive", run, code=1).stderr
    assert found(clerk.sync(workspace)["findings"], workspace) == [
        ("bundle-exists", "archive/a.json")
    ]
    assert (workspace / "archive/a.json").read_bytes() == first and run.exists()
    assert_still(clerk, workspace)
    (workspace / "archive/a.json").rename(workspace / "archive/a-first.json")
    assert clerk.sync(workspace)["findings"] == []
    assert_bundled(workspace, "a")


def test_a_run_moves_only_with_a_bundle_that_is_up_to_date(clerk, workspace):
    clerk.configure(relocate=False)
    run = octopus_run(workspace / "a", "archived", **FILES)
    clerk.sync(workspace)
    clerk.configure()
    write(run / "reviews/code/status.json", '{"history": [')
    assert found(clerk.sync(workspace)["findings"], workspace) == [
        ("bad-state", "a/reviews/code/status.json")
    ]
    assert run.exists()
    put(run, {**FILES, "late.md": "one more"})
    clerk.sync(workspace)
    assert_bundled(workspace, "a")


def test_findings(clerk, workspace):
    pack = {
        "artifacts": [
            {"path": name, "sha256_16": sha("shot")[:16]} for name in ("right.png", "wrong.png")
        ]
    }
    octopus_run(
        workspace / "pack", **{"browser/s/manifest.json": pack, "browser/s/right.png": "shot"}
    )
    write(workspace / "pack/browser/s/wrong.png", "another")
    notes = NOTE + "line\n" * 29 + "\n" + NOTE + "line\n" * 30 + "## no stage or time\n"
    octopus_run(workspace / "notes", **{"working-notes.md": notes})
    faulty = [{"path": "meta.json", "type": "novel"}, {"path": ["a list"], "sha": "0" * 64}]
    octopus_run(
        workspace / "row", "archived", **{"index.json": {"schema_version": 1, "artifacts": faulty}}
    )
    write(
        workspace / "version/meta.json",
        {"schema_version": 2, "slug": "version", "state": "archived"},
    )
    write(workspace / "state/meta.json", {"schema_version": 1, "slug": "state", "state": "closed"})
    write(workspace / "slug/meta.json", {"schema_version": 1, "slug": "../up", "state": "archived"})
    findings = clerk.sync(workspace)["findings"]

    assert found(findings, workspace) == [
        ("bad-evidence", "pack/browser/s/manifest.json"),
        ("bad-notes-entry", "notes/working-notes.md"),
        ("bad-row", "completed/row/index.json"),
        ("bad-row", "completed/row/index.json"),
        *(("bad-state", f"{name}/meta.json") for name in ("slug", "state", "version")),
        ("long-notes-entry", "notes/working-notes.md"),
    ]
    said = " ".join(finding["message"] for finding in findings)
    assert all(
        part in said
        for part in ("wrong.png", "field schema_version", "field state", "field type", "31 lines")
    )
    assert all(names(workspace / name) == ["meta.json"] for name in ("slug", "state", "version"))
    assert names(workspace / "archive") == ["row.json"]


def test_prune_offers_a_run_only_while_its_bundle_matches(clerk, workspace):
    for name in ("same", "edited", "added"):
        octopus_run(workspace / name, "archived", **{"test.log": OUTPUT, "why.md": "because"})
    octopus_run(workspace / "live")
    clerk.sync(workspace)
    age(workspace, 15 * DAY)
    clerk.sync(workspace)
    assert rows(workspace / "completed/same")["test.log.gz"]["original"]["sha"] == sha(OUTPUT)
    write(workspace / "completed/edited/why.md", "Because")
    write(workspace / "completed/added/draft.tmp", "in no manifest")

    listing = clerk.run("prune", workspace).stdout
    assert (
        "completed/same" in listing
        and "only digests" in listing
        and len(names(workspace / "completed")) == 3
    )
    clerk.run("prune", workspace, "--yes")
    assert names(workspace / "completed") == ["added", "edited"]
    assert names(workspace / "archive") == ["added.json", "edited.json", "same.json"]


def test_life_cycle_with_a_writer_and_a_kill(clerk, workspace):
    clerk.configure(**QUICK | {"relocate_after": "1s", "progress_quiet": "2s"})
    run = octopus_run(workspace / "a", **FILES)
    clerk.start(workspace)
    with appending(run / "working-notes.md", lambda number: NOTE) as writer:
        write(run / "progress.md", "# A\n")
        with open(
            run / "progress.md", "a"
        ) as held:  # However slow the writer, the run cannot move yet.
            octopus_run(run, "archived")
            kill_and_restart(clerk, workspace)
            writer.write_more()
            writer.stopping.set()
            writer.join()
            held.write(event())
    done = workspace / "completed/a"
    wait_for(lambda: (done / ".state/events.log").exists() and manifest_matches(done))
    clerk.wait_until_idle()
    assert_bundled(workspace, "a")
    assert load(workspace / "archive/a.json")["working_notes"] == NOTE * (len(writer.lines) + 1)
    assert live_codes(clerk) == []


def test_closing_survives_a_kill_at_each_step(clerk, workspace):
    octopus_run(workspace / "a", "archived", **FILES)
    for copy in killed_at_each_step(clerk, workspace):
        assert_bundled(copy, "a")
        assert names(copy) == [".gitignore", ".runclerk", "archive", "completed", "index.md"]
