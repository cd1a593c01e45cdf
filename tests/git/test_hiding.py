"""What runclerk can make again is hidden from git, and what holds anyone's words never is."""

import json
import os
import shutil
import threading

import pytest
from support import append, event, git, make_run, manifest_matches, rows, snapshot, write
from support.repositories import commit, committable, fix, listed, status, sync

from runclerk.git import checkout, exclude_file
from runclerk.git.kept_rules import remove_own
from runclerk.git.repositories import repository_of


@pytest.fixture
def project(workspace):
    git(workspace.parent, "init")
    return workspace.parent


@pytest.fixture(params=["few", "many"])
def any_size(request, monkeypatch):
    """With many runs they share one rule, and the exceptions are listed."""
    if request.param == "many":
        monkeypatch.setattr(checkout, "MANY_RUNS", 0)


def set_value(run, **values):
    document = json.loads((run / "index.json").read_text())
    document["artifacts"][0].update(values)
    write(run / "index.json", document)


def indexes(project):
    return sorted(path.removeprefix("runs/") for path in committable(project) if "index." in path)


def test_only_what_holds_no_user_data_is_hidden(clerk, project, workspace, any_size):
    for name in ("plain", "valued", "extra", "odd [*] #!\\ name "):
        make_run(workspace / name)
    make_run(workspace / "finished", "done")
    make_run(workspace / "foreign", **{"index.json": {"mine": 1}, "site/index.json": "[]"})
    make_run(workspace / "broken", **{"index.json": '{"half'})
    write(workspace / "archive/index.json", "[]")
    write(workspace / "index.md", "# Mine\n")
    sync(clerk, workspace)
    set_value(workspace / "valued", produced_by="an agent")
    write(
        workspace / "extra/index.json",
        {**json.loads((workspace / "extra/index.json").read_text()), "note": "hi"},
    )
    sync(clerk, workspace)
    theirs = ["archive", "broken", "extra", "foreign", "foreign/site", "valued"]
    assert indexes(project) == sorted(["index.md", *(f"{folder}/index.json" for folder in theirs)])
    assert (workspace / "foreign/index.runclerk.json").exists() and (
        workspace / "index.runclerk.md"
    ).exists()

    write(workspace / "valued/DONE")
    write(workspace / "valued/run.json", {"status": "done"})
    (workspace / "extra/index.json").unlink()
    sync(clerk, workspace)
    assert "completed/valued/index.json" in indexes(project) and "extra/index.json" not in indexes(
        project
    )
    before = snapshot(project / ".git")
    sync(clerk, workspace)
    assert snapshot(project / ".git") == before


def test_an_index_that_runclerk_has_not_seen_is_not_hidden(clerk, project, workspace):
    make_run(workspace / "a")
    sync(clerk, workspace)
    make_run(workspace / "new", **{"index.json": "[]"})
    assert indexes(project) == ["new/index.json"]


def test_the_rule_is_there_before_the_file(clerk, project, workspace, monkeypatch):
    make_run(workspace / "a", "done")
    monkeypatch.setattr(
        "runclerk.engine.batch.finish", lambda *_: []
    )  # As if killed before the workspace's chores.
    sync(clerk, workspace)
    assert (workspace / "completed/a/index.json").exists() and indexes(project) == []


def test_user_data_at_the_same_path_in_another_worktree_stay_visible(
    clerk, project, workspace, tmp_path_factory
):
    commit(project)
    other = tmp_path_factory.mktemp("other").resolve() / "tree"
    git(project, "worktree", "add", other)
    make_run(other / "runs/early", **{"index.json": "[]"})
    for name in ("early", "late", "plain"):
        make_run(workspace / name)
    sync(clerk, workspace)
    assert indexes(other) == ["early/index.json"]

    make_run(other / "runs/late")
    sync(clerk, other / "runs")
    set_value(other / "runs/late", stage="mine")
    for each in (other / "runs", workspace):
        sync(clerk, each)
    assert indexes(other) == ["early/index.json", "late/index.json"]

    git(project, "worktree", "remove", "--force", other)
    sync(clerk, workspace)
    assert indexes(project) == []


def test_a_workspace_whose_manifests_are_tracked_goes_on_so(clerk, project, workspace):
    clerk.configure(hide_from_git=False)
    original = (project / ".git/info/exclude").read_bytes()
    make_run(workspace / "a")
    sync(clerk, workspace)
    assert (project / ".git/info/exclude").read_bytes() == original
    commit(project)

    for path in (workspace / "a").iterdir():
        os.utime(path, (1e9, 1e9))  # As after a clone, the times differ from those in the overview.
    clerk.configure(stale_after="off")
    sync(clerk, workspace)
    assert status(project) == []
    make_run(workspace / "b")
    sync(clerk, workspace)
    assert indexes(project) == ["b/index.json"]
    clerk.configure(hide_from_git=True)
    sync(clerk, workspace)
    assert indexes(project) == []


def test_committing_an_agents_values_does_not_end_the_hiding(clerk, project, workspace):
    make_run(workspace / "a")
    sync(clerk, workspace)
    set_value(workspace / "a", stage="mine")
    sync(clerk, workspace)
    commit(project)
    make_run(workspace / "b")
    sync(clerk, workspace)
    assert indexes(project) == [] and "runs/a/index.json" in git(project, "ls-files")


def test_a_run_that_is_a_repository_stays_clean(clerk, project, workspace):
    run = make_run(workspace / "a")
    git(run, "init")
    commit(run)
    sync(clerk, workspace)
    assert list(rows(run)) == ["run.json"] and status(run) == []
    remove_own(str(run))
    assert status(run) == ["?? index.json"]


def test_nothing_is_made_that_cannot_be_hidden(clerk, project, workspace):
    shared = write(project / "shared-exclude", "*.o\n")
    (project / ".git/info/exclude").unlink()
    (project / ".git/info/exclude").symlink_to(shared)
    make_run(workspace / "a")
    report = sync(clerk, workspace)
    assert [(found["code"], "hide_from_git" in found["fix"]) for found in report["findings"]] == [
        ("git-failed", True)
    ]
    assert (
        indexes(project) == []
        and shared.read_text() == "*.o\n"
        and "hidden" in report["stays"][0]["reason"]
    )


def test_many_runs_need_few_rules_and_few_git_processes(
    clerk, project, workspace, tmp_path_factory, monkeypatch
):
    write(project / ".gitignore", "runs/*/.env\nruns/completed/*/.env\n*.log\n")
    commit(project)
    for number in range(120):
        files = {"progress.md": f"# Run\n{event()}", ".env": "KEY=1"} if number % 4 == 0 else {}
        make_run(workspace / f"run-{number}", "done" if files else "running", **files)
    spy = write(
        tmp_path_factory.mktemp("bin") / "git",
        f'#!/bin/sh\necho >> "$0.calls"\nexec {shutil.which("git")} "$@"',
    )
    spy.chmod(0o755)
    with monkeypatch.context() as patch:
        patch.setenv("PATH", f"{spy.parent}:{os.environ['PATH']}")
        patch.setattr(checkout, "MANY_RUNS", 20)
        sync(clerk, workspace)
    assert len(list(workspace.glob("completed/*/.env"))) == 30
    assert not [path for path in committable(project) if path.endswith((".env", "index.json"))]
    assert (project / ".git/info/exclude").read_text().count("\n/") == 3
    assert len((spy.parent / "git.calls").read_text()) < 25


@pytest.mark.parametrize(
    "original", [None, b"", b"*.o", b"\xef\xbb\xbf*.o\r\n/runs/**/a.log.gz\r\n\r\n"]
)
def test_a_workspaces_rules_come_out_again_byte_for_byte(project, original):
    exclude = project / ".git/info/exclude"
    exclude.unlink() if original is None else write(exclude, original)
    one, other = (
        repository_of(str(project)).owner(f"{project}/{name}") for name in ("one", 'o"ther\n')
    )
    exclude_file.add(
        one, exclude_file.Rules(hidden=frozenset({"/one/index.md"}), kept=frozenset({"/one/.env"}))
    )
    alone = exclude.read_bytes()
    exclude_file.add(other, exclude_file.Rules(hidden=frozenset({"/two/*/index.json"})))
    assert (
        exclude.read_bytes().startswith(original or b"")
        and exclude.read_bytes().count(b"# >>> runclerk") == 1
    )
    exclude_file.remove(other)
    assert exclude.read_bytes() == alone
    exclude_file.remove(one)
    assert (exclude.read_bytes() if exclude.exists() else None) == original


def test_no_rule_is_lost_among_concurrent_writers(project):
    exclude, repository = project / ".git/info/exclude", repository_of(str(project))

    def add_rules(name):
        for number in range(15):
            exclude_file.add(
                repository.owner(f"{project}/{name}"),
                exclude_file.Rules(frozenset({f"/{name}/{number}"})),
            )

    threads = [threading.Thread(target=add_rules, args=[name]) for name in ("one", "two")]
    for thread in threads:
        thread.start()
    users = []
    while any(thread.is_alive() for thread in threads):
        users.append(f"user-{len(users)}")
        append(exclude, f"{users[-1]}\n")
        threads[0].join(0.002) if threads[0].is_alive() else threads[1].join(0.002)
    wanted = [*users, *(f"/{name}/{number}" for name in ("one", "two") for number in range(15))]
    assert set(wanted) <= set(exclude.read_text().splitlines())


@pytest.mark.parametrize("rule", ["*.log", ".state/", "progress.md", "runs/*/progress.md"])
def test_the_event_log_is_as_visible_as_its_narrative(clerk, project, workspace, rule):
    write(project / ".gitignore", f"{rule}\n")
    make_run(workspace / "a", **{"progress.md": f"# A\n{event()}"})
    make_run(workspace / "b", "done", **{"progress.md": f"# B\n{event()}"})
    sync(clerk, workspace)
    if "progress" in rule:
        assert not list(workspace.rglob("events.log")) and fix(clerk, workspace) == []
        sync(clerk, workspace)
    holders = [path for path in committable(project) if event() in (project / path).read_text()]
    assert len(holders) == (0 if "progress" in rule else 2)
    if rule == ".state/":
        assert "git would ignore them" in listed(clerk, workspace)["a"]["stays"]
    else:
        assert (workspace / "completed/b/.state/events.log").read_text() == event()


def conflict(clerk, project, workspace, ours, theirs):
    """Two branches that each add a file to one run and a run to the overview, and set these values
    on a row.
    """
    clerk.configure(hide_from_git=False)
    run = make_run(workspace / "a")
    sync(clerk, workspace)
    commit(project)
    for branch, values in (("other", theirs), ("main", ours)):
        git(project, "checkout", "-B", branch, "main")
        set_value(run, **values)
        write(run / f"from-{branch}", branch)
        make_run(workspace / f"b-{branch}")
        sync(clerk, workspace)
        commit(project)
    clerk.configure()
    git(project, "merge", "other", check=False)
    assert unmerged(project) == ["runs/a/index.json", "runs/index.md"]
    return run


def unmerged(project):
    return git(project, "diff", "--name-only", "--diff-filter=U").split()


def test_doctor_resolves_a_merge_conflict_from_the_files(clerk, project, workspace):
    run = conflict(clerk, project, workspace, {"stage": "ours"}, {"produced_by": "theirs"})
    assert fix(clerk, workspace) == [] and unmerged(project) == []
    assert manifest_matches(run) and len(rows(run)) == 3
    assert [(row["stage"], row["produced_by"]) for row in rows(run).values() if row["stage"]] == [
        ("ours", "theirs")
    ]
    git(project, "commit", "--no-edit")
    overview = git(project, "show", "HEAD:runs/index.md")
    assert "b-main" in overview and "b-other" in overview and "<<<<" not in overview
    sync(clerk, workspace)
    assert status(project) == []


def test_two_values_for_one_field_are_left_to_a_person(clerk, project, workspace):
    run = conflict(clerk, project, workspace, {"stage": "ours"}, {"stage": "theirs"})
    before = (run / "index.json").read_bytes()
    assert [finding.code for finding in fix(clerk, workspace)] == ["bad-manifest"]
    assert (run / "index.json").read_bytes() == before and unmerged(project) == [
        "runs/a/index.json"
    ]


def test_a_ralph_remnant_waits_for_its_ignore_rules(clerk, project):
    ralph = project / ".workflow/ralph"
    write(project / ".gitignore", ".workflow/ralph/.migrated-*/\n")
    write(ralph / ".migrated-RALPH-old/token", "secret")
    assert [finding["code"] for finding in clerk.sync(ralph)["findings"]] == ["ignore-rules"]
    assert not (ralph / "migrated").exists()
    clerk.run("doctor", ralph, "--fix", code=None)
    clerk.sync(ralph)
    assert (ralph / "migrated/RALPH-old/token").exists() and committable(project) == {".gitignore"}


@pytest.mark.parametrize("odd", ["a\nb", "a\rb"])
def test_the_rule_for_a_name_with_a_line_break_hides_no_other_file(clerk, project, workspace, odd):
    make_run(workspace / odd)
    for name in ("a-b", "a\tb"):
        make_run(workspace / name, **{"index.json": {"mine": 1}})
    sync(clerk, workspace)
    assert (workspace / odd / "index.json").exists() and indexes(project) == [
        "a\tb/index.json",
        "a-b/index.json",
    ]


def test_remove_takes_the_rules_of_that_root_away(clerk, project, workspace):
    original, other = (project / ".git/info/exclude").read_bytes(), project / "other"
    make_run(workspace / "a", "done")
    make_run(other / "b")
    clerk.configure([workspace, other], leave_link=True)
    clerk.sync()
    clerk.run("remove", workspace)
    write(workspace / "index.md", "# Mine\n")
    assert indexes(project) == ["completed/a/index.json", "index.md"]
    shutil.rmtree(other)
    clerk.run("remove", other)
    assert (project / ".git/info/exclude").read_bytes() == original


def test_remove_leaves_the_rules_of_a_folder_that_another_root_keeps(clerk, project, workspace):
    make_run(workspace / "a", **{"progress.md": "# A\n"})
    clerk.configure([project, workspace])
    clerk.sync()
    clerk.run("remove", workspace)
    assert indexes(project) == []
