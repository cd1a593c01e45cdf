"""Versions, and the commands that list, compare and restore them."""

import json
import os
import shutil
import subprocess

from support import append, contents, event, git, make_run, sha, snapshot, write
from support.layouts import devloop_project, plan, put
from support.tool_projects import PRD, project_with

ODD = b"\xff\xfe#\x00 \x00\r\n\x00\x80 no newline"


def versions(clerk, run, *file):
    return [
        (row["file"], row["version"], row["sha"])
        for row in clerk.json("history", run, *file, code=0)
    ]


def deleted(clerk, *root):
    return [row["path"] for row in clerk.json("runs", "--deleted", *root, code=0)]


def test_each_version_comes_back_byte_for_byte(clerk, workspace):
    others = {"out/test.log": "x", "big.md": "x" * (2**20 + 1), "notes/Idea.MD": "idea\n"}
    run, texts = make_run(workspace / "a", **others), [b"one\n", b"one\ntwo\n", ODD, b"", b"one\n"]
    for text in texts:
        write(run / "task_plan.md", text)
        clerk.sync(workspace)
    listed = clerk.json("history", run)
    assert {row["file"] for row in listed} == {"notes/Idea.MD", "run.json", "task_plan.md"}
    assert [row["time"] for row in listed] == sorted(row["time"] for row in listed)
    plans = [
        (row["version"], row["size"], row["sha"]) for row in listed if row["file"] == "task_plan.md"
    ]
    assert plans == [(number, len(text), sha(text)) for number, text in enumerate(texts, 1)]
    for number in (2, 3):
        assert (
            clerk.run("cat", run, "task_plan.md", "--at", number, encoding=None).stdout
            == texts[number - 1]
        )
    assert "versions 1 to 5" in clerk.run("cat", run, "task_plan.md", "--at", 6, code=1).stderr
    assert 'did you mean "task_plan.md"' in clerk.run("history", run, "taskplan.md", code=1).stderr
    store = clerk.home / "state/history"
    assert {path.stat().st_mode & 0o077 for path in (store, *store.iterdir())} == {0}


def test_diff_goes_from_the_version_before_or_from_an_age(clerk, workspace, tmp_path):
    run = make_run(workspace / "a", **{"notes.md": "one\n"})
    os.utime(run / "notes.md", (1, 1))
    for text in ("", "two\n", "three"):
        append(run / "notes.md", text)
        clerk.sync(workspace)
    shown = clerk.run("diff", run).stdout
    assert shown.endswith("@@ -1,2 +1,3 @@\n one\n two\n+three\n\\ No newline at end of file\n")
    assert shown.count("+++") == 1
    write(tmp_path / "notes.md", "one\n")
    patch = clerk.run("diff", run, "notes.md", "--since", "2h").stdout
    subprocess.run(["git", "apply"], input=patch, text=True, cwd=tmp_path, check=True)
    assert (tmp_path / "notes.md").read_text() == "one\ntwo\nthree"


def test_restore_keeps_what_it_replaces_and_spares_a_file_in_use(clerk, workspace):
    run = make_run(workspace / "a", **{"notes.md": "first\n"})
    clerk.sync(workspace)
    unseen = "too long for a version of its own\n" * 40_000
    write(run / "notes.md", unseen)
    with open(run / "notes.md", "a"):
        assert "open for writing" in clerk.run("restore", run, "notes.md", code=1).stderr
    assert (run / "notes.md").read_text() == unseen
    clerk.run("restore", run, "notes.md")
    assert (run / "notes.md").read_text() == "first\n"
    clerk.run("restore", run, "notes.md", "--at", 2)
    assert (run / "notes.md").read_text() == unseen
    assert "not a path inside" in clerk.run("restore", run, "../b/notes.md", code=2).stderr


def test_an_agents_version_is_kept_from_before_its_cleaning_and_logs_nothing_twice(
    clerk, workspace
):
    first, later = "# A\n" + event(1) + "note\n" + event(2), "".join(map(event, range(3, 1200)))
    run = make_run(workspace / "a", **{"progress.md": first})
    clerk.sync(workspace)
    assert [row[2] for row in versions(clerk, run, "progress.md")] == [
        sha(first),
        sha("# A\nnote\n"),
    ]
    append(run / "progress.md", later)  # More than the events job remembers.
    clerk.sync(workspace)
    for with_the_run in (False, True):
        if with_the_run:
            shutil.rmtree(run)
            clerk.run("restore", run)
        clerk.run("restore", run, "progress.md", "--at", 1)
        assert (run / "progress.md").read_text() == first
        append(run / "progress.md", last := event(2000 + with_the_run))
        assert not clerk.sync(workspace)["findings"]
        later += last
        assert (run / "progress.md").read_text() == "# A\nnote\n"
        assert (run / ".state/events.log").read_text() == event(1) + event(2) + later


def test_history_follows_moves_and_renames(clerk, workspace):
    clerk.configure([workspace])
    for name in "abc":
        make_run(workspace / name, **{"notes.md": name})
    clerk.sync()
    make_run(workspace / "a", "done", **{"notes.md": "a2"})
    (workspace / "b").rename(workspace / "renamed")
    assert deleted(clerk) == []
    make_run(workspace / "b", **{"notes.md": "another"})
    clerk.sync()
    shutil.rmtree(workspace / "c")
    (workspace / "renamed").rename(workspace / "c")
    clerk.sync()
    assert (workspace / "completed/a").is_dir()
    wanted = {"a": ["a", "a2"], "b": ["another"], "c": ["b"]}
    for name, texts in wanted.items():
        assert [row[2] for row in versions(clerk, name, "notes.md")] == [*map(sha, texts)]
    (displaced,) = deleted(clerk)
    assert clerk.run("cat", displaced, "notes.md", "--at", 1).stdout == "c"


def test_a_deleted_workspace_is_listed_and_restored(clerk, workspace):
    run = make_run(workspace / "a", **{"progress.md": "# A\n", "deep/er/notes.md": ODD})
    (run / "progress.md").chmod(0o600)
    before = contents(run)
    clerk.sync(workspace)
    shutil.rmtree(workspace)
    assert deleted(clerk, workspace) == [str(run)]
    assert deleted(clerk, workspace.with_name("other")) == []
    assert len(clerk.json("restore", "a", code=0)) == 3
    assert contents(run) == before
    assert (run / "progress.md").stat().st_mode & 0o777 == 0o600
    assert deleted(clerk) == []


def test_observed_runs_outlive_git_and_their_tools(clerk, tmp_path):
    project = project_with(tmp_path, "gsd", "openspec", "ralph-loop")
    git(project, "add", "src", "prd.json")
    git(project, "commit", "-m", "Begin")
    git(project, "worktree", "add", worktree := tmp_path.resolve() / "elsewhere")
    write(worktree / ".kiro/specs/cart/tasks.md", "- [ ] 1. a\n")
    clerk.configure([project])
    untouched = snapshot(project / ".planning")
    clerk.sync()
    assert snapshot(project / ".planning") == untouched

    changes = project / "openspec/changes"
    (changes / "idea").rename(changes / "archive/2026-02-01-idea")
    shutil.move(
        shutil.copytree(changes / "own", tmp_path / "copy"), changes / "archive/2026-02-01-own"
    )
    shutil.rmtree(changes / "own")
    write(changes / "archive/2026-02-01-own/steps/web/tasks.md", "- [x] b\n")
    write(project / "prd.json", {**PRD, "branchName": "ralph/next"})
    clerk.sync()
    kept = {row[:2] for row in versions(clerk, "2026-02-01-own")}
    assert {("steps/web/tasks.md", 2), (".openspec.yaml", 1)} < kept
    assert deleted(clerk) == []
    clerk.run("restore", project, "prd.json")
    assert json.loads((project / "prd.json").read_text()) == PRD

    phase = project / ".planning/phases/02-tax"
    before = contents(phase)
    git(project, "worktree", "remove", "--force", worktree)
    git(project, "clean", "-xfd")
    assert {str(phase), str(worktree / ".kiro/specs/cart")} < {*deleted(clerk, project)}
    clerk.run("restore", "02-tax")
    clerk.run("restore", worktree / ".kiro/specs/cart")
    assert contents(phase) == before
    assert contents(worktree) == {".kiro/specs/cart/tasks.md": b"- [ ] 1. a\n"}
    assert not [*project.rglob(".runclerk"), *worktree.rglob(".runclerk")]


def test_a_files_path_names_it_even_when_it_has_gone(clerk, tmp_path):
    project = project_with(tmp_path, "ralph-loop")
    write(project / "task_plan.md", "### Phase 1\n")  # A second run in the same folder.
    run = make_run(project / "runs/a", **{"notes/idea.md": "one\n"})
    clerk.sync(project)
    for path in (run / "notes/idea.md", project / "prd.json", project / "task_plan.md"):
        text = path.read_text()
        write(path, f"{text} ")
        clerk.run("restore", path.name, cwd=path.parent)
        assert path.read_text() == text
        shutil.rmtree(run) if run in path.parents else path.unlink()
        assert len(clerk.json("history", path)) == 3
        clerk.run("restore", path)
        assert path.read_text() == text


def test_a_deleted_run_is_found_by_its_unit_and_id(clerk, tmp_path):
    project = devloop_project(tmp_path.resolve() / "loop")
    for unit in ("auth-be", "cart"):
        write(project / "units" / unit / "runs/run-20260513-0731/notes.md", unit)
    clerk.sync(tmp_path / "loop")
    shutil.rmtree(project / "units/cart")
    clerk.run("restore", "cart/run-20260513-0731")
    assert (project / "units/cart/runs/run-20260513-0731/notes.md").read_text() == "cart"


def test_a_deleted_run_is_found_in_either_unicode_form(clerk, workspace):
    run = make_run(workspace / "cafe\u0301", **{"notes.md": "kept"})
    clerk.sync(workspace)
    shutil.rmtree(run)
    clerk.run("restore", "caf\xe9")
    assert (run / "notes.md").read_text() == "kept"


def test_a_folder_that_lost_its_plan_goes_on_getting_versions(clerk, tmp_path):
    files = {f"{name}/task_plan.md": plan("pending") for name in ("dark", "light")}
    planning = put(
        tmp_path.resolve() / "shop/.planning",
        {**files, "dark/progress.md": "one\n", "misc/a.md": "a\n"},
    )
    clerk.sync(planning.parent)
    (planning / "dark/task_plan.md").unlink()
    for text in ("one\ntwo\n", "gone\n"):
        write(planning / "dark/progress.md", text)
        clerk.sync(planning.parent)
    clerk.run("restore", planning / "dark", "progress.md")
    assert (planning / "dark/progress.md").read_text() == "one\ntwo\n"
    assert versions(clerk, planning / "misc") == []
    shutil.rmtree(planning / "dark")
    assert [row["title"] for row in clerk.json("runs", "--deleted")] == ["Dark mode"]


def test_forget_leaves_no_trace_in_the_store(clerk, workspace):
    lines = "".join(f"line {number}\n" for number in range(20))
    run = make_run(workspace / "a", **{"notes.md": f"{lines}hunter2\n"})
    clerk.sync(workspace)
    write(
        run / "notes.md", lines
    )  # This is stored as a change to the first version, and b shares it.
    clerk.sync(workspace)
    other = make_run(workspace / "b", **{"notes.md": lines})
    clerk.sync(workspace)
    assert clerk.json("history", run, "--forget", code=0) == {
        "forgotten": 3,
        "also_in": [str(other)],
        "shared": {"notes.md": [str(other)], "run.json": [str(other)]},
    }
    clerk.sync(workspace)
    assert versions(clerk, run) == []
    assert not any(b"hunter2" in data for data in contents(clerk.home).values())
    assert clerk.run("cat", other, "notes.md", "--at", 1).stdout == lines


def test_history_can_be_turned_off(clerk, workspace):
    clerk.configure(history=False)
    run = make_run(workspace / "a")
    clerk.sync(workspace)
    assert versions(clerk, run) == []
    assert not (clerk.home / "state/history").exists()
