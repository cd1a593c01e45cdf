"""Findings that ordinary work never raises: each names its path, changes nothing there, and goes
with its cause.
"""

import os

from support import age, contents, event, git, make_run, write


def test_each_is_raised_and_goes_with_its_cause(clerk, workspace):
    def findings():
        report = clerk.json("sync", workspace, project / "runs", "--now")
        return {finding["code"]: finding["path"] for finding in report["findings"]}

    clerk.configure(relocate=True, compress=True, stale_after="off")
    progress = (
        make_run(workspace / "linked", **{"progress.md": "words\n" + event()}) / "progress.md"
    )
    os.link(progress, workspace.parent / "second name")
    damaged = make_run(workspace / "damaged", **{"progress.md": "words\n" + event()})
    entry = write(workspace / f".runclerk/journal/{damaged.stat().st_ino}.1.rewrite", "{cut sho")
    overviews = [
        write(workspace / name, "# Someone's own\n") for name in ("index.md", "index.runclerk.md")
    ]
    project = workspace.parent / "project"
    age(
        make_run(project / "runs/completed/one", "done", **{"output.log": "a line\n" * 20_000}),
        10**8,
    )
    git(project, "init")
    index = write(project / ".git/index", "damaged")
    before = contents(workspace), contents(project / "runs")

    assert findings() == {
        "hard-linked": str(progress),
        "bad-journal": str(entry),
        "foreign-overview": str(overviews[1]),
        "git-failed": str(project),
    }
    assert (
        before[0].items() <= contents(workspace).items()
        and before[1].items() <= contents(project / "runs").items()
    )

    for cause in (workspace.parent / "second name", entry, overviews[1], index):
        cause.unlink()
    assert findings() == {}
    assert progress.read_text() == (damaged / "progress.md").read_text() == "words\n"
