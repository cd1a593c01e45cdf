"""A job runs only if every tracked file stays tracked, and every untracked one untracked."""

import os
import shutil
import unicodedata

import pytest
from support import (
    DAY,
    age,
    append,
    event,
    git,
    make_run,
    write,
)
from support.launchers import patched
from support.layouts import harness_run, octopus_run, ralph_run
from support.repositories import (
    LOG,
    commit,
    committable,
    listed,
    project,
    run_printed_command,
    shown_in,
    status,
    sync,
)

__all__ = ["project"]

NOTES = f"# A\n{event(1)}prose\n"


# Tracked files


def test_a_run_with_a_tracked_file_stays_until_it_is_finished_by_hand(clerk, project, workspace):
    run = make_run(workspace / "a b", "done", result="old")
    commit(project)
    write(run / "result", "six hours of work")
    write(run / "untracked", "text")
    report = sync(clerk, workspace)
    assert run.exists() and report["findings"] == []
    reason = listed(clerk, workspace)["a b"]["stays"]
    assert "git tracks its files" in reason
    for arguments in (("add", workspace), ("runs", workspace), ("show", run)):
        assert reason in clerk.run(*arguments).stdout
    run_printed_command(clerk, reason)
    assert status(project) == [
        'RM "runs/a b/result" -> "runs/completed/a b/result"',
        'R  "runs/a b/run.json" -> "runs/completed/a b/run.json"',
        '?? "runs/completed/a b/untracked"',
    ]
    git(project, "clean", "-fd")
    assert (workspace / "completed/a b/result").read_text() == "six hours of work"


def test_many_runs_with_one_reason_share_a_line(clerk, project, workspace):
    for name in "abcde":
        make_run(workspace / name, "done")
    commit(project)
    assert clerk.run("runs", workspace).stdout.count("`runclerk run finish RUN`") == 1
    assert clerk.run("add", workspace).stdout.count("run finish") == 1


def test_a_move_that_the_settings_ask_for_leaves_the_index_as_git_mv_does(
    clerk, project, workspace, tmp_path_factory
):
    run = make_run(workspace / "a", "done", edited="1", staged="1", deleted="1", program="1")
    (run / "program").chmod(0o755)
    commit(project)
    for name in ("edited", "staged", "intended"):
        write(run / name, "2")
    git(run, "add", "staged")
    git(run, "add", "-N", "intended")
    control = shutil.copytree(project, tmp_path_factory.mktemp("control") / "project")
    (control / "runs/completed").mkdir()
    git(control, "mv", "runs/a", "runs/completed/a")
    clerk.configure(relocate=True)
    sync(clerk, workspace)
    assert git(project, "ls-files", "--stage") == git(control, "ls-files", "--stage")
    assert status(project) == status(control)


def test_a_move_that_could_not_be_staged_is_staged_in_the_next_pass(clerk, project, workspace):
    make_run(workspace / "a", "done")
    sync(clerk, workspace, now=False)
    commit(project)
    clerk.configure(relocate=True)
    dies = (
        "import os\nfrom runclerk.git import staging\nstaging.stage_move = lambda *_: os._exit(9)"
    )
    clerk.run("sync", workspace, "--now", command=patched(dies), code=9)
    assert status(project)[0] == " D runs/a/run.json"
    sync(clerk, workspace)
    assert status(project) == ["R  runs/a/run.json -> runs/completed/a/run.json"]


def test_eject_takes_a_staged_move_back(clerk, project, workspace):
    make_run(workspace / "a", "done")
    commit(project)
    clerk.run("run", "finish", workspace / "a")
    clerk.run("eject", workspace, "--yes")
    assert status(project) == []


def test_a_run_stays_if_a_tracked_link_would_have_to_change(clerk, project, workspace):
    (workspace / "latest").symlink_to("a")
    commit(project)
    make_run(workspace / "a", "done")
    assert "tracks the link latest" in sync(clerk, workspace)["stays"][0]["reason"]
    assert status(project) == ["?? runs/a/run.json"]


def test_a_committed_run_that_is_active_again_stays_until_it_is_reopened(clerk, project, workspace):
    run = make_run(workspace / "completed/a", "done", **{"a.log": LOG})
    age(run, 30 * DAY)
    sync(clerk, workspace)
    commit(project)
    make_run(run)
    sync(clerk, workspace)
    run_printed_command(clerk, listed(clerk, workspace)["completed/a"]["stays"])
    assert "runs/a/a.log.gz" in git(project, "ls-files") and (workspace / "a/a.log.gz").exists()


@pytest.mark.parametrize("on_disk", ["login", unicodedata.normalize("NFD", "Café")])
def test_a_name_is_tracked_in_any_spelling_that_a_mac_takes_for_it(
    clerk, project, workspace, on_disk
):
    in_git = make_run(
        workspace / unicodedata.normalize("NFC", on_disk).title(), "done", **{"a.log": LOG}
    )
    commit(project)
    age(run := in_git.rename(workspace / on_disk), 30 * DAY)
    sync(clerk, workspace)
    assert (run / "a.log").exists()


def test_another_folder_that_differs_only_in_case_is_not_tracked(clerk, project, workspace):
    make_run(workspace / "Login", "done")
    commit(project)
    make_run(workspace / "login", "done")
    sync(clerk, workspace)
    assert status(project) == ["?? runs/completed/login/run.json"]


def test_a_dot_git_that_is_no_repository_is_passed_over(clerk, project, workspace):
    run = make_run(workspace / "a", "done")
    commit(project)
    (workspace / ".git").mkdir()
    sync(clerk, workspace)
    assert run.exists()


@pytest.mark.parametrize("how", ["here", "clone", "copy"])
def test_a_committed_project_stays_clean(clerk, project, workspace, tmp_path_factory, how):
    theirs = {"schema_version": 1, "artifacts": [{"path": "why.md", "produced_by": "Analyst"}]}
    make_run(
        workspace / "a",
        "done",
        **{"progress.md": NOTES, "a.log": LOG, "why.md": "so", "index.json": theirs},
    )
    ralph_run(project / ".workflow/ralph/task-a", "COMPLETED", progress=NOTES)
    write(project / ".workflow/ralph/.migrated-RALPH-a-20260101/progress.md", "old")
    harness_run(project / ".harness/missions/m", "r1", 1, "passed")
    octopus_run(project / ".octopus/runs/closed", "archived")
    commit(project)
    copy = tmp_path_factory.mktemp("copy") / "project"
    if how == "clone":
        git(project, "clone", project, project := copy)
    elif how == "copy":
        project = shutil.copytree(project, copy, copy_function=shutil.copy)
    for folder in ("runs", ".workflow", ".harness", ".octopus"):
        age(project / folder, 30 * DAY)
    assert len(clerk.sync(project)["workspaces"]) == 4 and status(project) == []


# Machine lines


@pytest.mark.parametrize("is_log_tracked", [False, True])
@pytest.mark.parametrize("change", ["none", "touched", "staged", "edited"])
def test_tracked_notes_are_tidied_only_while_edited_and_with_a_tracked_log(
    clerk, project, workspace, change, is_log_tracked
):
    run = make_run(workspace / "a", **{"progress.md": NOTES})
    if is_log_tracked:
        write(run / ".state/events.log")
    commit(project)
    if change == "touched":
        os.utime(run / "progress.md", (1e9, 1e9))
    elif change != "none":
        append(run / "progress.md", "more\n")
    if change == "staged":
        git(project, "add", "-A")
    assert sync(clerk, workspace)["findings"] == []
    has_moved = event(1) not in (run / "progress.md").read_text()
    assert has_moved == (change == "edited" and is_log_tracked)
    assert committable(project) == set()


def test_untracked_notes_do_not_change_a_tracked_log(clerk, project, workspace):
    run = make_run(workspace / "a", **{".state/events.log": ""})
    commit(project)
    write(run / "progress.md", NOTES)
    sync(clerk, workspace)
    assert status(project) == ["?? runs/a/progress.md"]


def test_ignored_notes_never_go_into_a_tracked_log(clerk, project, workspace):
    write(project / ".gitignore", "progress.md\n")
    make_run(workspace / "a", **{"progress.md": NOTES, ".state/events.log": ""})
    commit(project)
    clerk.configure(events=True)
    sync(clerk, workspace)
    assert status(project) == []


def test_a_log_that_git_ignores_is_not_made_visible(clerk, project, workspace):
    write(project / ".gitignore", "*.log\n")
    run = make_run(
        workspace / "a", **{"progress.md": NOTES, ".state/events.log": "the tool's own\n"}
    )
    sync(clerk, workspace)
    assert (
        shown_in(project, "a") == ["progress.md", "run.json"]
        and (run / "progress.md").read_text() == NOTES
    )


@pytest.mark.parametrize("rules", ["", "*.log\n"])
def test_tidying_that_is_asked_for_is_staged_but_edits_are_not(clerk, project, workspace, rules):
    write(project / ".gitignore", rules)
    for name in ("clean", "edited"):
        make_run(workspace / name, **{"progress.md": NOTES})
    commit(project)
    append(workspace / "edited/progress.md", f"more\n{event(2)}")
    clerk.configure([{"path": str(project), "language": "zh"}])
    run_printed_command(clerk, listed(clerk, workspace)["clean"]["stays"])
    clerk.sync()
    assert status(project) == [
        "A  runs/clean/.state/events.log",
        "M  runs/clean/progress.md",
        "AM runs/edited/.state/events.log",
        " M runs/edited/progress.md",
    ]
    assert (
        "运行索引" in (workspace / "index.md").read_text()
    )  # The inner root has the outer one's settings.
