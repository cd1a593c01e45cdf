"""No setting, repository or stuck process makes git hang, fetch, or give a false answer."""

import os
import threading

import pytest
from support import age, event, git, make_run, wait_for, write
from support.repositories import commit, project, sync  # noqa: F401

from runclerk.git import blobs, check_ignore, index_file, reflog, runner
from runclerk.git.repositories import Repository, repository_of
from runclerk.schemas.errors import Problem
from runclerk.storage.folder import stamp_of
from runclerk.storage.system import short_lived


@pytest.fixture
def repository(project):  # noqa: F811
    return repository_of(str(project))


def stand_in(monkeypatch, folder, script):
    write(folder / "bin/git", f"#!/bin/sh\n{script}\n").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}/bin:{os.environ['PATH']}")


def was_written_by_git(repository, path):
    index = index_file.Index(repository, repository.top)
    entry = index.under(str(path))[""]
    return index.was_written_by_git(str(path), entry, stamp_of(path.stat()))


def test_warnings_do_not_fill_a_pipe(repository, workspace):
    (workspace / ".gitignore").symlink_to(write(workspace.parent / "shared", "*.bak\n"))
    paths = [f"{workspace}/a.log", f"{workspace.parent}/b.log"] * 1500  # Each entry is a warning.
    assert check_ignore.matches(repository, paths) == [check_ignore.Match()] * 3000


def test_a_stuck_git_is_a_finding_and_holds_up_no_other_repository(
    repository, workspace, tmp_path_factory, monkeypatch
):
    other = tmp_path_factory.mktemp("other").resolve()
    git(other, "init")
    os.mkfifo(workspace / ".gitignore")
    problems = []

    def ask():
        with pytest.raises(Problem, match="no answer") as raised:
            check_ignore.matches(repository, [f"{workspace}/a"])
        problems.append(raised.value.finding[:2])

    monkeypatch.setattr(runner, "TIME_LIMIT", 2)
    stuck = threading.Thread(target=ask)
    stuck.start()
    wait_for(lambda: repository in check_ignore._checkers._in_use)
    assert check_ignore.matches(repository_of(str(other)), [f"{other}/a"]) and not problems
    stuck.join()
    monkeypatch.setenv("PATH", "")
    ask()  # No git is started for a while.
    assert problems == [("git-failed", repository.top)] * 2


@pytest.mark.parametrize(
    "ask",
    [
        lambda repository: index_file.Index(repository, repository.top),
        lambda repository: reflog.has_stashed(repository, 0),
        lambda repository: blobs.read_blobs(repository, ["1" * 40]),
        lambda repository: blobs.blobs_held(repository, [repository.top]),
        lambda repository: repository.tracked_under(repository.top),
        Repository.head,
    ],
)
def test_output_that_does_not_parse_is_no_empty_answer(repository, tmp_path, monkeypatch, ask):
    stand_in(monkeypatch, tmp_path, "echo Welcome to the wrapper")
    with pytest.raises(Problem, match="cannot read its answer"):
        ask(repository)


def test_a_failure_names_its_cause_and_not_a_warning(repository, tmp_path, monkeypatch):
    stand_in(monkeypatch, tmp_path, "(echo warning: old; echo fatal: no access) >&2; exit 128")
    with pytest.raises(Problem, match="git log failed: fatal: no access"):
        reflog.has_stashed(repository, 0)


def test_the_users_settings_and_variables_change_no_answer(repository, workspace, monkeypatch):
    path = write(workspace / "a/progress.md", "# A\n")
    age(workspace, 10)
    commit(workspace.parent)
    settings = {
        "grep.patternType": "fixed",
        "color.ui": "always",
        "i18n.logOutputEncoding": "UTF-16",
        "diff.orderFile": "absent",
        "log.follow": "true",
    }
    for name, value in settings.items():
        git(workspace, "config", name, value)
    monkeypatch.setenv("GIT_OBJECT_DIRECTORY", str(workspace))
    assert not was_written_by_git(repository, path)


def test_a_squashed_merge_is_gits_write_even_once_it_is_committed(repository, workspace):
    path = write(workspace / "a/tasks.md", "- [ ] one\n")
    commit(workspace.parent)
    git(workspace, "checkout", "-b", "work")
    write(path, "- [x] one\n")
    commit(workspace.parent)
    git(workspace, "checkout", "main")
    age(workspace.parent / ".git/objects", 10)
    git(workspace, "merge", "--squash", "work")
    assert was_written_by_git(repository, path)
    git(workspace, "commit", "-m", "Squashed")
    assert was_written_by_git(repository, path)
    age(write(path, "- [ ] one\n").parent, 5)  # An agent brings back a text that git has.
    commit(workspace.parent)
    assert not was_written_by_git(repository, path)


def test_nothing_is_fetched_in_a_partial_clone(clerk, project, workspace, tmp_path_factory):  # noqa: F811
    make_run(workspace / "mine")
    make_run(workspace / "theirs", "done", **{"index.json": {"data": "of an agent"}})
    commit(project)
    git(project, "config", "uploadpack.allowFilter", "true")
    clone = tmp_path_factory.mktemp("clone").resolve()
    git(clone, "clone", "--filter=blob:none", "--sparse", f"file://{project}", ".")
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("GIT_NO_LAZY_FETCH", raising=False)
        git(clone, "sparse-checkout", "set", "runs/mine")
        git(clone, "config", "remote.origin.uploadpack", f"touch {clone}/fetched; git-upload-pack")
        assert sync(clerk, clone / "runs")["findings"] == []
    assert not (clone / "fetched").exists()


def test_an_edit_of_the_global_ignore_file_is_noticed(clerk, project, workspace):  # noqa: F811
    git(project, "config", "core.excludesFile", rules := write(clerk.home / "ignore"))
    narrative = make_run(workspace / "a", **{"progress.md": event(1)}) / "progress.md"
    sync(clerk, workspace)
    write(rules, "*.log\n")
    write(narrative, event(2))
    (stays,) = sync(clerk, workspace)["stays"]
    assert '"*.log"' in stays["reason"] and narrative.read_text() == event(2)


def test_only_a_few_processes_are_kept_for_many_repositories():
    closed = []
    values = short_lived.ShortLived(60, closed.append)
    for key in range(short_lived.MOST_VALUES + 2):
        with values.use(key, None, lambda key=key: key):
            pass
    assert closed == [0, 1]
