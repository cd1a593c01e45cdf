"""`eject` goes by the kinds of logged actions, and not by their English or by dropped lines."""

import json
from pathlib import Path

from support import make_run, write
from support.layouts import octopus_run

from runclerk.storage.state import activity


def test_an_octopus_manifest_goes_although_rotation_dropped_its_first_line(
    clerk, tmp_path, monkeypatch
):
    runs = tmp_path.resolve() / "runs"
    run = octopus_run(runs / "one", **{"working-notes.md": ""})
    clerk.sync(runs)
    monkeypatch.setattr(activity, "FILE_LIMIT", 0)
    for _ in range(2):
        activity.record(clerk.places, [activity.Action(0, "overview", "/w", None, "/w", "", "")])
    write(run / "workers/a-worker-1.md", "done")
    clerk.sync(runs)
    kinds = [each["kind"] for each in activity.read(clerk.places) if each["job"] == "manifest"]
    assert kinds == ["updated"]
    clerk.run("eject", runs, "--yes")
    assert not (run / "index.json").exists()


def test_a_move_is_undone_from_the_log_whatever_its_words(clerk, workspace):
    make_run(workspace / "a", "done", **{"progress.md": "# A\n"})
    clerk.sync(workspace)
    log = Path(clerk.places.state, "activity.jsonl")
    entries = [{**each, "detail": "", "reason": ""} for each in activity.read(clerk.places)]
    write(log, "".join(json.dumps(entry) + "\n" for entry in entries))
    for metadata in (workspace / ".runclerk/runs").iterdir():
        metadata.unlink()
    clerk.run("eject", workspace, "--yes")
    assert (workspace / "a/progress.md").read_text() == "# A\n"
