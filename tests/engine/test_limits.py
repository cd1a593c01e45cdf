"""Past a limit there is a quick finding, under a memory cap. Artifacts have no limit."""

import json
import os
from pathlib import Path

import pytest
from support import QUICK, event, linux_only, make_run, manifest_matches, rows, sha, wait_for, write
from support.launchers import assert_seen, capped, peak_mebibytes

from runclerk.storage import documents

pytestmark = linux_only
MIB, GIB = 1 << 20, 1 << 30
CAP = 400
LAYOUTS = {
    kind: {"state_file": f"state.{kind}", "finished_values": ["done"]}
    for kind in ("json", "yaml", "toml")
}


def sparse(path, size, start=b""):
    os.truncate(write(path, start), size)


def findings_of(clerk, workspace, *arguments, cap=CAP):
    done = clerk.run(
        "sync", workspace, *arguments, "--now", "--json", command=capped(cap), timeout=100
    )
    return sorted(
        (os.path.relpath(found["path"], workspace), found["code"])
        for found in json.loads(done.stdout)["findings"]
    )


def test_a_file_over_its_limit_is_a_finding_and_is_still_indexed(clerk, workspace):
    sizes = {"run.json": 16 * MIB + 1, "progress.md": 64 * MIB + 1, "index.json": 17 * MIB}
    for name, size in sizes.items():
        sparse(workspace / name.replace(".", "-") / name, size, event().encode())
    good = make_run(workspace / "good", **{"progress.md": event()})
    assert findings_of(clerk, workspace, cap=100) == [
        (f"{name.replace('.', '-')}/{name}", "too-large") for name in sorted(sizes)
    ]
    for name, size in sizes.items():
        assert (workspace / name.replace(".", "-") / name).stat().st_size == size
    assert all(
        manifest_matches(run) for run in (good, workspace / "run-json", workspace / "progress-md")
    )
    for name in ("run-json", "progress-md", "index-json"):
        clerk.run("show", workspace / name, command=capped(100), code=None)


def test_files_at_their_limits_are_served(clerk, workspace):
    write(workspace / "run/run.json", b'{"status": "done"}'.ljust(16 * MIB))
    prose = (b"prose " * 100 + b"\n") * 100_000
    prose = prose.ljust(64 * MIB - len(event()) - 1) + b"\n"
    write(workspace / "run/progress.md", event().encode() + prose)
    assert findings_of(clerk, workspace, cap=256) == []
    assert sha(workspace / "completed/run/progress.md") == sha(prose)


def test_cleaning_a_narrative_of_only_machine_lines_takes_under_four_times_its_size(
    clerk, workspace
):
    lines = event().encode() * (32 * MIB // len(event()))
    run = make_run(workspace / "run", **{"progress.md": lines})
    assert findings_of(clerk, workspace, cap=4 * 32) == []
    assert (run / "progress.md").read_bytes() == b"" and sha(run / ".state/events.log") == sha(
        lines
    )


def test_a_huge_index_md_is_someone_elses(clerk, workspace):
    make_run(workspace / "run")
    sparse(workspace / "index.md", 10 * GIB)
    assert findings_of(clerk, workspace, cap=100) == []
    assert (workspace / "index.runclerk.md").exists()


def laughs():
    lines = (f"a{level}: &a{level} [{', '.join([f'*a{level - 1}'] * 9)}]" for level in range(1, 11))
    return "\n".join(["a0: &a0 [x]", *lines, "status: *a10"])


BOMBS = {
    "json": {
        "lists": lambda: "[" * 400_000,
        "objects": lambda: '{"a":' * 101 + "1" + "}" * 101,
        "wide": lambda: '{"status": "done", "a": [' + "[]," * 5_000_000 + "1]}",
        "strings": lambda: '{"status": "done", "a": [' + '"é中",' * 2_000_000 + "1]}",
    },
    "yaml": {
        "laughs": laughs,
        "cycle": lambda: "status: &a [*a]",
        "lists": lambda: "[" * 1_000_000,
        "wide": lambda: "- 1\n" * 4_000_000,
        "sixties": lambda: "status: " + "1:" * 2_000_000 + "1",
        "tag": lambda: "status: !!python/object/apply:os.getpid []",
        "bool": lambda: "status: !!bool perhaps",
        "int": lambda: 'status: !!int ""',
    },
    "toml": {
        "lists": lambda: "a = " + "[" * 1_000_000,
        "dotted": lambda: "a." * 100_000 + "a = 1",
        "table": lambda: "[" + "a." * 1_000_000 + "a]",
        "wide": lambda: "".join(f"[t{number}.a.a.a.a.a.a]\n" for number in range(600_000)),
    },
}


@pytest.mark.parametrize("kind", BOMBS)
def test_a_document_that_would_swell_is_a_finding(clerk, workspace, kind):
    clerk.configure(layouts=LAYOUTS)
    for name, make in BOMBS[kind].items():
        write(workspace / name / f"state.{kind}", make())
    expected = [(f"{name}/state.{kind}", "bad-state") for name in sorted(BOMBS[kind])]
    assert findings_of(clerk, workspace, "--layout", kind, cap=200) == expected


def test_documents_within_the_limits_parse():
    assert documents.parse("a.json", b"[" * 100 + b"]" * 100)
    assert documents.parse("a.json", b'["' + b"[{," * 1_000_000 + b'"]') == ["[{," * 1_000_000]
    assert (
        documents.parse("a.yaml", b"a: &a [1:30]\nb: [" + b"*a, " * 100 + b"]")["b"] == [[90]] * 100
    )
    assert documents.parse("a.toml", b'a.b.c = "' + b"A sentence. " * 999 + b'"') == {
        "a": {"b": {"c": "A sentence. " * 999}}
    }


def test_a_manifest_that_nests_too_deeply_is_left_alone(clerk, workspace):
    data = '{"artifacts": [{"path": "run.json", "mine": ' + "[" * 500 + "]" * 500 + "}]}"
    run = make_run(workspace / "run", **{"index.json": data})
    assert findings_of(clerk, workspace) == [("run/index.json", "bad-manifest")]
    assert (run / "index.json").read_text() == data


def test_a_narrative_of_nothing_but_headings_stays_under_the_cap(clerk, workspace):
    make_run(
        workspace / "run", **{"progress.md": b"# First\n" + b"# a\n" * 3_000_000 + b"## Last\n"}
    )
    assert findings_of(clerk, workspace, cap=200) == []
    assert "| First | running | Last |" in (workspace / "index.md").read_text()


def test_long_lines_that_nearly_match_are_read_in_linear_time(clerk, workspace):
    clerk.configure(event_grammars=["ralph", "key-value", "session-log"], event_patterns=["^hook"])
    start = event().partition(" step")[0]
    tails = [
        "step" + " a=b" * 200_000 + " prose",
        "step" + ' a="b' * 200_000 + " .",
        "init task-" + "a" * MIB + "\rb",
    ]
    tails += [
        "gate " + "a" * MIB,
        "gate a=" + "A" * MIB + "a .",
        "archive " + "a" * MIB,
        "step" + " " * MIB + ".",
    ]
    data = (
        "".join(f"{start} {tail}\n" for tail in tails) + "#" + " " * MIB + "\n" + "`" * MIB + "a`\n"
    )
    run = make_run(workspace / "run", **{"progress.md": data + event()})
    assert findings_of(clerk, workspace, cap=200) == []
    assert sha(run / "progress.md") == sha(data)


def test_folders_past_the_depth_limit_are_one_finding(clerk, workspace):
    run = make_run(
        workspace / "run", **{"d/" * 64 + "last": "seen", "d/" * 200 + "deeper": "unseen"}
    )
    assert findings_of(clerk, workspace) == [("run" + "/d" * 65, "too-deep")]
    assert list(rows(run)) == ["d/" * 64 + "last", "run.json"]


def test_a_path_longer_than_the_system_allows_is_indexed(clerk, workspace):
    run = make_run(workspace / "run", "done")
    folder = os.open(run, os.O_RDONLY)
    for _ in range(30):
        os.mkdir("n" * 200, dir_fd=folder)
        folder, parent = os.open("n" * 200, os.O_RDONLY, dir_fd=folder), folder
        os.close(parent)
    os.close(os.open("file", os.O_CREAT, dir_fd=folder))
    os.close(folder)
    assert findings_of(clerk, workspace) == []
    assert rows(workspace / "completed/run")[f"{'n' * 200}/" * 30 + "file"]["sha"] == sha("")


def open_files(process):
    return {os.path.realpath(link) for link in Path(f"/proc/{process.pid}/fd").iterdir()}


@pytest.mark.parametrize("count", [1, 6])
def test_huge_files_hold_up_nothing_else(clerk, workspace, count):
    """Each is a sparse terabyte, so that no machine finishes one while the test runs."""
    clerk.configure(**QUICK)
    run, other = make_run(workspace / "run"), make_run(workspace / "other")
    daemon = clerk.start(workspace)
    for number in range(count):
        sparse(run / f"huge{number}", 1000 * GIB)
    wait_for(lambda: any("/run/huge" in path for path in open_files(daemon)))

    assert_seen(other, "small")
    assert_seen(run, "small")
    write(run / "progress.md", event())
    wait_for(lambda: (run / ".state/events.log").read_text() == event())
    write(other / "large", b"x" * 5 * MIB)
    write(other / "run.json", {"status": "done"})
    wait_for(lambda: manifest_matches(workspace / "completed/other"))
    wait_for(lambda: "completed/other" in (workspace / "index.md").read_text())

    assert "huge0" not in rows(run) and peak_mebibytes(daemon) < 200
    clerk.run("pause")
    wait_for(lambda: not any("/run/huge" in path for path in open_files(daemon)))
    clerk.run("resume")
    wait_for(lambda: any("/run/huge" in path for path in open_files(daemon)))
    clerk.run("stop")
    assert daemon.wait(30) == 0
    for path in run.glob("huge*"):
        path.unlink()
