"""A move or a compression changes nothing about what git would commit, and waits for whatever git
is doing.
"""

import os
import subprocess

import pytest
from support import DAY, age, event, git, make_run, write
from support.repositories import (
    LOG,
    commit,
    committable,
    listed,
    need_jujutsu,
    need_reftable,
    status,
    sync,
)


@pytest.fixture
def project(workspace):
    git(workspace.parent, "init")
    return workspace.parent


def test_a_run_with_a_worktree_or_submodule_stays(clerk, project, workspace, tmp_path_factory):
    clerk.configure(relocate_after="0s", relocate=True)
    commit(project)
    library = tmp_path_factory.mktemp("library")
    git(library, "init")
    commit(library)
    for name in ("worktree", "submodule", "empty-submodule", "has-worktrees", "clone"):
        make_run(workspace / name, "done")
    git(project, "worktree", "add", "--detach", workspace / "worktree/node_modules/tree")
    for name in ("submodule", "empty-submodule"):
        git(
            project,
            "-c",
            "protocol.file.allow=always",
            "submodule",
            "add",
            library,
            f"runs/{name}/lib",
        )
    git(project, "submodule", "deinit", "--force", "runs/empty-submodule/lib")
    for name in ("has-worktrees", "clone"):
        git(project, "clone", library, workspace / name / "copy")
    git(workspace / "has-worktrees/copy", "worktree", "add", library / "tree")
    sync(clerk, workspace)
    stays = {path: row["stays"] for path, row in listed(clerk, workspace).items()}
    assert stays.pop("completed/clone") is None
    assert len(stays) == 4 and all("a move would break" in reason for reason in stays.values()), (
        stays
    )
    git(project, "worktree", "remove", workspace / "worktree/node_modules/tree")
    sync(clerk, workspace)
    assert (workspace / "completed/worktree").exists()


def clash(project):
    """Commits that cannot be picked or reverted without a conflict."""
    for text in "abc":
        write(project / "clash", text)
        commit(project)


def stash_pop(project):
    write(project / "runs/a/notes", "base")
    commit(project)
    write(project / "runs/a/notes", "stashed")
    git(project, "stash")
    write(project / "runs/a/notes", "committed")
    commit(project)
    git(project, "stash", "pop", check=False)


def between_picks(project):
    git(project, "revert", "--no-edit", "HEAD~1", "HEAD", check=False)
    commit(project)


OPERATIONS = {
    "bisect": (
        lambda project: git(project, "bisect", "start", "HEAD", "HEAD~2"),
        ("bisect", "reset"),
    ),
    "revert": (
        lambda project: git(project, "revert", "HEAD~1", check=False),
        ("revert", "--abort"),
    ),
    "cherry-pick": (
        lambda project: git(project, "cherry-pick", "HEAD~1", check=False),
        ("cherry-pick", "--abort"),
    ),
    "between-picks": (between_picks, ("revert", "--quit")),
    "stash-pop": (stash_pop, ("add", "runs/a/notes")),
}


@pytest.mark.parametrize(
    ("operation", "reftable"),
    [*((name, False) for name in OPERATIONS), ("revert", True), ("cherry-pick", True)],
)
def test_nothing_moves_in_the_middle_of_an_operation(
    clerk, workspace, operation, reftable, monkeypatch
):
    if reftable:
        need_reftable(monkeypatch)
    project, (begin, end) = workspace.parent, OPERATIONS[operation]
    git(project, "init", *["--ref-format=reftable"] * reftable)
    clerk.configure(relocate=True)
    clash(project)
    begin(project)
    run = make_run(workspace / "a", "done", **{"progress.md": event()})
    report = sync(clerk, workspace)
    assert (
        "git is mid-operation" in report["waiting"][0]["reason"]
        and (run / "progress.md").read_text() == event()
    )
    git(project, *end)
    sync(clerk, workspace)
    assert not run.exists()


def test_each_log_that_is_not_compressed_has_a_reason(clerk, project, workspace):
    clerk.configure(relocate=True)
    run = make_run(workspace / "a", "done", **{"tracked.log": LOG})
    commit(project)
    for name in ("program.out", "twice.log", "try1.log", "free.log"):
        write(run / name, LOG)
    (run / "program.out").chmod(0o755)
    (run / "other-name").hardlink_to(run / "twice.log")
    (workspace / "last").symlink_to("a/try1.log")
    age(run, 30 * DAY)
    sync(clerk, workspace)
    assert [path.name for path in workspace.glob("completed/a/*.gz")] == ["free.log.gz"]
    assert listed(clerk, workspace)["completed/a"]["stays"].split("; ") == [
        "program.out is not compressed: it is executable",
        "tracked.log is not compressed: git tracks it",
        "try1.log is not compressed: the link last leads to it",
        "twice.log is not compressed: it has another hard link",
    ]
    assert (
        "Stays: program.out is not compressed"
        in clerk.run("show", workspace / "completed/a").stdout
    )


def old_run_in(project):
    write(project / ".gitignore", "ignored.log*\n")
    run = make_run(project / "runs/a", "done", **{"tracked.log": LOG, "ignored.log": LOG})
    age(run, 30 * DAY)
    return run


def test_in_jujutsu_without_git_a_move_or_compression_needs_an_opt_in(clerk, workspace):
    (workspace.parent / ".jj").mkdir()
    run = old_run_in(workspace.parent)
    sync(clerk, workspace)
    stays = listed(clerk, workspace)["a"]["stays"]
    assert "run finish" in stays and "compress = true" in stays and not list(run.glob("*.gz"))
    clerk.configure(relocate=True, compress=True)
    sync(clerk, workspace)
    assert len(list(workspace.glob("completed/a/*.gz"))) == 2


def test_jujutsu_sees_neither_runclerks_files_nor_an_ignored_log(clerk, workspace, monkeypatch):
    need_jujutsu(monkeypatch)
    project = workspace.parent

    def jj(*arguments):
        environment = {**os.environ, "JJ_CONFIG": os.devnull, "HOME": str(clerk.home)}
        return subprocess.check_output(
            ["jj", "--quiet", *arguments], cwd=project, env=environment, text=True
        )

    jj("--config", "git.colocate=false", "git", "init")
    old_run_in(project)
    before = jj("file", "list")
    sync(clerk, workspace)
    assert (workspace / "a/index.json").exists() and jj("file", "list") == before
    assert [path.name for path in workspace.glob("a/*.gz")] == ["ignored.log.gz"]
    clerk.configure(relocate=True, compress=True)
    sync(clerk, workspace)
    assert jj("file", "list").split() == [
        ".gitignore",
        "runs/completed/a/run.json",
        "runs/completed/a/tracked.log.gz",
    ]


def test_a_link_at_the_old_path_is_hidden_but_a_folder_there_is_not(clerk, project, workspace):
    clerk.configure(leave_link=True)
    run = make_run(workspace / "a", "done")
    sync(clerk, workspace)
    assert run.is_symlink() and status(project) == ["?? runs/completed/a/run.json"]
    run.unlink()
    make_run(run)
    assert "runs/a/run.json" in committable(project)
