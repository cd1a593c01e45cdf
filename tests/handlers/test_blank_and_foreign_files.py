"""Manifests and overviews that come back blank, and other tools' files that have their names."""

import json
import os

import pytest
from support import QUICK, age, files_in, make_run, manifest_matches, rows, wait_for, write


@pytest.mark.parametrize("nuls", [False, True], ids=["empty", "NULs"])
def test_every_file_of_its_own_heals_after_coming_back_blank(clerk, workspace, nuls):
    runs = [make_run(workspace / "a", out="1"), workspace / "completed/b"]
    make_run(workspace / "b", "done")
    clerk.sync(workspace)
    own = [workspace / "index.md", *(run / "index.json" for run in runs)]
    # The history holds users' words and cannot be made again, so damage to it is rightly a finding.
    state = [path for name, path in files_in(clerk.home).items() if "history" not in name]
    for path in [*own, *files_in(workspace / ".runclerk").values(), *state]:
        path.write_bytes(bytes(path.stat().st_size * nuls))
    assert clerk.json("sync", workspace, code=0)["findings"] == []
    assert all(map(manifest_matches, runs)) and "[a](a/)" in (workspace / "index.md").read_text()
    assert sorted(os.listdir(workspace)) == [".runclerk", "a", "completed", "index.md"]
    assert (workspace / ".runclerk/.gitignore").read_text() == "*\n"
    clerk.run("log")


def test_the_overview_takes_back_its_name_from_a_blank_file(clerk, workspace):
    make_run(workspace / "a")
    write(workspace / "index.md", "mine")
    clerk.sync(workspace)
    write(workspace / "index.md")
    clerk.sync(workspace)
    assert (
        "[a](a/)" in (workspace / "index.md").read_text()
        and not (workspace / "index.runclerk.md").exists()
    )


def test_a_file_that_an_agent_has_emptied_to_write_it_anew_is_left_to_it(clerk, workspace):
    run = make_run(workspace / "a", out="1")
    with open(run / "index.json", "w") as manifest, open(workspace / "index.md", "w") as overview:
        age(workspace, 60)
        assert "open for writing" in clerk.sync(workspace)["waiting"][0]["reason"]
        json.dump({"artifacts": [{"path": "out", "stage": "mine"}]}, manifest)
        overview.write("mine")
    clerk.configure(**QUICK)
    clerk.start(workspace)
    assert rows(run)["out"]["stage"] == "mine" and (workspace / "index.md").read_text() == "mine"
    write(run / "index.json")
    wait_for(lambda: (run / "index.json").stat().st_size and manifest_matches(run))


def test_a_large_index_json_of_another_tool_is_an_artifact(clerk, workspace):
    foreign = {
        "many": json.dumps([{"a": 1}] * 600_000),
        "long": "\ufeff\n" + json.dumps({"text": "x" * (17 << 20)}),
        "deep": "[" * 200 + "]" * 200,
    }
    for name, text in foreign.items():
        make_run(workspace / name, **{"index.json": text})
    make_run(workspace / "broken", **{"index.json": "{"})
    [finding] = clerk.sync(workspace)["findings"]
    assert finding["path"].endswith("broken/index.json") and "delete" not in finding["fix"]
    for name, text in foreign.items():
        assert (workspace / name / "index.json").read_text() == text
        assert "index.json" in rows(workspace / name, "index.runclerk.json")
