"""What `runs` says of a run: whether it is running, and its title."""

import shutil

import pytest
from support import make_run, write

JOBS = {"workspace": ".jobs", "state_file": "run.json"}


def test_running_goes_by_the_layouts_own_words(clerk, tmp_path):
    clerk.configure([tmp_path], {"jobs": {**JOBS, "running_values": ["busy"]}})
    for status in ("busy", "in_progress", "pending", "done"):
        make_run(tmp_path / ".jobs" / status, status)
    assert [row["id"] for row in clerk.json("runs", "--state", "running")] == ["busy"]


@pytest.mark.parametrize(
    "start",
    [
        "---\n# a comment in YAML\nowner: me\n---\n",
        "\ufeff---\r\n\r\nowner: me\r\n# a comment in YAML\r\n---\r\n",
        "<!--\n# a line of a template\n-->\n",
        "```\n# a comment in a script\n```\n",
    ],
)
def test_the_title_is_the_first_heading_that_a_reader_sees(clerk, tmp_path, start):
    text = f"{start}# Login\n\n### Phase 1\n- [ ] form\n"
    make_run(tmp_path / "plain/runs/a", **{"progress.md": text})
    write(tmp_path / "planning/.planning/a/task_plan.md", text)
    make_run(tmp_path / "own/.jobs/a", **{"plan.md": text})
    clerk.configure(layouts={"jobs": {**JOBS, "title_file": "plan.md"}})
    for project in ("plain", "planning", "own"):
        assert [row["title"] for row in clerk.json("runs", tmp_path / project)] == ["Login"]


def test_a_deleted_run_keeps_the_title_of_its_own_narrative(clerk, tmp_path):
    clerk.configure([tmp_path], {"jobs": {**JOBS, "narrative": "notes.md"}})
    run = make_run(tmp_path / ".jobs/a", **{"notes.md": "---\nx: 1\n# no\n---\n# Login\n"})
    clerk.sync()
    shutil.rmtree(run)
    assert [row["title"] for row in clerk.json("runs", "--deleted")] == ["Login"]
