"""What runclerk has git write: one file's commit, and entries in the index."""

import pytest
from support import git, write

from runclerk.git import blobs, staging
from runclerk.git.repositories import Repository
from runclerk.schemas.errors import Busy, Problem


@pytest.fixture
def repository(workspace):
    git(workspace, "init", "--template=")
    write(
        workspace.parent / "elsewhere/.gitconfig",
        "[user]\nname = Test\nemail = test@example.invalid\n",
    )
    return Repository(str(workspace), f"{workspace}/.git")


def test_a_commit_takes_its_one_file_and_leaves_what_else_is_staged(
    repository, workspace, monkeypatch
):
    write(workspace / ".gitignore", "*.json\n")
    for name in ("*.json", "other.json", "staged"):
        write(workspace / name, name)
    git(workspace, "add", "staged")
    with monkeypatch.context() as patch:
        for variable in (
            "GIT_DIR",
            "GIT_WORK_TREE",
            "GIT_INDEX_FILE",
            "GIT_COMMON_DIR",
        ):  # As in a hook.
            patch.setenv(variable, str(workspace.parent / "another repository's"))
        patch.setenv("GIT_LITERAL_PATHSPECS", "1")
        assert repository.head() is None
        assert repository.commit_alone(f"{workspace}/*.json", "Archive") is True
        assert repository.commit_alone(f"{workspace}/*.json", "Again") is False
        head = repository.head()
    assert git(workspace, "log", "--format=%H %s", "--name-only").split() == [
        head,
        "Archive",
        "*.json",
    ]
    assert repository.tracked_under(str(workspace)) == {
        f"{workspace}/*.json",
        f"{workspace}/staged",
    }
    assert repository.tracked_under(f"{workspace}/staged") == {f"{workspace}/staged"}


def test_a_failure_of_git_is_never_taken_for_an_answer(repository, workspace, monkeypatch):
    with pytest.raises(Problem, match="git add failed: fatal") as raised:
        repository.commit_alone(f"{workspace}/absent", "Archive")
    assert raised.value.finding[:2] == ("git-failed", str(workspace))
    monkeypatch.setenv("PATH", str(workspace))
    with pytest.raises(Problem, match=r"git rev-list failed: .*No such file"):
        repository.head()


def test_staging_changes_one_entry_and_no_file(repository, workspace):
    write(workspace / ".gitattributes", "* text\n")
    contents = {"a": b"one\r\n", "b": b"", "c": b"three\n"}
    for name, content in contents.items():
        staging.stage(repository, str(write(workspace / name, "on disk")), content)
    staging.stage(repository, f"{workspace}/b", None)
    names = [line.split()[1] for line in git(workspace, "ls-files", "--stage").splitlines()]
    found = blobs.read_blobs(repository, [names[0], "1" * 40, names[1]])
    assert found == {names[0]: b"one\r\n", names[1]: b"three\n"}
    assert {(workspace / name).read_text() for name in contents} == {"on disk"}


def test_only_a_commit_runs_the_repositorys_hooks(repository, workspace):
    write(workspace / ".git/hooks/post-index-change", "#!/bin/sh\n: > ran\n").chmod(0o755)
    staging.stage(repository, str(write(workspace / "a", "on disk")), b"staged")
    assert not (workspace / "ran").exists()
    repository.commit_alone(f"{workspace}/a", "Archive")
    assert (workspace / "ran").exists()


def test_a_staged_move_keeps_edits_unstaged_and_files_meant_to_be_added(repository, workspace):
    for path in ("runs/a/plan.md", "runs/a/out/tool", "runs/ab/plan.md"):
        write(workspace / path, path)
    (workspace / "runs/a/out/tool").chmod(0o755)
    git(workspace, "add", ".")
    git(workspace, "commit", "-m", "Runs")
    for path in ("runs/a/new.md", "runs/a/gone.md", "runs/a/plan.md"):
        write(workspace / path, "edited")
    git(workspace, "add", "--intent-to-add", "runs/a/new.md", "runs/a/gone.md")
    write(workspace / ".git/info/exclude", "new.md\n")
    write(workspace / ".git/hooks/post-index-change", "#!/bin/sh\n: > ran\n").chmod(0o755)
    (workspace / "runs/a/gone.md").unlink()
    (workspace / "runs/a").rename(workspace / "runs/done")
    staging.stage_move(repository, str(workspace), f"{workspace}/runs/a", f"{workspace}/runs/done")
    assert not (workspace / "ran").exists()
    (workspace / ".git/hooks/post-index-change").unlink()
    assert set(git(workspace, "status", "--porcelain").splitlines()) == {
        "R  runs/a/out/tool -> runs/done/out/tool",
        "RM runs/a/plan.md -> runs/done/plan.md",
        " A runs/done/new.md",
    }


def test_files_are_staged_as_they_are_on_disk(repository, workspace):
    paths = [str(write(workspace / name, name)) for name in ("-a", "b", "c")]
    staging.stage_files(repository, *paths[:2])
    assert git(workspace, "ls-files").split() == ["-a", "b"]
    assert git(workspace, "show", ":b") == "b"


def test_staging_waits_while_git_holds_its_index(repository, workspace):
    write(workspace / ".git/index.lock")
    with pytest.raises(Busy):
        staging.stage_files(repository, str(write(workspace / "a")))
