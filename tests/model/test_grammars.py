"""Which lines of progress.md are machine lines, and that every other byte stays."""

import codecs
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import event, make_run, snapshot, write

from runclerk.model.grammars import machine_spans, without

AT = "- 2026-03-04T05:06:07.089Z"
DEFAULT = ("ralph", "key-value")
SESSION = "\n### 2026-01-08 18:02:36\n**Session 3 started** (model: large)\n"
INIT_KEYS = [
    "intensity", "gate_set", "gate_set_suggestion", "max_iterations",
    "intent", "knowledge_refs", "hot_memory", "map_find",
]  # fmt: skip
RALPH = [
    "init task-login", "init task-登录", "init RALPH-login-20260101", "gate analyze=PASS",
    "gate plan=N/A", "deliver-attempt improved=true", "accept-layer mechanical=PASS",
    "review REV-12", "finding F-003", "rollbackPhase DELIVER→PLAN",
    "setRunStatus IN_PROGRESS→BLOCKED", "archive status=COMPLETED",
    "archive soft path=completed/x", "archive in-place status=COMPLETED", "resume moved",
    "scope in+=[src/a.js]", "scope out+=[docs]", "promoted lite→full", "hot_memory promote",
    "knowledge-contribute written", "knowledge-contribute skipped",
    "knowledge-contribute hook", "instruction-correction count=2", "gate-issue error",
    "gate-issue warning", "gate-issue info",
]  # fmt: skip
PROSE_AFTER_A_TIME = [
    "init", "init the database", "init task-", "gate", "gate keeping is hard",
    "gate analyze=passable", "deliver-attempt went well", "accept-layer needs thought",
    "review the login flow", "review REV-", "review REV-1a", "finding a bug", "finding F-x",
    "rollbackPhase was used", "setRunStatus by hand", "archive the old logs",
    "archive soft toys", "resume work", "resume movedness", "scope is too wide",
    "promoted to lead", "hot_memory promoted", "knowledge-contribute later",
    "instruction-correction needed", "gate-issue errors abound", "Review REV-1",
    "Init task-login", "DELIVER: wrote the handler", "VERIFY: exit=0",
]  # fmt: skip


def moved(text, grammars=DEFAULT, patterns=(), *, complete=False):
    data = text.encode()
    return b"".join(
        data[start:end] for start, end in machine_spans(data, grammars, patterns, complete=complete)
    ).decode()


@pytest.mark.parametrize("line", RALPH)
def test_a_ralph_event_moves_with_whatever_follows_it(line):
    for record in (f"{AT} {line}\n", f"{AT} {line} phase=PLAN and 自由 text\r\n"):
        assert moved(f"before\n{record}after\n", ("ralph",)) == record


@pytest.mark.parametrize("words", PROSE_AFTER_A_TIME)
def test_a_time_and_a_word_alone_prove_nothing(words):
    assert moved(f"{AT} {words}\n", ("ralph",)) == ""
    assert moved(f"{AT} {words} today\n") == ""


@pytest.mark.parametrize(
    "words",
    [
        "step n=1",
        "tool.call name=grep ms=12",
        'retry-2 why="it timed out" n=3',
        "a b= c=d ",
        "note text=中文",
    ],
)
def test_a_key_value_event_moves(words):
    assert moved(f"{AT} {words}\n", ("key-value",)) == f"{AT} {words}\n"
    assert moved(f"{AT} {words}\n", ("ralph", "session-log")) == ""


@pytest.mark.parametrize(
    "words",
    [
        "step", "n=1", "Step n=1", "set n=1 and it worked", "we set n=1", "step =1",
        "step: n=1", 'step a="b c',
        "set retries=3，然后\u3000再试", "set n=1\u00a0and\u00a0it\u00a0worked", "step n=1\rprose",
    ],
)  # fmt: skip
def test_key_value_takes_pairs_and_nothing_else(words):
    assert moved(f"{AT} {words}\n") == ""


@pytest.mark.parametrize(
    "time", ["05:06:07Z", "05:06:07.123456789Z", "05:06:07+08:00", "05:06:07.5-03:30"]
)
def test_each_form_of_timestamp_counts(time):
    assert moved(line := f"- 2026-03-04T{time} step n=1\n") == line


@pytest.mark.parametrize(
    "start",
    [
        "- 2026-03-04", "- 2026-03-04T05:06Z", "- 2026-03-04T05:06:07",
        "- 2026-03-04 05:06:07Z", "-", AT[2:],
        f"*{AT[1:]}", f" {AT}", f"    {AT}", f"\t{AT}", f"> {AT}", f">{AT}", f"see {AT}", f"{AT}:",
    ],
)  # fmt: skip
def test_any_other_start_stays(start):
    assert moved(f"{start} step n=1\n{start} gate plan=PASS\n") == ""


@pytest.mark.parametrize("key", INIT_KEYS)
def test_an_init_key_moves_only_in_the_block_under_an_init(key):
    init, line = f"{AT} init task-x\n", f"- {key}: some value\n"
    assert moved(init + line + line) == init + line + line
    assert moved(line) == moved(f"- init: A title\n{line}") == ""
    for gap in ("\n", "prose\n", "- failed_must: M1\n"):
        assert moved(init + gap + line) == init
    assert moved(event() + line) == event()


@pytest.mark.parametrize(
    "line",
    [
        "- init: A title", "- user_correction: no", "- failed_must: M1",
        "- failed_evidence_class: test",
        "- over_claimed: yes", "the second line of a reason",
    ],
)  # fmt: skip
def test_notes_under_an_event_stay(line):
    for record in (
        f"{AT} init task-x\n",
        f"{AT} rollbackPhase DELIVER→PLAN reason=the first line\n",
    ):
        assert moved(f"{record}{line}\n") == record


@pytest.mark.parametrize(
    ("opening", "closing"),
    [("```", "```"), ("~~~", "~~~"), ("```text", "`````"), ("````\n```", "````"),
    ("```\n~~~", "```"),
     ("   ```", " ```  "), ("```\n``` no", "```"), ("```\r", "```\r"), ("```\n    ```", "```")],
)  # fmt: skip
def test_a_fence_shields_its_lines(opening, closing):
    assert moved(f"{event(1)}{opening}\n{event(2)}{closing}\n{event(3)}") == event(1) + event(3)
    assert moved(f"\ufeff{opening}\n{event(2)}") == ""


@pytest.mark.parametrize("line", ["```inline``` code", "``", "    ```", "text ```", "> ```"])
def test_what_only_looks_like_a_fence_shields_nothing(line):
    assert moved(f"{line}\n{event()}") == event()


@pytest.mark.parametrize("marker", ["- ", "* ", "1. ", "10. "])
def test_a_fence_that_opens_on_a_list_marker_does_not_turn_later_fences_inside_out(marker):
    indent = " " * len(marker)
    listed = f"{marker}```sh\n{indent}make\n{indent}```\n"
    assert moved(f"{listed}{event(1)}```\n{event(2)}```\n{event(3)}") == event(1) + event(3)


def test_an_unterminated_record_waits_for_the_run_to_finish():
    for record in (event().rstrip(), f"{AT} init task-x\n- intent: half", SESSION.rstrip()):
        grammars = (*DEFAULT, "session-log")
        assert moved(event(7) + record, grammars) == event(7)
        assert moved(event(7) + record, grammars, complete=True) == event(7) + record


@pytest.mark.parametrize(
    "record", [SESSION, SESSION.replace("started", "ended"), SESSION.replace("\n", "\r\n")]
)
def test_a_session_record_moves_whole_and_only_when_asked_for(record):
    assert moved(f"prose\n{record}{record}\nmore\n", ("session-log",)) == record * 2
    assert moved(f"prose\n{record}") == ""


@pytest.mark.parametrize(
    "rest", ["", "Fixed the login.\n", "\n**Session 3 started**\n", "**Session three started**\n"]
)
def test_a_dated_heading_over_anything_else_stays(rest):
    assert moved(f"\n### 2026-01-08 18:02:36\n{rest}", ("session-log",), complete=True) == ""


def test_a_users_pattern_takes_whole_lines_outside_fences_quotes_and_indents():
    text = (
        "[hook] 一\r\n> [hook] b\n  [hook] c\n```\n[hook] d\n```\nsaid [hook] e\n"
        + event()
        + "[hook] open"
    )
    assert moved(text, (), (r"^\[hook\] .$",)) == "[hook] 一\r\n"
    assert moved(text, DEFAULT, (r"\[hook\]", "step")) == "[hook] 一\r\nsaid [hook] e\n" + event()


def test_the_settings_choose_the_grammars(clerk, workspace):
    clerk.configure(event_grammars=["session-log"], event_patterns=[r"^\[hook\]"])
    run = make_run(
        workspace / "run", **{"progress.md": f"# Title\n{SESSION}{event()}[hook] ran\nprose\n"}
    )
    clerk.sync(workspace)
    assert (run / "progress.md").read_text() == f"# Title\n{event()}prose\n"
    assert (run / ".state/events.log").read_text() == f"{SESSION}[hook] ran\n"


E1, E2 = event(1).encode(), event(2).encode()
CRLF = event(3).encode().replace(b"\n", b"\r\n")
GBK = "# 进度\n说明\n".encode("gbk")
FILES = {
    "bom": (codecs.BOM_UTF8 + b"# T\n" + E1, codecs.BOM_UTF8 + b"# T\n", E1),
    "bom-on-an-event": (codecs.BOM_UTF8 + E1 + b"a\n", codecs.BOM_UTF8 + b"a\n", E1),
    "crlf": (b"# T\r\n" + CRLF + b"a\r\n", b"# T\r\na\r\n", CRLF),
    "mixed": (b"a\r\n" + E1 + b"b\rc\n" + CRLF + b"d\n\r", b"a\r\nb\rc\nd\n\r", E1 + CRLF),
    "gbk": (GBK + E1 + GBK, GBK + GBK, E1),
    "gbk-in-an-event": (b"a\n" + E1[:-1] + b"\xbd\xf8\n", b"a\n", E1[:-1] + b"\xbd\xf8\n"),
    "nul-and-form-feed": (b"\0\x0c\x85\n" + E1 + b"a\x0c" + E2, b"\0\x0c\x85\na\x0c" + E2, E1),
    "unclosed-fence": (E1 + b"```\n" + E2, b"```\n" + E2, E1),
    "open-prose": (E1 + b"no newline", b"no newline", E1),
    "open-event": (E1 + E2[:-1], E2[:-1], E1),
    "timestamped-prose": (f"{AT} fixed it\n".encode() + E1, f"{AT} fixed it\n".encode(), E1),
    "only-events": (E1 + E2, b"", E1 + E2),
}


@pytest.mark.parametrize("lease", [True, False])
def test_every_other_byte_of_an_odd_file_stays(clerk, workspace, lease):
    clerk.configure(lease=lease)
    for name, (before, _, _) in FILES.items():
        make_run(workspace / name, **{"progress.md": before})
    (finding,) = clerk.sync(workspace)["findings"]
    assert (finding["code"], finding["path"]) == ("bad-encoding", f"{workspace}/gbk/progress.md")
    for name, (_, after, log) in FILES.items():
        assert (workspace / name / "progress.md").read_bytes() == after, name
        assert (workspace / name / ".state/events.log").read_bytes() == log, name
    assert (
        "进度" not in (workspace / "index.md").read_text()
    )  # It decodes, so no raw GBK reached it.
    if lease:
        before = snapshot(workspace)
        assert clerk.sync(workspace)["actions"] == [] and snapshot(workspace) == before


def test_an_open_last_line_moves_once_the_run_is_finished(clerk, workspace):
    run = make_run(workspace / "run", **{"progress.md": b"a\n" + E1[:-1]})
    clerk.sync(workspace)
    assert not (run / ".state").exists()
    write(run / "run.json", json.dumps({"status": "done"}))
    clerk.sync(workspace)
    assert (workspace / "completed/run/progress.md").read_bytes() == b"a\n"
    assert (workspace / "completed/run/.state/events.log").read_bytes() == E1


def test_a_narrative_in_utf16_stays_and_is_a_finding(clerk, workspace):
    data = f"# T\n{event()}".encode("utf-16")
    run = make_run(workspace / "run", **{"progress.md": data})
    assert [finding["code"] for finding in clerk.sync(workspace)["findings"]] == ["bad-encoding"]
    assert (run / "progress.md").read_bytes() == data


PIECES = [
    E1,
    CRLF,
    E1[:20],
    b"```\n",
    b"~~~\n",
    b"\n",
    b"\r",
    b"  ",
    b"> ",
    b"- ",
    b"\xff",
    b"prose\n",
    SESSION.encode(),
]


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from(PIECES)).map(b"".join), st.booleans())
def test_spans_are_whole_lines_and_nothing_is_lost_or_doubled(data, complete):
    spans = machine_spans(data, (*DEFAULT, "session-log"), ("^prose",), complete=complete)
    for start, end in spans:
        assert start == 0 or data[start - 1] == ord("\n")
        assert data[end - 1] == ord("\n") or (complete and end == len(data))
    taken = b"".join(data[start:end] for start, end in spans)
    assert sorted(without(data, spans) + taken) == sorted(data)
