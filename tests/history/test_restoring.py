"""`restore` gives back the right text, with the right owner and mode, and says what it cannot."""

import os
import shlex
import shutil

import pytest
from support import append, git, make_run, write
from support.prose import prose
from support.tool_projects import project_with


def overwritten(clerk, *root):
    findings = clerk.sync(*root)["findings"]
    return {each["path"]: each["fix"] for each in findings if each["code"] == "overwritten"}


def command_in(fix, index):
    return shlex.split(fix.split("`")[1 + 2 * index])[1:]


def test_it_takes_the_findings_version_and_a_stub_does_not_clear_the_alarm(clerk, workspace):
    plan = make_run(workspace / "a", **{"task_plan.md": prose(1)}) / "task_plan.md"
    for text in (prose(1), "stub\n", "stub\nedited\n"):
        write(plan, text)
        clerk.sync(workspace)
    clerk.run("restore", plan, "--at", 2)
    assert list(overwritten(clerk, workspace)) == [str(plan)]
    clerk.run("restore", plan.parent, plan.name)
    assert plan.read_text() == prose(1) and not overwritten(clerk, workspace)


@pytest.mark.parametrize("then", ["append", "commit", "overwrite"])
def test_an_edit_after_a_checkout_is_judged_against_what_git_wrote(clerk, workspace, then):
    plan = make_run(workspace / "a", **{"task_plan.md": prose(1)}) / "task_plan.md"
    git(workspace.parent, "init")
    git(workspace, "add", ".")
    git(workspace, "commit", "-m", "One plan")
    git(workspace, "checkout", "-b", "other")
    write(plan, prose(2))
    git(workspace, "commit", "-am", "Another")
    git(workspace, "checkout", "main")
    clerk.sync(workspace)
    git(workspace, "checkout", "other")
    write(plan, "stub\n" if then == "overwrite" else prose(2) + "a note\n")
    if then == "commit":
        git(workspace, "commit", "-am", "A note")
    assert bool(overwritten(clerk, workspace)) == (then == "overwrite")
    clerk.run("restore", plan)
    assert plan.read_text() == prose(2)


def test_a_checkout_just_before_the_lost_text_excuses_nothing(clerk, workspace):
    plan = make_run(workspace / "a", **{"task_plan.md": "stub\n"}) / "task_plan.md"
    git(workspace.parent, "init")
    git(workspace, "add", ".")
    git(workspace, "commit", "-m", "A stub")
    git(workspace, "checkout", "-b", "other")
    write(plan, prose(2))
    git(workspace, "commit", "-am", "Another")
    git(workspace, "checkout", "main")
    write(plan, prose(3))
    clerk.sync(workspace)
    write(plan, "stub, again\n")
    assert list(overwritten(clerk, workspace)) == [str(plan)]


def test_every_plan_like_file_is_guarded_and_each_can_be_accepted_alone(clerk, tmp_path):
    project = project_with(tmp_path, "gsd", "conductor")
    write(project / ".specify/memory/constitution.md")
    names = [".planning/ROADMAP.md", ".planning/STATE.md", "conductor/tracks.md"]
    names += ["specs/001-a/plan.md", ".kiro/specs/b/bugfix.md", ".kiro/specs/c/Design.md"]
    paths = [write(project / name, prose(name)) for name in names]
    notes = write(project / ".kiro/specs/b/notes.txt", prose(9))
    clerk.configure([project])
    clerk.sync()
    for path in (*paths, notes):
        write(path, "stub\n")
    fixes = overwritten(clerk)
    assert set(fixes) == set(map(str, paths))
    assert "ROADMAP.md" in clerk.run("status", code=None).stdout
    accepted = paths[1], paths[3]
    for path in accepted:
        clerk.run(*command_in(fixes.pop(str(path)), 1))
    clerk.run("doctor", "--fix", "c")
    del fixes[str(paths[5])]
    assert overwritten(clerk) == fixes
    for fix in fixes.values():
        clerk.run(*command_in(fix, 0))
    clerk.run("restore", notes)
    assert notes.read_text() == prose(9) and not overwritten(clerk)
    assert [paths[index].read_text() for index in (0, 2, 4)] == [*map(prose, names[::2])]
    assert not list(project.rglob(".runclerk"))


def test_it_names_what_it_cannot_bring_back(clerk, workspace):
    run = make_run(workspace / "a", **{"notes.md": "kept", "old.csv": "", "out/bench.csv": ""})
    clerk.sync(workspace)
    (run / "old.csv").rename(run / "new.csv")
    clerk.sync(workspace)
    for name in ("notes.md", "new.csv"):  # A pass may come in the middle of the deletion.
        (run / name).unlink()
    clerk.sync(workspace)
    shutil.rmtree(run)
    assert "no version: new.csv, out/bench.csv." in clerk.run("restore", run).stdout


def test_a_private_workspace_comes_back_private_and_as_its_owners(clerk, tmp_path):
    project = tmp_path.resolve() / "shop"
    write(project / "package.json")
    run = make_run(project / "runs/a", **{"progress.md": "private"})
    (project / "runs").chmod(0o700)
    owner = os.geteuid() or 61001
    os.chown(project, owner, -1)
    clerk.sync(project)
    shutil.rmtree(project / "runs")
    clerk.run("restore", run)
    assert (project / "runs").stat().st_mode & 0o777 == 0o700
    assert {path.stat().st_uid for path in (run.parent, run, run / "progress.md")} == {owner}
    assert os.listdir(project / "runs") == ["a"]


def test_diff_since_invents_nothing_from_before_the_history(clerk, workspace):
    run = make_run(workspace / "a", **{"notes.md": "an old note\n"})
    clerk.sync(workspace)
    append(run / "notes.md", "a new one\n")
    write(run / "new.md", "a new file\n")
    clerk.sync(workspace)
    done = clerk.run("diff", run, "--since", "12h")
    added = [line for line in done.stdout.splitlines() if line[0] == "+" and line[1] != "+"]
    assert added == ["+a new file", "+a new one"] and "begins at" in done.stderr


@pytest.mark.parametrize("whole_run", [False, True])
def test_deleting_a_stub_does_not_hide_what_it_overwrote(clerk, workspace, whole_run):
    plan = make_run(workspace / "a", **{"plan.md": prose(1)}) / "plan.md"
    clerk.sync(workspace)
    write(plan, "stub\n")
    clerk.sync(workspace)
    shutil.rmtree(plan.parent) if whole_run else plan.unlink()
    assert bool(overwritten(clerk, workspace)) != whole_run
    clerk.run("restore", plan.parent)
    assert plan.read_text() == prose(1) and not overwritten(clerk, workspace)


def test_a_fix_says_what_it_accepted_and_a_stash_does_not_raise_that_again(clerk, workspace):
    plan = make_run(workspace / "a", **{"task_plan.md": prose(1)}) / "task_plan.md"
    git(workspace.parent, "init")
    git(workspace, "add", ".")
    git(workspace, "commit", "-m", "A plan")
    clerk.sync(workspace)
    write(plan, "stub\n")
    clerk.sync(workspace)
    assert "version 1 has the earlier text" in clerk.run("doctor", "--fix", workspace).stdout
    for command in ("stash", "stash pop"):
        git(workspace, *command.split())
        assert not overwritten(clerk, workspace), command
    clerk.run("restore", plan, "--at", 1)
    write(plan, "stub\n")
    assert list(overwritten(clerk, workspace)) == [str(plan)]
