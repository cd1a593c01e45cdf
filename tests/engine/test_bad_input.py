"""Odd names, titles and values, and files in the forms that users save."""

import codecs
import json
import os
import re
import sys
from urllib.parse import unquote_to_bytes

import pytest
from support import (
    DAY,
    QUICK,
    age,
    contents,
    event,
    make_run,
    manifest_matches,
    rows,
    snapshot,
    wait_for,
    write,
)
from support.launchers import assert_seen, codes_in_status

NAMES = [
    "two words", " padded ", "登录", "🎉", "new\nline", "carriage\rreturn", "-rf", "--help",
    "a|b", "a]b[c](d)", "a\\b", "\x1b[31mred", "\x1b]0;title\x07", "\x9b31m", "\u202eright",
    "<b>", "`tick`", "$(true)", "100%41#?", "*", "e\u0301", '"}, {"path": "', "x" * 240,
]  # fmt: skip
NOT_UTF8 = (
    os.fsdecode(b"caf\xe9\xff") if sys.platform == "linux" else ""
)  # macOS refuses such names.
CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]")
TITLES = [
    "<script>alert(1)</script>", "[link](http://example.invalid)", "![image](x.png)",
    "a | b", "a \\| b", "**bold** _it_", "`code`", "\x1b[2J\x1b]0;title\x07", "one\n# two",
    "<!-- hidden", "&lt;", "[red]markup[/red]", "[/]", "\ud800 lone",
]  # fmt: skip


def table_rows(workspace):
    """The cells of each run's row in the overview."""
    lines = (workspace / "index.md").read_text().split("\n")
    return [re.findall(r" ((?:\\.|[^\\|])*) \|", line) for line in lines if line.startswith("| [")]


def assert_screens_are_text(clerk, workspace, *more):
    for arguments in [("runs", workspace), ("doctor", workspace), ("status",), *more]:
        done = clerk.run(*arguments, code=None, encoding=None)
        assert done.returncode in (0, 1, 3)
        assert not CONTROLS.search((done.stdout + done.stderr).decode()), arguments


def test_any_name_serves_for_a_run_a_folder_and_a_file(clerk, workspace):
    names = [*NAMES, f"\x1b[1m{NOT_UTF8}"]
    clerk.configure(**QUICK)
    clerk.start(workspace)
    log = "line\n" * 500
    for name in names:
        make_run(
            workspace / name,
            **{f"{name}/{name}": "text", f"{name}.log": log, "progress.md": event()},
        )
    for name in names:
        wait_for(
            lambda run=workspace / name: (
                (run / ".state/events.log").exists() and manifest_matches(run)
            )
        )
        write(workspace / name / "run.json", {"status": "done"})
    wait_for(lambda: sorted(os.listdir(workspace / "completed")) == sorted(names))
    clerk.wait_until_idle()
    age(workspace / "completed", 30 * DAY)
    assert not CONTROLS.search(clerk.run("sync", workspace, "--now").stdout)
    for name in names:
        run = workspace / "completed" / name
        assert (
            manifest_matches(run)
            and rows(run)[f"{name}.log.gz"]["original"]["path"] == f"{name}.log"
        )
        (run / "index.json").read_text()  # It is UTF-8, whatever the names are.
    assert clerk.run("cat", "--", names[0], f"{names[0]}.log").stdout == log
    assert sorted(run["id"] for run in clerk.json("runs", workspace)) == sorted(names)
    assert clerk.codes(workspace) == []

    table = table_rows(workspace)
    assert [len(cells) for cells in table] == [6] * len(names)
    targets = [
        re.fullmatch(r"\[(?:\\.|[^\\\[\]])*\]\(([\w%./~-]+)\)", cells[0])[1] for cells in table
    ]
    assert sorted(os.fsdecode(unquote_to_bytes(target)) for target in targets) == sorted(
        f"completed/{name}/progress.md" for name in names
    )
    for name in names:
        (workspace / "completed" / name / name / name).unlink()
    wait_for(lambda: (workspace / "index.md").read_text().count("**missing**") == len(names))
    assert not CONTROLS.search((workspace / "index.md").read_bytes().decode())
    assert_screens_are_text(clerk, workspace, ("verify", workspace), ("log",), ("show", names[-1]))
    assert not CONTROLS.search(clerk.output())


def test_any_name_serves_for_a_root(clerk, tmp_path):
    run = make_run(tmp_path / f"a b\n\x1b[31m%s{NOT_UTF8}" / "run")
    clerk.configure(**QUICK)
    clerk.start(run.parent)
    assert_seen(run, "later")
    clerk.run("pause", run.parent)
    clerk.run("resume", run.parent)
    assert_screens_are_text(clerk, run.parent, ("sync", run.parent), ("show", run))
    assert clerk.stop() == 0
    assert not CONTROLS.search(clerk.output()) and "Traceback" not in clerk.output()


def test_titles_stay_text(clerk, workspace):
    for number, title in enumerate(TITLES):
        heading = title.replace("\n", " ").encode(errors="replace")
        write(
            workspace / f"run{number:02}/run.json",
            {"status": "running", "title": title, "phase": title},
        )
        write(workspace / f"run{number:02}/progress.md", b"# T\n## " + heading + b"\n")
    clerk.sync(workspace)
    table = table_rows(workspace)
    assert [len(cells) for cells in table] == [6] * len(TITLES)
    for cells in table:
        assert not re.search(
            r"[<>\[\]`*_|]|&(?!amp;|lt;|gt;)", re.sub(r"\\.", "", " ".join(cells[1:]))
        ), cells
    assert not CONTROLS.search((workspace / "index.md").read_bytes().decode())
    shown = [("show", workspace / f"run{number:02}") for number in (7, 13)]
    assert_screens_are_text(clerk, workspace, *shown)
    assert "[red]markup[/red]" in clerk.run("show", workspace / "run11").stdout


DONE = '{"status": "completed", "title": "标题"}'
FINISHED_STATES = {
    "bom": codecs.BOM_UTF8 + DONE.encode(),
    "utf-16": DONE.encode("utf-16"),
    "utf-16-be": codecs.BOM_UTF16_BE + DONE.encode("utf-16-be"),
    "utf-16-no-bom": DONE.encode("utf-16-le"),
    "crlf": DONE.replace(", ", ",\r\n").encode() + b"\r\n",
    "padded": DONE.replace("completed", " Completed ").encode(),
    "full-stop": DONE.replace("completed", "Completed.").encode(),
    "full-width": DONE.replace("completed", "\uff44\uff4f\uff4e\uff45").encode(),
    "upper-keys": DONE.replace("status", "Status").replace("title", "TITLE").encode(),
    "state": DONE.replace("status", "state").encode(),
}
FAULTY_STATES = {
    "empty": b"", "blank": b" \n", "list": b'["done"]', "string": b'"done"', "null": b"null",
    "number": b"1", "half": b'{"status": "do', "typed": b'{"status": ["done"]}',
    "gbk": DONE.encode("gbk"), "nul": b"\0" * 64,
    "long-number": b'{"status": "done", "n": ' + b"9" * 5000 + b"}",
}  # fmt: skip


def test_a_state_file_is_read_however_it_was_saved(clerk, workspace):
    for name, data in FINISHED_STATES.items():
        write(workspace / name / "run.json", data)
    assert clerk.sync(workspace)["findings"] == []
    for name, data in FINISHED_STATES.items():
        assert (workspace / "completed" / name / "run.json").read_bytes() == data
    assert {cells[1] for cells in table_rows(workspace)} == {"标题"}


def test_a_faulty_state_file_is_a_finding_and_its_run_stays(clerk, workspace):
    for name, data in FAULTY_STATES.items():
        write(workspace / name / "run.json", data)
        write(workspace / name / "progress.md", event())
    findings = clerk.sync(workspace)["findings"]
    assert sorted((found["code"], found["path"]) for found in findings) == sorted(
        ("bad-state", f"{workspace}/{name}/run.json") for name in FAULTY_STATES
    )
    for name, data in FAULTY_STATES.items():
        assert (workspace / name / "run.json").read_bytes() == data
        assert manifest_matches(workspace / name)


def test_a_half_written_state_file_becomes_a_finding_by_itself_and_stops_being_one(
    clerk, workspace
):
    clerk.configure(**QUICK)
    clerk.start(workspace)
    write(workspace / "run/run.json", '{"status": "do')
    wait_for(lambda: codes_in_status(clerk) == ["bad-state"])
    write(workspace / "run/run.json", {"status": "done"})
    wait_for(lambda: (workspace / "completed/run").exists() and codes_in_status(clerk) == [])


def test_a_manifest_is_read_however_it_was_saved(clerk, workspace):
    text = '{"schema_version": 1, "artifacts": [{"path": "run.json", "produced_by": "测试"}]}'
    saved = {
        "bom": text.encode("utf-8-sig"),
        "utf-16": text.encode("utf-16"),
        "point": text.replace("1", "1.0"),
        "quoted": text.replace("1", '"1"'),
    }
    for name, data in saved.items():
        make_run(workspace / name, **{"index.json": data})
    assert clerk.sync(workspace)["findings"] == []
    for name in saved:
        assert sorted(os.listdir(workspace / name)) == ["index.json", "run.json"], name
        assert rows(workspace / name)["run.json"]["produced_by"] == "测试" and manifest_matches(
            workspace / name
        )


def test_lines_that_end_in_cr_alone_stay_with_a_finding(clerk, workspace):
    text = "- 2026-01-01T00:00:00Z gate deliver=PASS\rprose that is no part of it\r"
    make_run(workspace / "run", "done", **{"progress.md": text})
    [finding] = clerk.sync(workspace)["findings"]
    assert finding["code"] == "bad-encoding" and "CR alone" in finding["message"]
    assert (workspace / "completed/run/progress.md").read_bytes() == text.encode()


@pytest.mark.parametrize(
    ("obstacle", "code"), [(".state", "not-a-folder"), (".state/events.log/x", "not-a-file")]
)
def test_no_rewrite_begins_while_the_event_log_cannot_be_written(clerk, workspace, obstacle, code):
    make_run(workspace / "run", **{"progress.md": event(), obstacle: "in the way"})
    planned = clerk.sync(workspace, "--dry-run")
    assert [finding["code"] for finding in planned["findings"]] == [code]
    assert clerk.sync(workspace)["findings"] == planned["findings"]
    before = snapshot(workspace), (workspace / "run/progress.md").stat().st_ctime_ns
    assert clerk.sync(workspace)["actions"] == []
    assert (snapshot(workspace), (workspace / "run/progress.md").stat().st_ctime_ns) == before


def test_a_note_spells_out_what_a_title_cannot_show(clerk, workspace):
    write(workspace / "run/run.json", rb'{"status": "running", "title": "cut \ud83d \u001b[2J"}')
    clerk.run("run", "note", workspace / "run", "hello")
    assert (workspace / "run/progress.md").read_text().endswith("cut \\ud83d \\x1b[2J\n- hello\n")


def test_the_c_locale_changes_nothing(clerk, workspace):
    run = make_run(workspace / "登录", **{"café": "text", "progress.md": "# 标题\n"})
    clerk.sync(workspace)
    before = contents(workspace)
    clerk.environment.update(LC_ALL="C", RUNCLERK_HOME=str(clerk.home / "fresh"))
    assert clerk.sync(workspace)["actions"] == [] and contents(workspace) == before
    assert "标题" in clerk.run("show", run).stdout


def test_a_terminal_that_cannot_show_a_title_gets_it_spelled_out(clerk, workspace):
    run = make_run(workspace / "run", **{"progress.md": "# 标题\n"})
    clerk.environment["PYTHONIOENCODING"] = "ascii"
    assert "\\u6807" in clerk.run("show", run).stdout


@pytest.mark.parametrize(
    "value", ["NaN", "1e999", "1.10", "123456789012345678901234567890", '"\\ud800"', "{}"]
)
def test_an_odd_value_in_a_row_is_kept_and_does_not_cause_rewrites(clerk, workspace, value):
    run = make_run(workspace / "run", a="a")
    write(
        run / "index.json",
        f'{{"artifacts": [{{"path": "a", "mine": {value}, "sha": {value}, "size": {value}}}]}}',
    )
    clerk.sync(workspace)
    assert repr(rows(run)["a"]["mine"]) == repr(json.loads(value)) and manifest_matches(run)
    write(run / "a", "a")
    assert [
        action for action in clerk.sync(workspace)["actions"] if action["job"] == "manifest"
    ] == []
