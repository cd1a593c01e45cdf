"""A job runs only if every file stays as ignored as it was, by the user's own rules."""

import json
import os
import pty
import subprocess

import pytest
from support import (
    COMMAND,
    DAY,
    QUICK,
    age,
    append,
    contents,
    event,
    git,
    make_run,
    releases,
    wait_for,
    write,
)
from support.launchers import patched
from support.layouts import gate, ralph_run
from support.repositories import (
    LOG,
    commit,
    committable,
    fix,
    listed,
    project,
    run_printed_command,
    shown_in,
    status,
    sync,
)

__all__ = ["project"]

NOTES = f"# A\n{event(1)}prose\n"


FILES = (".env", ".env.example", "keys/a b.pem", "deep/er/token7.key", "notes.md")
RULES = [
    (".gitignore", "runs/tasks/*/.env\nruns/tasks/*/keys/"),
    (
        ".gitignore",
        "\ufeffruns/t*/*/.env\r\n/runs/*/a*/keys/ \r\nruns/tasks/b/notes.md\r\nruns/*/../x",
    ),
    (".gitignore", "runs/tasks/"),
    (".gitignore", "tasks"),
    (".gitignore", "runs/*\n!runs/completed/"),
    (".gitignore", "/runs/tasks/a*/*\n!/runs/tasks/*/run.json"),
    (
        ".gitignore",
        "**/tasks/*/.env*\n!runs/tasks/*/.env.example\nruns/tasks/*/keys/*.[pk]em\n!*.md",
    ),
    (".gitignore", "runs/tasks/*/.env*\n!.env.example"),
    (".gitignore", "runs/tasks/*/**/token[[:digit:]].key"),
    (".gitignore", "runs/tasks/a\\ \\[1]/.en[!a-u]"),
    (".gitignore", ".env\n!runs/completed/**"),
    (".git/info/exclude", "runs/tasks/**/.env\nruns/tasks/**/*.pem"),
    ("global", "runs/tasks/*/.env"),
    ("runs/.gitignore", "/tasks/*/.env\n/tasks/a*/**/*.pem"),
    ("runs/tasks/.gitignore", "*"),
    ("runs/tasks/.gitignore", ".env"),
]


@pytest.mark.parametrize("are_there", [True, False], ids=["files", "no-files-yet"])
@pytest.mark.parametrize(("ignore_file", "rules"), RULES)
def test_a_move_waits_for_the_lines_that_keep_its_files_ignored(
    clerk, project, workspace, ignore_file, rules, are_there
):
    write(project / ignore_file, f"{rules}\n")
    git(project, "config", "core.excludesFile", project / "global")
    run = make_run(workspace / "tasks/a [1]", "done")
    files = [write(run / name, "words") for name in FILES]
    before = shown_in(project, "tasks/a [1]")
    for file in [] if are_there else files:
        file.unlink()
    assert [finding["code"] for finding in sync(clerk, workspace)["findings"]] == ["ignore-rules"]
    assert run.exists() and "doctor --fix" in listed(clerk, workspace)["tasks/a [1]"]["stays"]

    assert fix(clerk, workspace) == []
    sync(clerk, workspace)
    assert not run.exists()
    for name in FILES:
        write(workspace / "completed/a [1]" / name, "words")
    assert shown_in(project, "completed/a [1]") == before
    assert "kept" not in (project / ".git/info/exclude").read_text()
    make_run(workspace / "completed/a [1]")
    assert fix(clerk, workspace) == []
    sync(clerk, workspace)
    assert shown_in(project, "tasks/a [1]") == before


@pytest.mark.parametrize(
    "rules",
    ["", "runs/", "/runs/*", "runs/*/", ".env\n*.pem\n", "runs/**/.env", "runs/b/.env\nsrc/*/.env"],
)
def test_rules_that_hold_in_both_places_hold_nothing_back(clerk, project, workspace, rules):
    write(project / ".gitignore", rules)
    age(
        make_run(workspace / "a", "done", **{".env": "KEY=1", "progress.md": NOTES, "a.log": LOG}),
        30 * DAY,
    )
    report = sync(clerk, workspace)
    assert report["findings"] == report["stays"] == []
    assert {"a.log.gz", ".state/events.log", "index.json"} <= contents(
        workspace / "completed/a"
    ).keys()


def test_a_runs_own_gitignore_moves_with_it(clerk, project, workspace):
    make_run(workspace / "a", "done", **{".gitignore": "/.env\n", ".env": "KEY=1"})
    sync(clerk, workspace)
    assert shown_in(project, "completed/a") == [".gitignore", "run.json"]


def test_a_rule_for_this_clone_does_not_stand_in_for_a_shared_one(clerk, project, workspace):
    write(project / ".gitignore", "runs/*/.env\n")
    write(project / ".git/info/exclude", "runs/completed/*/.env\n")
    run = make_run(workspace / "a", "done")
    sync(clerk, workspace)
    assert run.exists()


@pytest.mark.parametrize("file", [".gitignore", ".git/info/exclude"])
def test_a_run_is_moved_to_where_git_ignores_it_only_on_request(clerk, project, workspace, file):
    write(project / ".gitignore", ".env\n")
    append(project / file, "runs/completed/\n")
    run = make_run(workspace / "a", "done", **{".env": "KEY=1"})
    assert sync(clerk, workspace)["findings"] == [] and run.exists()
    run_printed_command(clerk, listed(clerk, workspace)["a"]["stays"])
    assert not run.exists()


def test_a_list_of_allowed_files_is_repeated_whole(clerk, project, workspace):
    write(project / ".gitignore", "runs/*/*\n!runs/*/run.json\n")
    make_run(workspace / "a", "done", **{".env": "KEY=1"})
    make_run(workspace / "completed/b", "done", **{".env": "KEY=1"})
    assert fix(clerk, workspace) == []
    sync(clerk, workspace)
    assert committable(project) == {
        ".gitignore",
        "runs/completed/a/run.json",
        "runs/completed/b/run.json",
    }


def test_one_finding_has_the_lines_for_all_runs_and_the_rest_of_the_file_stays(
    clerk, project, workspace
):
    write(project / ".gitignore", "# Secrets\r\nruns/*/.env\r\n\r\n*.log")
    for name in "abc":
        age(make_run(workspace / name, "done", **{"build.log": LOG}), 30 * DAY)
    (finding,) = sync(clerk, workspace)["findings"]
    assert '"/runs/completed/*/.env", "/runs/**/*.log.gz"' in finding["message"]
    assert str(project) not in (workspace / "index.md").read_text()
    run_printed_command(clerk, finding["fix"])
    wanted = (
        b"# Secrets\r\nruns/*/.env\r\n/runs/completed/*/.env\r\n\r\n*.log\r\n/runs/**/*.log.gz\r\n"
    )
    assert (project / ".gitignore").read_bytes() == wanted
    sync(clerk, workspace)
    assert (
        len(list(workspace.glob("completed/*/build.log.gz"))) == 3
        and len(committable(project)) == 4
    )


@pytest.mark.parametrize(
    ("ignore_file", "rules"),
    [
        (".gitignore", "*.log"),
        (".gitignore", "runs/*/out/*.log"),
        (".gitignore", "build.log\n!*.gz"),
        (".git/info/exclude", "*.log"),
        ("runs/a/.gitignore", "/out/*.log"),
    ],
)
def test_a_log_is_compressed_only_once_its_gz_is_ignored_too(
    clerk, project, workspace, ignore_file, rules
):
    write(project / ignore_file, f"{rules}\n")
    age(make_run(workspace / "a", "done", **{"out/build.log": LOG}), 30 * DAY)
    sync(clerk, workspace)
    assert not list(workspace.rglob("*.gz")) and fix(clerk, workspace) == []
    sync(clerk, workspace)
    assert (workspace / "completed/a/out/build.log.gz").exists() and "build" not in str(
        committable(project)
    )


def test_a_log_that_git_shows_is_not_compressed_out_of_sight(clerk, project, workspace):
    write(project / ".gitignore", "*.gz\n")
    age(make_run(workspace / "a", "done", **{"a.log": LOG}), 30 * DAY)
    assert 'by the rule "*.gz"' in sync(clerk, workspace)["stays"][0]["reason"]
    assert shown_in(project, "completed/a") == ["a.log", "run.json"]


def test_an_ignored_gz_is_not_unpacked_into_sight(clerk, project, workspace):
    age(make_run(workspace / "a", "done", **{"a.log": LOG}), 30 * DAY)
    sync(clerk, workspace)
    write(project / ".gitignore", "*.gz\n")
    make_run(workspace / "completed/a")
    sync(clerk, workspace)
    assert shown_in(project, "a") == ["run.json"]


def test_a_move_that_was_asked_for_waits_for_the_lines_and_then_goes_on(clerk, project, workspace):
    write(project / ".gitignore", "runs/*/.env\n")
    run = make_run(workspace / "a", "done", **{".env": "KEY=1"})
    commit(project)
    age(run, 3600)
    said = clerk.run("run", "finish", run).stdout
    assert run.exists()
    run_printed_command(clerk, said)
    assert status(project) == [" M .gitignore", "R  runs/a/run.json -> runs/completed/a/run.json"]


@pytest.mark.parametrize(
    ("rule", "comes_back"),
    [("runs/completed/*/.env", False), ("runs/completed/a/.env\nruns/a/.env", True)],
)
def test_the_rules_are_checked_on_the_way_back_through_a_link(
    clerk, project, workspace, rule, comes_back
):
    clerk.configure(leave_link=True)
    write(project / ".gitignore", f"{rule}\n")
    run = make_run(workspace / "a", "done")
    sync(clerk, workspace)
    make_run(run, **{".env": "KEY=1"})
    sync(clerk, workspace)
    assert run.is_symlink() != comes_back and ".env" not in str(committable(project))


def test_a_late_file_that_would_escape_its_rule_stays(clerk, project, workspace):
    write(project / ".gitignore", ".env\n")
    make_run(workspace / "a", "done", **{".env": "KEY=1"})
    sync(clerk, workspace)
    write(workspace / "a/.env", "KEY=2")
    assert ".env.2" in sync(clerk, workspace)["stays"][0]["reason"] and ".env" not in str(
        committable(project)
    )
    assert (
        ".env.2"
        in listed(clerk, workspace)["completed/a"]["stays"]
        == clerk.json("show", workspace / "a")["stays"]
    )
    clerk.run("eject", workspace, "--yes", code=1)
    assert ".env" not in str(committable(project))


def test_the_daemon_goes_on_once_gitignore_has_been_edited_by_hand(clerk, project, workspace):
    write(project / ".gitignore", "runs/*/.env\n")
    make_run(workspace / "a", "done")
    clerk.configure(**QUICK)
    hasty = patched(
        "from runclerk.engine import workspace_pass\nworkspace_pass._GITIGNORE_RECHECK = 0.1"
    )
    clerk.start(workspace, command=hasty, wait=False)
    wait_for(
        lambda: (
            [finding["code"] for finding in clerk.workspace()["finding_details"]]
            == ["ignore-rules"]
        )
    )
    append(project / ".gitignore", "runs/completed/*/.env\n")
    wait_for(lambda: (workspace / "completed/a").exists() and not clerk.workspace()["findings"])


@pytest.mark.parametrize("answer", ["y", "n"])
def test_add_offers_the_lines_on_a_terminal(clerk, project, workspace, answer):
    write(project / ".gitignore", rules := "runs/*/*.log\n")
    make_run(workspace / "a", **{"progress.md": "# A\n", "build.log": LOG})
    ours, theirs = pty.openpty()
    os.write(ours, f"{answer}\n".encode())
    subprocess.run(
        [*COMMAND, "add", project], env=clerk.environment, stdin=theirs, stdout=theirs, check=True
    )
    assert b"/runs/completed/*/*.log" in os.read(ours, 1 << 16)
    os.close(ours), os.close(theirs)
    added = set((project / ".gitignore").read_text().removeprefix(rules).split())
    wanted = {"/runs/*/*.log.gz", "/runs/completed/*/*.log", "/runs/completed/*/*.log.gz"}
    assert added == (wanted if answer == "y" else set())


def test_the_last_releases_rules_stay_until_the_users_own_cover_the_files(
    clerk, project, workspace, tmp_path_factory
):
    if not releases.unpack(folder := tmp_path_factory.mktemp("release"), "ac959fc"):
        pytest.skip(releases.ABSENT)
    write(project / ".gitignore", "*.log\nruns/*/.env\nruns/*/keys/\n")
    files = {".env": "KEY=1", "keys/a": "key", "build.log": LOG, "progress.md": "# A\n"}
    age(make_run(workspace / "a", "done", **files), 30 * DAY)
    with releases.Commands(folder) as release:
        assert release.run(clerk.home, "sync", workspace, "--now")[0] == 0
    shown, exclude = committable(project), project / ".git/info/exclude"
    assert (workspace / "completed/a/build.log.gz").exists() and len(shown) == 3
    assert ".env" in (workspace / "completed/a/index.json").read_text()

    assert [finding["code"] for finding in sync(clerk, workspace)["findings"]] == ["ignore-rules"]
    assert (
        committable(project) == shown
        and ".env" not in (workspace / "completed/a/index.json").read_text()
    )
    clerk.run("add", workspace)
    clerk.run("remove", workspace)
    assert committable(project) - shown == {"runs/index.md", "runs/completed/a/index.json"}
    assert fix(clerk, workspace) == [] and committable(project) == shown
    assert "kept" in exclude.read_text()  # The new lines could still be stashed.
    commit(project)
    sync(clerk, workspace)
    assert status(project) == [] and ".env" not in git(project, "ls-files")
    assert (
        "kept" not in exclude.read_text()
        and json.loads(clerk.run("sync", workspace, "--json").stdout)["actions"] == []
    )


def test_prune_names_the_files_that_are_nowhere_else(clerk, project):
    ralph = project / ".workflow/ralph"
    write(ralph_run(ralph / "task-lamp", progress=gate(1)) / "task_plan.md", "the plan")
    write(ralph / "migrated/RALPH-lamp/committed.md", "in git")
    git(project, "add", "*/committed.md")
    write(ralph / "migrated/RALPH-lamp/plan.md", "the plan")
    write(ralph / "migrated/RALPH-lamp/my-notes.md", "the only copy")
    assert clerk.json("prune", project)[0]["only_copies"] == ["my-notes.md"]
    assert "It holds the only copy of my-notes.md." in clerk.run("prune", project).stdout


@pytest.mark.parametrize("has_its_own", [False, True])
def test_a_late_gitignore_changes_nothing_about_what_is_ignored(
    clerk, project, workspace, has_its_own
):
    write(project / ".gitignore", "*.txt\n")
    make_run(
        workspace / "a",
        "done",
        **{"token.txt": "secret"},
        **({".gitignore": "x\n"} if has_its_own else {}),
    )
    sync(clerk, workspace)
    write(workspace / "a/.gitignore", "key\n!*.txt\n")
    write(workspace / "a/key", "secret")
    assert ".gitignore stays" in sync(clerk, workspace)["stays"][0]["reason"]
    assert not [path for path in committable(project) if path.endswith(("key", "txt"))]


def test_tracked_late_files_join_their_run_on_request_also_in_a_clone(clerk, project, workspace):
    make_run(workspace / "completed/a", "done", **{"progress.md": "# A\n"})
    write(workspace / "a/summary.md", "sum")
    commit(project)
    sync(clerk, workspace)
    assert (
        status(project) == [] and clerk.run("cat", workspace / "a", "progress.md").stdout == "# A\n"
    )
    run_printed_command(clerk, listed(clerk, workspace)["completed/a"]["stays"])
    assert status(project) == ["R  runs/a/summary.md -> runs/completed/a/summary.md"]


@pytest.mark.parametrize(
    ("rules", "is_quoted"), [("runs/a/", False), ("runs/a/\nindex.md", True), ("runs/", True)]
)
def test_the_overview_quotes_an_ignored_run_only_if_it_is_ignored_too(
    clerk, project, workspace, rules, is_quoted
):
    write(project / ".gitignore", rules)
    make_run(workspace / "a", **{"progress.md": "# Hush\n## Hush\n"})
    make_run(workspace / "b", **{"progress.md": "# Open\n"})
    sync(clerk, workspace)
    overview = (workspace / "index.md").read_text()
    assert ("Hush" in overview) == is_quoted and "Open" in overview


@pytest.mark.parametrize(("pattern", "moves"), [("runs/*/secret.txt", False), ("secret.txt", True)])
def test_a_file_does_not_leave_its_filter_behind(clerk, project, workspace, pattern, moves):
    write(project / ".gitattributes", f"{pattern} filter=crypt\n")
    run = make_run(workspace / "a", "done", **{"secret.txt": "words"})
    sync(clerk, workspace)
    assert run.exists() != moves


@pytest.mark.parametrize(
    ("rule", "place"), [("runs/*/.env", "a/.env"), ("*.log", "completed/a/build.log")]
)
def test_no_job_takes_a_file_out_from_under_npmignore(clerk, project, workspace, rule, place):
    write(project / ".npmignore", f"\ufeff{rule}\r\n")
    files = {".env": "KEY=1", "build.log": LOG, "own.csv": "", ".npmignore": "/own.csv"}
    age(make_run(workspace / "a", "done", **files), 30 * DAY)
    for _ in range(2):
        report = clerk.sync(workspace)
    assert (workspace / place).exists() and ".npmignore" in report["stays"][0]["reason"]
    append(project / ".npmignore", "runs/**/.env\n*.gz\n")
    clerk.sync(workspace)
    assert (workspace / "completed/a/build.log.gz").exists()
