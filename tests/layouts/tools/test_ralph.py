"""jj-flow's Ralph workspace in its three dialects. test_jj_flow.py drives the real tool."""

import json
import re

import pytest
from support import DAY, QUICK, age, append, contents, manifest_matches, snapshot, wait_for, write
from support.layouts import (
    appending,
    assert_still,
    found,
    gate,
    json_lines,
    kill_and_restart,
    killed_at_each_step,
    live_codes,
    load,
    names,
    put,
    ralph_run,
    statuses,
)

from runclerk.layouts.tools.ralph.json_log import JsonEventLog

HEAD = (
    "<!-- rounds:begin（CLI 维护，勿手改）-->\n| 轮次 | 日期 | 主题 | 结果 | 认知 |\n"
    "| --- | --- | --- | --- | --- |\n"
)
END = "<!-- rounds:end -->\n"
RESULT = "### 本轮结果\n- 状态：COMPLETED\n- 认知：F-001\n"
ROUND_1 = f"\n## 轮次 1 · 2026-08-25 · 表单（init）\n\n### 本轮目标\n- 预设\n\n{RESULT}"
ROW_1 = "| 1 | 2026-08-25 | 表单 | COMPLETED | F-001 |\n"
ONE_ROUND = f"# 进度\n{HEAD}{ROW_1}{END}{ROUND_1}"


@pytest.fixture
def ralph(tmp_path):
    folder = tmp_path.resolve() / "shop/.workflow/ralph"
    folder.mkdir(parents=True)
    return folder


def hints(place):
    path = f".workflow/ralph/{place}"
    return {
        "last_archive_path": path,
        "handoff": {"path": f"{path}/.state"},
        "artifact_refs": {"handoff_ref": f"{path}/.state/handoff.json"},
    }


def set_status(run, status):
    path = run / ".state/run.json"
    path.write_text(re.sub(r'"status": "\w+"', f'"status": "{status}"', path.read_text()))


def assert_resumed_once(run):
    text = (run / "progress.md").read_text()
    date = re.search(r"## 轮次 2 · (\S+) · resume\n", text)[1]
    assert text == (
        f"# 进度\n{HEAD}| 2 | {date} | resume |  |  |\n{ROW_1}{END}{ROUND_1}\n"
        f"## 轮次 2 · {date} · resume\n"
    )
    resumes = [
        line for line in (run / ".state/events.log").read_text().splitlines() if "resume" in line
    ]
    assert len(resumes) == 1 and re.fullmatch(
        r"- \S+ resume moved completed/→tasks/ round=2", resumes[0]
    )
    assert load(run / ".state/run.json").items() >= hints("tasks/task-a").items()


def test_the_status_decides_and_not_the_phase(clerk, ralph):
    active = ["IN_PROGRESS", "READY_FOR_USER_TEST", "BLOCKED", "PAUSED"]
    for status in active:
        ralph_run(ralph / f"completed/task-{status}", status, phase="ARCHIVE")
    for status in ("COMPLETED", "ABANDONED"):
        ralph_run(ralph / f"tasks/task-{status}", status)
    assert clerk.sync(ralph.parents[1])["findings"] == []
    assert names(ralph / "tasks") == sorted(f"task-{status}" for status in active)
    assert names(ralph / "completed") == ["task-ABANDONED", "task-COMPLETED"]


def test_a_move_changes_only_the_three_path_hints(clerk, ralph):
    old = ".workflow/ralph/tasks/task-a"
    run = ralph_run(
        ralph / "tasks/task-a", "COMPLETED", **hints("tasks/task-a"), goal=f"see {old}", cost=1.0
    )
    bare = ralph_run(ralph / "tasks/task-b", "COMPLETED", handoff=None)
    absolute = "/code/task-c/.workflow/ralph/{}/task-c/handoff/handoff.json"
    snapshot_path = ".workflow/ralph/archive/2026-01-01-c"
    refs = {"handoff_ref": absolute.format("tasks")}
    ralph_run(
        ralph / "tasks/task-c", "COMPLETED", artifact_refs=refs, last_archive_path=snapshot_path
    )
    before, bare_before = (
        (run / ".state/run.json").read_text(),
        (bare / ".state/run.json").read_text(),
    )
    clerk.sync(ralph)

    expected = before.replace(f'"{old}', '".workflow/ralph/completed/task-a')
    assert (ralph / "completed/task-a/.state/run.json").read_text() == expected
    assert (ralph / "completed/task-b/.state/run.json").read_text() == bare_before
    state = load(ralph / "completed/task-c/.state/run.json")
    assert state["artifact_refs"]["handoff_ref"] == absolute.format("completed")
    assert state["last_archive_path"] == snapshot_path


def test_the_rounds_table_is_the_only_part_that_is_rewritten(clerk, ralph):
    second = (
        "\n## Round 2 · 2026-08-26 · a | b\n### Goal\n- see F-002, F-003 and F-002\n```\n"
        "## Round 9\n```\n"
    )
    remark = "a remark\n\n| someone's | own table |\n"
    texts = {
        "table": f"# 进度\n{HEAD}| 7 | out of date |\n{remark}{END}{ROUND_1}{second}",
        "crlf": f"\ufeff<!-- rounds:begin -->\n{END}{second}".replace("\n", "\r\n"),
        "unmarked": f"# 进度\n{ROUND_1}",
        "fenced": f"```\n{HEAD}{END}```\n{ROUND_1}",
    }
    for name, text in texts.items():
        ralph_run(ralph / f"tasks/task-{name}", progress=text)
    assert clerk.sync(ralph)["findings"] == []

    row = "| 2 | 2026-08-26 | a \\| b |  | F-002, F-003 |\n"
    english = "| Round | Date | Topic | Result | Findings |\n| --- | --- | --- | --- | --- |\n"
    texts["table"] = f"# 进度\n{HEAD}{row}{ROW_1}{remark}{END}{ROUND_1}{second}"
    texts["crlf"] = f"\ufeff<!-- rounds:begin -->\n{english}{row}{END}{second}".replace(
        "\n", "\r\n"
    )
    assert {
        name: (ralph / f"tasks/task-{name}/progress.md").read_bytes().decode() for name in texts
    } == texts
    assert_still(clerk, ralph)


def test_an_empty_last_round_serves_for_a_resume(clerk, ralph):
    text = f"{ROUND_1}\n## 轮次 2 · 2026-08-26 · 再来\n\n### 本轮目标\n"
    ralph_run(ralph / "completed/task-a", progress=text)
    clerk.sync(ralph)
    assert (ralph / "tasks/task-a/progress.md").read_text() == text
    assert (
        (ralph / "tasks/task-a/.state/events.log")
        .read_text()
        .endswith(" resume moved completed/→tasks/ round=2\n")
    )


def test_a_closed_round_may_grow_but_not_change(clerk, ralph):
    half = gate(1)[:25]
    run = ralph_run(ralph / "tasks/task-a", progress=ROUND_1 + half)
    at_end = ralph_run(ralph / "tasks/task-b", progress=f"{ROUND_1}{HEAD}{END}")
    clerk.sync(ralph)
    append(run / "progress.md", gate(1)[len(half) :] + "- 更正：追加\n")
    append(at_end / "progress.md", "\n## 轮次 2 · 2026-08-26 · 再来\n")
    assert clerk.sync(ralph)["findings"] == []

    write(run / "progress.md", (run / "progress.md").read_text().replace("预设", "别的"))
    assert found(clerk.sync(ralph)["findings"], ralph) == [
        ("history-rewritten", "tasks/task-a/progress.md")
    ]
    append(run / "progress.md", "- just now, so `--fix` meets a file that is not quiet\n")
    clerk.run("doctor", ralph, "--fix")
    assert "别的" in (run / "progress.md").read_text()


def test_findings(clerk, ralph):
    ralph_run(ralph / "tasks/task-twin")
    ralph_run(ralph / "completed/task-twin", "COMPLETED")
    ralph_run(
        ralph / "tasks/task-hint", "COMPLETED", progress="## Round 1 · 2026-01-01 · x\n- did it\n"
    )
    ralph_run(ralph / "tasks/task-open", progress="## Round 1 · 2026-01-01 · x\n- doing it\n")
    old = put(
        ralph / "RALPH-x-20260101", {"run.json": {"status": "COMPLETED"}, "progress.md": gate(1)}
    )
    put(ralph, {"scratch.txt": "", "business-map.json": {}, "archive/2026-x/progress.md": gate(1)})
    before = [snapshot(path) for path in (old, ralph / "archive", ralph / "business-map.json")]
    assert found(clerk.sync(ralph)["findings"], ralph) == [
        ("collision", "tasks/task-twin"),
        ("needs-migrate", "RALPH-x-20260101"),
        ("round-without-result", "completed/task-hint/progress.md"),
        ("unknown-entry", "scratch.txt"),
    ]
    assert [
        snapshot(path) for path in (old, ralph / "archive", ralph / "business-map.json")
    ] == before


def test_with_relocation_off_a_run_is_misplaced(clerk, ralph):
    clerk.configure(relocate=False)
    ralph_run(ralph / "tasks/task-a", "COMPLETED")
    ralph_run(ralph / "completed/task-b")
    assert found(clerk.sync(ralph)["findings"], ralph) == [
        ("misplaced", "completed/task-b"),
        ("misplaced", "tasks/task-a"),
    ]
    clerk.run("run", "reopen", ralph / "completed/task-b")
    assert names(ralph / "tasks") == ["task-a", "task-b"]


def test_a_faulty_state_file_names_its_field_and_freezes_the_run(clerk, ralph):
    faults = {"half": "does not parse", "version": "field schema_version", "word": "field status"}
    write(
        ralph_run(ralph / "tasks/task-half", progress=gate(1)) / ".state/run.json",
        '{"status": "COMPL',
    )
    ralph_run(
        ralph / "tasks/task-version", "COMPLETED", gate(1), schema_version="jj-flow/ralph-run/9.0"
    )
    ralph_run(ralph / "tasks/task-word", "FINISHED", gate(1))
    write(ralph / "tasks/task-version/test.log", "x" * 2000)
    age(ralph, 30 * DAY)
    before = contents(ralph)
    findings = clerk.sync(ralph)["findings"]
    assert found(findings, ralph) == [
        ("bad-state", f"tasks/task-{name}/.state/run.json") for name in faults
    ]
    assert all(
        cause in item["message"] and item["fix"]
        for cause, item in zip(faults.values(), findings, strict=True)
    )
    assert contents(ralph).items() >= before.items()


def test_the_overview_has_ralphs_columns_in_both_languages(clerk, ralph):
    ralph_run(ralph / "tasks/task-a", progress=f"{ROUND_1}\n## Appendix\n", gate_set="full")
    ralph_run(
        ralph / "completed/task-b",
        "COMPLETED",
        ROUND_1,
        archive_history=[{"archived_at": "2026-08-26T01:00Z"}],
    )
    put(ralph, {".migrated-RALPH-b/run.json": {}, "migrated/RALPH-c/run.json": {}})
    clerk.sync(ralph)
    text = (ralph / "index.md").read_text()
    assert "| A title | DELIVER / IN_PROGRESS | full | 轮次 1 · 2026-08-25 · 表单（init） |" in text
    assert (
        "| [task-b](completed/task-b/progress.md) | A title | COMPLETED | 1 | 2026-08-26 |" in text
    )
    assert "2 migrated remnants" in text
    assert names(ralph / "migrated") == ["RALPH-b", "RALPH-c"] and names(
        ralph / "migrated/RALPH-b"
    ) == ["run.json"]
    clerk.configure(language="zh")
    clerk.sync(ralph)
    text = (ralph / "index.md").read_text()
    assert (
        "| 任务 | 标题 | 阶段 / 状态 | 档 | 最近一轮 |" in text
        and "| 任务 | 标题 | 结果 | 轮次 | 最后归档 |" in text
    )


def test_each_sign_of_the_flat_dialect_is_enough(clerk, tmp_path):
    signs = {
        "top": {"task-other/.state/run.json": {"status": "PAUSED"}},
        "jsonl": {"completed/task-other/.state/events.jsonl": ""},
        "index": {"index.md": "# Ralph 工作区索引\n", "tasks/.gitkeep": ""},
    }
    for name, files in signs.items():
        ralph_run(put(tmp_path / name, files) / "completed/task-a", progress=f"{ROUND_1}{gate(1)}")
    report = clerk.sync(*(tmp_path / name for name in signs))
    assert [entry["layout"] for entry in report["workspaces"]] == ["ralph"] * 3
    row = {
        "ts": "2026-01-01T00:00:00Z",
        "type": "note",
        "message": "gate deliver=PASS n=1",
        "line": gate(1).strip(),
    }
    for name in signs:
        run = tmp_path / name / "task-a"
        assert json_lines(run / ".state/events.jsonl") == [row]
        assert names(run / ".state") == ["events.jsonl", "run.json"]
        assert (run / "progress.md").read_text() == ROUND_1
    assert (tmp_path / "index/index.md").read_text() == signs["index"]["index.md"]


def test_moved_rows_go_before_newer_ones_that_jj_appended_among_them():
    log = JsonEventLog()
    first, second, third = log.encode(
        [line.encode() for line in (gate(1, 5), gate(2, 3), gate(3, 6))]
    )
    [timeless] = log.encode([b"[tick]\n"])
    early, late = (
        b'{"ts": "2026-01-01T00:00:0%dZ", "type": "gate"}\n' % second for second in (1, 9)
    )
    rows = [early, b"not JSON\n", first, late, second, third, timeless, b'{"half']
    merged = log.merge(b"".join(rows), len(early) + 9)
    assert merged == b"".join(
        [early, b"not JSON\n", first, second, third, late, timeless, b'{"half']
    )


def test_a_run_that_was_just_taken_out_of_completed_is_not_put_back(clerk, ralph):
    ralph_run(ralph / "task-other")
    done = ralph_run(ralph / "completed/task-a", "COMPLETED")
    age(ralph, DAY)
    clerk.configure(rescan_every="off")
    clerk.start(ralph)
    done.rename(ralph / "task-a")
    wait_for(lambda: "(task-a/progress.md)" in (ralph / "index.md").read_text())
    write(ralph / "completed/.touched")
    clerk.stop()
    assert "taken out of completed/" in clerk.json("sync", ralph)["waiting"][0]["reason"]
    assert statuses(clerk, ralph)["task-a"] == ("COMPLETED", True) and (ralph / "task-a").exists()


def test_tasks_life_cycle_with_a_writer_and_kills(clerk, ralph):
    clerk.configure(**QUICK)
    clerk.start(ralph.parents[1])
    run = ralph_run(
        ralph / "tasks/task-a", progress=f"# 进度\n{HEAD}{END}", **hints("tasks/task-a")
    )
    with appending(run / "progress.md", gate) as writer:
        wait_for((run / ".state/events.log").exists)
        append(run / "progress.md", ROUND_1)
        kill_and_restart(clerk, ralph)
        wait_for(lambda: ROW_1 in (run / "progress.md").read_text())
        writer.write_more()
    set_status(run, "COMPLETED")
    done = ralph / "completed/task-a"
    wait_for(lambda: load(done / ".state/run.json").items() >= hints("completed/task-a").items())
    wait_for(lambda: (done / "progress.md").read_text() == ONE_ROUND)
    assert (done / ".state/events.log").read_text() == "".join(writer.lines)

    set_status(done, "IN_PROGRESS")
    wait_for(run.exists)
    kill_and_restart(clerk, ralph)
    wait_for(lambda: "| resume |" in (run / "progress.md").read_text() and manifest_matches(run))
    clerk.wait_until_idle()
    assert_resumed_once(run)
    assert live_codes(clerk) == []


def test_flat_life_cycle_with_two_writers_and_a_kill(clerk, ralph):
    def own_row(number):
        return (
            json.dumps({"ts": "2026-06-01T00:00:00Z", "type": "gate", "line": f"row {number}"})
            + "\n"
        )

    clerk.configure(**QUICK)
    clerk.start(ralph)  # Still empty, so nothing tells the dialect yet.
    run = ralph_run(ralph / "task-a", progress=f"# A\n{gate('first')}")
    log = run / ".state/events.jsonl"
    wait_for(lambda: (run / "progress.md").read_text() == "# A\n")
    with appending(run / "progress.md", gate) as agent, appending(log, own_row) as tool:
        wait_for(lambda: b"n=0" in log.read_bytes())
        kill_and_restart(clerk, ralph)
        agent.write_more(40)
    wanted = [
        gate("first").strip(),
        *map(str.strip, agent.lines),
        *(f"row {n}" for n in range(len(tool.lines))),
    ]
    wait_for(lambda: [json.loads(row)["line"] for row in log.read_bytes().splitlines()] == wanted)

    set_status(run, "COMPLETED")  # As `jj ralph set-status` leaves it.
    wait_for((ralph / "completed/task-a").exists)
    write(run / "late.txt", "at the old path, this would make `jj ralph resume` fail")
    wait_for(lambda: (ralph / "completed/task-a/late.txt").exists() and not run.exists())
    set_status(ralph / "completed/task-a", "IN_PROGRESS")
    wait_for(lambda: manifest_matches(run))
    clerk.wait_until_idle()
    assert (run / "progress.md").read_text() == "# A\n"
    assert names(run / ".state") == ["events.jsonl", "run.json"]


def test_a_resume_survives_a_kill_at_each_step(clerk, ralph):
    ralph_run(ralph / "completed/task-a", progress=ONE_ROUND, **hints("completed/task-a"))
    for copy in killed_at_each_step(clerk, ralph):
        assert_resumed_once(copy / "tasks/task-a")
        assert manifest_matches(copy / "tasks/task-a")


def test_ordering_the_flat_log_survives_a_kill_at_each_step(clerk, ralph):
    run = ralph_run(ralph / "task-a", progress=f"# A\n{gate(1, 1)}{gate(3, 3)}")
    rows = [
        {"ts": f"2026-01-01T00:00:0{second}Z", "line": gate(second, second).strip()}
        for second in (2, 4)
    ]
    write(run / ".state/events.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    for copy in killed_at_each_step(clerk, ralph):
        lines = [row["line"] for row in json_lines(copy / "task-a/.state/events.jsonl")]
        assert lines == [gate(second, second).strip() for second in (1, 2, 3, 4)]
        assert (copy / "task-a/progress.md").read_text() == "# A\n"
