"""What runclerk copies is readable by no more people than its source, and a secret's digest is not
published.
"""

import os
import shutil

import pytest
from support import event, files_in, make_run, rows, sha, write
from support.layouts import harness_run, octopus_run, ralph_run


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def open_to_all(top, text):
    """The files with this text that any user could read."""

    def can_read(path):
        folders = [
            folder for folder in path.parents if folder.is_relative_to(top) and folder != top
        ]
        return path.stat().st_mode & 0o004 and all(
            folder.stat().st_mode & 0o001 for folder in folders
        )

    return sorted(
        name
        for name, path in files_in(top).items()
        if text.encode() in path.read_bytes() and can_read(path)
    )


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("closed", ["tasks/a/progress.md", "tasks/a"])
def test_private_notes_stay_private_in_the_log_and_the_overview(clerk, workspace, closed, when):
    run = make_run(
        workspace / "tasks/a", **{"progress.md": "# hush\n- 2026-01-01T00:00:00Z login key=hush\n"}
    )
    if when == "after":
        clerk.sync(workspace)
    (workspace / closed).chmod(0o700)
    clerk.sync(workspace)
    assert (
        "hush" in (run / ".state/events.log").read_text()
        and "hush" in (workspace / "index.md").read_text()
    )
    assert open_to_all(workspace, "hush") == []


def test_a_log_that_is_there_already_is_closed_first(clerk, workspace):
    run = make_run(workspace / "a", **{"progress.md": event(), ".state/events.log": ""})
    (run / "progress.md").chmod(0o640)
    clerk.sync(workspace)
    assert (run / ".state/events.log").stat().st_mode & 0o777 == 0o640


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to give a file another group")
def test_a_group_bit_is_not_passed_to_another_group(clerk, workspace):
    run = make_run(workspace / "a", **{"progress.md": f"# A\n{event()}"})
    (run / "progress.md").chmod(0o640)
    os.chown(run / "progress.md", 0, 4545)
    clerk.sync(workspace)
    assert [
        path.stat().st_mode & 0o777 for path in (run / ".state/events.log", workspace / "index.md")
    ] == [0o600] * 2


def test_public_text_stays_public(clerk, workspace):
    make_run(workspace / "a", **{"progress.md": f"# Title\n{event()}", "key": ""}).joinpath(
        "key"
    ).chmod(0o600)
    clerk.sync(workspace)
    assert "index.md" in open_to_all(workspace, "Title") and open_to_all(workspace, event()) == [
        "a/.state/events.log"
    ]


def test_each_layouts_copies_are_as_private_as_their_sources(clerk, tmp_path):
    sources = [
        write(tmp_path / "runs/a/run.json", {"title": "hush"}),
        ralph_run(tmp_path / ".workflow/ralph/task-a", title="hush") / ".state/run.json",
        octopus_run(tmp_path / ".octopus/runs/a", "archived", **{"working-notes.md": "hush"})
        / "working-notes.md",
        write(tmp_path / ".harness/missions/m/mission.yaml", "title: hush\n"),
        harness_run(tmp_path / ".harness/missions/m", "r1", 1, "passed") / "runtime-result.yaml",
    ]
    write(sources[-1], sources[-1].read_text() + "\n# hush\n")
    for source in sources:
        source.chmod(0o600)
    clerk.sync(tmp_path, tmp_path / "runs")
    assert (
        sum(b"hush" in path.read_bytes() for path in files_in(tmp_path).values())
        == len(sources) + 5
    )
    assert open_to_all(tmp_path, "hush") == []


def test_others_cannot_enter_the_folders_that_hold_copies(clerk, workspace):
    make_run(workspace / "a", **{"index.json": {"artifacts": []}})
    clerk.sync(workspace)
    modes = {
        (workspace / ".runclerk" / name).stat().st_mode & 0o777
        for name in ("journal", "staging", "originals")
    }
    assert modes == {0o700}


@pytest.mark.parametrize(
    ("mode", "when"), [(0o700, "before"), (0o700, "after"), (0o750, "before"), (0o755, "before")]
)
def test_a_restored_run_is_as_private_as_it_was(clerk, workspace, mode, when):
    make_run(workspace / "b")
    run = make_run(workspace / "a", **{"progress.md": "# A\n", "inner/notes.md": "hush"})
    if when == "after":
        clerk.sync(workspace)
    run.chmod(mode)
    (run / "inner").chmod(0o700)
    clerk.sync(workspace)
    shutil.rmtree(run)
    clerk.run("restore", run)
    assert run.stat().st_mode & 0o777 == mode and open_to_all(workspace, "hush") == []


SECRETS = [
    ".env",
    ".env.local",
    "app/.ENV",
    "prod.env",
    "id_ed25519",
    "tls/a.PEM",
    ".npmrc",
    ".aws/config",
]


def test_secrets_get_no_row(clerk, workspace):
    run = make_run(
        workspace / "a", **dict.fromkeys([*SECRETS, "environment.md", "keys.txt"], "PIN=4821")
    )
    clerk.sync(workspace)
    assert sorted(rows(run)) == ["environment.md", "keys.txt", "run.json"]
    clerk.run("verify", workspace)
    clerk.configure(ignore=["!.env"])
    clerk.sync(workspace)
    assert ".env" in rows(run) and ".env.local" not in rows(run)


def test_a_secrets_digest_is_taken_out_of_a_row_that_an_agent_wrote(clerk, workspace):
    row = {
        "path": ".env",
        "sha": sha("PIN=4821"),
        "previous_sha": sha("PIN=1"),
        "size": 8,
        "produced_by": "coder",
    }
    run = make_run(
        workspace / "a", "done", **{".env": "PIN=4821", "index.json": {"artifacts": [row]}}
    )
    assert clerk.sync(workspace)["findings"] == []
    row = rows(run.parent / "completed/a")[".env"]
    assert (row["produced_by"], row["sha"], row["size"]) == (
        "coder",
        None,
        None,
    ) and "previous_sha" not in row


def test_late_files_in_a_private_folder_stay_private_in_their_run(clerk, workspace):
    make_run(workspace / "a", "done")
    clerk.sync(workspace)
    for name in ("token", "inner/token"):
        write(workspace / "a" / name, "hush")
    (workspace / "a").chmod(0o700)
    clerk.sync(workspace)
    assert not (workspace / "a").exists() and open_to_all(workspace, "hush") == []
