"""`grep`, through moves and compression."""

import gzip
import os
import re
from random import Random

import pytest
from support import DAY, age, make_run, write
from support.launchers import capped

from runclerk.model import line_search
from runclerk.model.line_search import LineSearch


def test_it_names_run_file_and_line_wherever_they_are(clerk, workspace):
    age(
        make_run(workspace / "old", "done", **{"out/test.log": "fine\n" * 500 + "an Error\n"}),
        30 * DAY,
    )
    run = make_run(
        workspace / "new",
        **{"notes.md": "\ufeffError\tfirst\r\n\x1b[2JError\r\n", "core": b"\0\1\0Error in\0x\n"},
    )
    os.mkfifo(run / "pipe")
    (run / "link").symlink_to(write(workspace.parent / "outside", "Error\n"))
    clerk.sync(workspace)
    assert (workspace / "completed/old/out/test.log.gz").exists()
    assert clerk.run("grep", "Error", workspace).stdout.splitlines() == [
        "old:out/test.log:501:an Error",
        "new:core:1:Error in",
        "new:notes.md:1:Error\tfirst",
        "new:notes.md:2:\\x1b[2JError",
    ]
    assert clerk.run("grep", "-il", "error$", workspace).stdout.split() == [
        "old:out/test.log",
        "new:notes.md",
    ]
    where = {"id": "new", "path": str(run), "workspace": str(workspace), "file": "notes.md"}
    assert clerk.json("grep", "^Error", workspace, code=0) == [
        {**where, "line": 1, "text": "Error\tfirst"}
    ]
    assert clerk.json("grep", "sha", workspace, code=1) == []


@pytest.mark.parametrize("place", ["runs/{}", ".planning/{}"])
def test_a_root_may_be_one_run(clerk, tmp_path, place):
    for name in "ab":
        make_run(tmp_path / "shop" / place.format(name), **{"task_plan.md": "needle\n"})
    assert (
        clerk.run("grep", "needle", tmp_path / "shop" / place.format("a")).stdout
        == "a:task_plan.md:1:needle\n"
    )


def test_bad_input_is_named_and_stops_nothing_else(clerk, workspace):
    make_run(workspace / "a", **{"broken.gz": "not gzip", "notes": "text\n"})
    done = clerk.run("grep", "text", workspace, code=2)
    assert done.stdout == "a:notes:1:text\n" and "broken.gz" in done.stderr
    for pattern in ("a{99999999999}", "(" * 2000 + ")" * 2000):
        assert "not a regular expression" in clerk.run("grep", pattern, workspace, code=2).stderr
    clerk.configure([workspace, workspace.with_name("away")])
    assert "away: this folder is not there" in clerk.run("grep", "absent", code=2).stderr


def test_a_file_larger_than_memory_is_streamed(clerk, workspace):
    piece = gzip.compress(b"x" * (10 << 20), 1)
    make_run(workspace / "a", **{"one-line.log.gz": piece * 20 + gzip.compress(b"\nneedle\n")})
    assert (
        clerk.run("grep", "needle", workspace, command=capped(150)).stdout
        == "a:one-line.log:2:needle\n"
    )


@pytest.mark.parametrize("ignore_case", [False, True])
def test_the_fast_search_finds_what_a_line_by_line_one_does(ignore_case):
    random = Random(3)
    words = ["abc", "ABC", "abd", "xyz", "é", "É", " ", "\n", "\n", "\r\n"]
    parts = [
        "abc",
        "abd",
        "xyz",
        "é",
        "(abc|xyz)",
        "(abc|)",
        "(?:xyz)?",
        "(?i:ABD)",
        "(?!abc)",
        "c*",
        "^",
        "$",
        "|",
        ".",
    ]
    for _ in range(500):
        pattern, text = "".join(random.choices(parts, k=3)), "".join(random.choices(words, k=30))
        data, step = text.encode(), random.randint(1, 40)
        lines = enumerate(
            (line.removesuffix("\r") for line in text.removesuffix("\n").split("\n")), 1
        )
        expected = [
            (number, line) for number, line in lines if re.search(pattern, line, re.I * ignore_case)
        ]
        chunks = (data[start : start + step] for start in range(0, len(data), step))
        assert list(LineSearch(pattern, ignore_case=ignore_case).matches(chunks)) == expected, (
            pattern
        )


def test_a_long_line_gives_the_answer_that_a_short_one_would(monkeypatch):
    monkeypatch.setattr(line_search, "_LONGEST_LINE", 64)
    monkeypatch.setattr(line_search, "_OVERLAP", 32)
    random = Random(5)
    for _ in range(1000):
        pattern = random.choice(["xéz", "^a", "^S", "a$", "z$", r"a\b", "(?<!a)a", "(?i)XÉZ"])
        before = "a" * random.randrange(300)
        after = "a" * random.choice([0, random.randrange(300)])
        line = f"S{before}{random.choice(['xéz', ''])}{after}"
        data, step = f"{line}\r\nxéz\n".encode(), random.randint(1, 60)
        chunks = (data[start : start + step] for start in range(0, len(data), step))
        found = [number for number, _ in LineSearch(pattern, ignore_case=False).matches(chunks)]
        expected = [n for n, text in enumerate([line, "xéz"], 1) if re.search(pattern, text)]
        assert found == expected, (pattern, line, step)


def test_a_match_that_may_span_the_pieces_of_a_line_is_not_denied():
    chunks = [b"begin", *[b"x" * (1 << 20)] * 12, b"end\n"]
    assert list(LineSearch("absent.*end", ignore_case=False).matches(chunks)) == []
    with pytest.raises(line_search.LineTooLong, match="line 1"):
        list(LineSearch("begin.*end", ignore_case=False).matches(chunks))
