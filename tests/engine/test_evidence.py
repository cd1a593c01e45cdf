"""A `runs/` that the search found is tidied only if a run shows that an agent wrote it."""

import pytest
from support import QUICK, git, make_run, snapshot, wait_for, write


@pytest.fixture
def tracker(tmp_path):
    """An experiment tracker's store, in a folder of projects."""
    runs = tmp_path.resolve() / "code/ml/runs"
    for number in "12":
        make_run(runs / number, "COMPLETED", **{"metrics.json": {}})
    git(runs.parent, "init")
    return runs


def test_with_run_json_alone_it_is_observed_until_it_is_added_itself(clerk, tracker):
    before = snapshot(tracker)
    remedy = f"`runclerk add {tracker}`"
    assert remedy in clerk.run("add", tracker.parents[1]).stdout
    clerk.sync()
    assert [(row["layout"], remedy in row["stays"]) for row in clerk.json("runs")] == [
        ("plain", True)
    ] * 2
    for name in ("1", tracker / "1"):
        assert remedy in clerk.json("show", name)["stays"]
        assert remedy in clerk.run("run", "reopen", name, code=1).stderr
    assert snapshot(tracker) == before
    clerk.run("add", tracker)
    clerk.sync()
    assert (tracker / "completed/1/index.json").exists()
    clerk.run("remove", tracker)
    make_run(tracker / "3", "done")
    clerk.sync()
    assert (tracker / "completed/3").exists()  # What has been tidied carries on.


@pytest.mark.parametrize("evidence", ["progress.md", "DONE"])
def test_the_daemon_begins_to_tidy_when_a_run_shows_it(clerk, tracker, evidence):
    clerk.configure([tracker.parents[1]], **QUICK)
    clerk.start()
    wait_for(lambda: clerk.workspace()["finished"] == 2)
    assert not (tracker / ".runclerk").exists()
    write(tracker / "2" / evidence)
    wait_for((tracker / "completed/1").exists)
