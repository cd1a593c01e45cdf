"""What is compressed, and what never is."""

import gzip
import os
import subprocess

from support import DAY, age, git, make_run, rows, sha, write

LOG = "a line of output\n" * 200


def old_run(folder, *names, days=20):
    run = make_run(folder, "done", **dict.fromkeys(names, LOG))
    age(run, days * DAY)
    return run


def packed(run):
    return sorted(str(path.relative_to(run)).removesuffix(".gz") for path in run.rglob("*.gz"))


def test_only_old_output_is_compressed(clerk, workspace):
    output = ["a.err", "a.log", "a.out", "deep/stdout.txt", "stderr"]
    others = [
        ".state/events.log",
        "notes.md",
        "a.txt",
        "program.out",
        "linked.log",
        "ignored.log",
        "held.log",
    ]
    run = old_run(workspace / "completed/a", *output, *others)
    write(run / "small.log", "x" * 1023)
    (run / "program.out").chmod(0o755)
    (run / "a.log").chmod(0o640)
    (run / "other-name").hardlink_to(run / "linked.log")
    age(run, 20 * DAY)
    before = (run / "a.log").stat()
    young = old_run(workspace / "completed/young", "a.log", days=13)
    active = make_run(workspace / "active-run", **{"a.log": LOG})
    age(active, 20 * DAY)
    clerk.configure(ignore=["ignored.log"])
    with open(run / "held.log", "a"):
        clerk.sync(workspace)

    assert (packed(run), packed(young), packed(active)) == (output, [], [])
    after = (run / "a.log.gz").stat()
    assert (after.st_mode, after.st_mtime_ns) == (before.st_mode, before.st_mtime_ns)
    assert subprocess.check_output(["gzip", "-dc", run / "a.log.gz"], text=True) == LOG
    row = rows(run)["a.log.gz"]
    assert (row["sha"], row["size"]) == (sha(run / "a.log.gz"), after.st_size)
    assert "a.log" not in rows(run)
    assert clerk.run("cat", run, "a.log").stdout == LOG
    assert clerk.codes(workspace) == ["stale"]


def test_an_existing_gz_is_adopted_only_if_it_is_the_same(clerk, workspace):
    run = old_run(workspace / "completed/a", "same.log", "other.log")
    write(run / "same.log.gz", gzip.compress(LOG.encode()))
    theirs = write(run / "other.log.gz", gzip.compress(b"last week")).read_bytes()
    age(run, 20 * DAY)
    assert [item["code"] for item in clerk.sync(workspace)["findings"]] == ["gz-exists"]
    assert (run / "other.log.gz").read_bytes() == theirs
    assert (run / "other.log").read_text() == LOG
    assert not (run / "same.log").exists()
    assert rows(run)["same.log.gz"]["original"]["sha"] == sha(LOG)


def test_git_sees_no_difference(clerk, workspace):
    project = workspace.parent
    git(project, "init")
    write(project / ".gitignore", "*.log\n*.log.gz\nindex.*\n")
    run = old_run(workspace / "completed/a", "ignored [1].log", "tracked.out")
    old_run(workspace / "moving", "tracked.out")
    git(project, "add", ".")
    git(project, "commit", "-m", "Add runs")
    clerk.sync(workspace)
    assert packed(workspace) == ["completed/a/ignored [1].log"]
    assert git(run, "status", "--porcelain", "--untracked-files=all", ".") == ""


def test_verify_looks_inside_a_gz(clerk, workspace):
    run = old_run(workspace / "completed/a", "a.log")
    clerk.sync(workspace)
    good = sha(run / "a.log.gz")
    write(run / "a.log.gz", gzip.compress(b"something else"))
    write(run / "index.json", (run / "index.json").read_text().replace(good, sha(run / "a.log.gz")))
    problem = clerk.json("verify", workspace, code=1)["problems"][0]
    assert (os.path.basename(problem["path"]), problem["code"]) == ("a.log.gz", "changed")
