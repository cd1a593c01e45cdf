"""Ultimate Harness: its three generated files, its audit log, and the link that a moved
run leaves.
"""

import gzip
import json
import os

import pytest
from support import (
    DAY,
    EVERY_SECOND,
    QUICK,
    age,
    contents,
    manifest_matches,
    snapshot,
    wait_for,
    write,
)
from support.layouts import (
    OUTPUT,
    appending,
    assert_still,
    found,
    harness_run,
    json_lines,
    kill_and_restart,
    killed_at_each_step,
    load,
    moment,
    names,
    put,
    statuses,
)

RESULT = "runtime-result.yaml"
VERDICT = "verdict:\n  value: pass\n  rationale: Looks right\n"


@pytest.fixture
def harness(tmp_path):
    return put(tmp_path.resolve() / "shop/.harness", {"project.yaml": "id: shop\n"})


@pytest.fixture
def mission(harness):
    return put(harness / "missions/greet", {"mission.yaml": "title: Add a greeting\n"})


def row(name, minute, status, **more):
    ended = {} if status == "running" else {"finished_at": moment(minute + 1)}
    return {"run_id": name, "started_at": moment(minute), **ended, "status": status, **more}


def index(*rows):
    return {"schema_version": "uh.runs-index.v0", "runs": list(rows)}


def latest(*arguments):
    return {"schema_version": "uh.latest-run.v0", **row(*arguments)}


def audited(harness):
    lines = json_lines(harness / "audit/events.ndjson")
    return sorted(
        (line["event"], line["detail"]) for line in lines if line["event"].startswith("runclerk.")
    )


def all_work_on(name):
    place = "missions/greet"
    return [
        *(
            ("runclerk.compress", f"compressed runtime.std{stream}.log")
            for stream in ("err", "out")
        ),
        ("runclerk.relocate", f"moved {place}/runs/{name} to {place}/completed/{name}"),
        *(
            ("runclerk.repair", f"wrote {place}/{path}")
            for path in ("latest.json", "runs/index.json", RESULT)
        ),
    ]


def test_runs_written_without_the_tool_get_its_generated_files(clerk, harness, mission):
    words = ["passed", "failed", "cancelled", "timeout", "blocked"]
    for number, word in enumerate(words):
        harness_run(mission, f"r{9 - number}", 2 * number, word)
    harness_run(mission, "going", 20)
    dry = harness_run(mission, "dry", 30, session="planned")
    put(
        mission, {"verification.yaml": "status: passed\n", "promotion.yaml": "decision: promoted\n"}
    )
    assert clerk.sync(harness.parent)["findings"] == []

    rows = [
        row(f"r{9 - number}", 2 * number, word, runtime="codex")
        for number, word in enumerate(words)
    ]
    assert load(mission / "runs/index.json") == index(
        *rows, row("going", 20, "running", runtime="codex")
    )
    assert load(mission / "latest.json") == latest("going", 20, "running")
    assert (mission / RESULT).read_bytes() == (mission / "runs/r5" / RESULT).read_bytes()
    assert names(mission / "runs") == ["dry", "going", "index.json", "r5", "r6", "r7", "r8", "r9"]
    assert names(dry) == ["prompt.md", "runtime-session.yaml"] and manifest_matches(
        mission / "runs/r5"
    )
    assert statuses(clerk, harness)["r5"] == ("blocked", True)
    assert (
        "(missions/greet/) | Add a greeting | passed | promoted | 6 |"
        in (harness / "index.md").read_text()
    )
    assert [event for event, _ in audited(harness)] == ["runclerk.repair"] * 3
    assert_still(clerk, harness)


def test_a_lost_update_heals_after_quiet_and_no_row_is_dropped(clerk, harness, mission):
    harness_run(mission, "lost", 2, "passed")
    harness_run(mission, "stuck", 4, "failed")
    pruned, replay = row("pruned", 0, "failed", archived=True), {"replay_of": "pruned"}
    put(mission, {"runs/index.json": index(pruned, row("stuck", 4, "running", **replay))})
    put(mission, {"latest.json": latest("stuck", 4, "running")})
    before = contents(mission)
    clerk.run("sync", harness)
    assert contents(mission).items() >= before.items() and not (mission / RESULT).exists()
    age(harness, 120)
    clerk.run("sync", harness)
    healed = index(
        pruned, row("lost", 2, "passed", runtime="codex"), row("stuck", 4, "failed", **replay)
    )
    assert load(mission / "runs/index.json") == healed
    assert load(mission / "latest.json") == latest("stuck", 4, "failed")


def test_files_that_are_not_behind_are_not_written(clerk, harness, mission):
    first = harness_run(mission, "first", 0, "passed")
    harness_run(mission, "going", 1)
    other_times = row("first", 0, "passed") | {"finished_at": moment(9)}
    generated_file = {
        "runs/index.json": index(other_times, row("going", 1, "running")),
        "latest.json": latest("going", 1, "running"),
        RESULT: (first / RESULT).read_text() + VERDICT,
    }
    put(mission, generated_file)
    before = [snapshot(mission / name) for name in generated_file]
    clerk.sync(harness)
    assert [snapshot(mission / name) for name in generated_file] == before and not (
        harness / "audit"
    ).exists()

    later = harness_run(mission, "later", 5, "failed")
    clerk.sync(harness)
    assert load(mission / "latest.json") == latest("later", 5, "failed")
    assert (mission / RESULT).read_text() == (later / RESULT).read_text()
    verdicts = [
        line["verdict"] for line in json_lines(harness / "audit/events.ndjson") if "verdict" in line
    ]
    assert verdicts == [{"value": "pass", "rationale": "Looks right"}]


def test_faulty_files_are_findings_and_stay_as_they_are(clerk, harness, mission):
    clerk.configure(relocate=True)
    harness_run(mission, "sound", 0)
    write(mission / "runs/index.json", index(row("old", 0, "passed", novel=1)))
    second = harness / "missions/second"
    harness_run(second, "word", 0, "exploded")
    newer = harness_run(second, "version", 2, "passed") / RESULT
    write(newer, newer.read_text().replace(".v0", ".v7"))
    age(harness, 30 * DAY)
    before = contents(harness)
    findings = clerk.sync(harness)["findings"]
    assert found(findings, harness / "missions") == [
        ("bad-state", "greet/runs/index.json"),
        ("bad-state", f"second/runs/version/{RESULT}"),
        ("bad-state", f"second/runs/word/{RESULT}"),
        ("stale", "greet/runs/sound"),
    ]
    assert "--repair" in findings[0]["fix"] and "field schema_version" in findings[1]["message"]
    assert contents(harness).items() >= before.items() and names(second) == ["runs"]


def test_only_the_two_runtime_logs_are_compressed_and_nothing_moves(clerk, harness, mission):
    run = put(
        harness_run(mission, "a", 0, "passed"),
        {"build.log": OUTPUT, "copy/runtime.stdout.log": OUTPUT},
    )
    age(harness, 15 * DAY)
    clerk.sync(harness)
    assert sorted(name for name in contents(run) if ".gz" in name) == [
        "runtime.stderr.log.gz",
        "runtime.stdout.log.gz",
    ]
    assert not run.is_symlink() and not (mission / "completed").exists()


def test_secrets_are_found_everywhere_but_in_other_checkouts(clerk, harness, mission):
    token = "ghp_" + "a1B2" * 9
    places = [
        "adapters/codex.yaml",
        "missions/greet/design.md",
        "missions/greet/runs/a/prompt.md",
        "specs/active/s.md",
    ]
    harness_run(mission, "a", 0, "passed")
    put(harness, dict.fromkeys(places, f"first line\ntoken: {token}\n"))
    checkout = put(harness / "sandboxes/s1/worktree", {"token.txt": token})
    harness_run(checkout / ".harness/missions/inner", "b", 0, "passed")
    before = snapshot(checkout)
    clerk.sync(harness.parent)
    findings = clerk.json("doctor", harness.parent, code=1)
    assert found(findings, harness) == [("secret", place) for place in places]
    assert all("line 2 " in finding["message"] for finding in findings) and token not in json.dumps(
        findings
    )
    assert snapshot(checkout) == before


def test_life_cycle_with_the_tool_writing_and_a_kill(clerk, harness, mission):
    clerk.configure(
        **QUICK | {"relocate_after": "500ms"}, relocate=True, compress_schedule=EVERY_SECOND
    )
    log = write(harness / "audit/events.ndjson")
    clerk.start(harness.parent)
    with appending(
        log, lambda number: json.dumps({"event": "mission.run", "number": number}) + "\n"
    ) as tool:
        run = harness_run(mission, "a", 0)
        wait_for(lambda: load(mission / "latest.json") == latest("a", 0, "running"))
        harness_run(mission, "a", 0, "passed")
        wait_for((mission / "completed/a").exists)
        kill_and_restart(clerk, harness)
        wait_for(lambda: (mission / RESULT).read_bytes() == (run / RESULT).read_bytes())
        clerk.wait_until_idle()
        age(mission / "completed/a", 15 * DAY)
        wait_for(lambda: set(audited(harness)) == set(all_work_on("a")))
    assert os.readlink(run) == "../completed/a"
    assert gzip.decompress((run / "runtime.stdout.log.gz").read_bytes()).decode() == OUTPUT
    assert load(mission / "runs/index.json") == index(row("a", 0, "passed", runtime="codex"))
    assert [line["number"] for line in json_lines(log) if "number" in line] == list(
        range(len(tool.lines))
    )


def test_every_write_survives_a_kill_at_each_step_and_is_audited_once(clerk, harness, mission):
    clerk.configure(relocate=True)
    harness_run(mission, "a", 0, "passed")
    age(harness, 15 * DAY)
    for copy in killed_at_each_step(clerk, harness, match="(?!utime )"):
        place = copy / "missions/greet"
        assert os.readlink(place / "runs/a") == "../completed/a" and names(place / "runs") == [
            "a",
            "index.json",
        ]
        assert load(place / "runs/index.json") == index(row("a", 0, "passed", runtime="codex"))
        assert load(place / "latest.json") == latest("a", 0, "passed")
        assert (place / RESULT).read_bytes() == (mission / "runs/a" / RESULT).read_bytes()
        assert manifest_matches(place / "completed/a") and audited(copy) == all_work_on("a")
