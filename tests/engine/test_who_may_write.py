"""Who may write: a query never, and a job not in an observed workspace."""

from contextlib import closing

import pytest
from support import files_in, make_run, snapshot
from support.launchers import patched
from support.tool_projects import project_with

from runclerk.engine.config import config_file
from runclerk.engine.contexts import read_run
from runclerk.engine.environment import Environment
from runclerk.engine.workspace import Workspace
from runclerk.model.context import PassContext
from runclerk.model.mode import Mode
from runclerk.storage.state.cache import Cache
from runclerk.storage.writes.journal import JournaledFolder

CARELESS_JOB = """
from pathlib import Path
from runclerk.engine import pipeline

def add_licence(run, layout):
    if "LICENSE" not in run.listing.files:
        write = Path(run.folder.path, "LICENSE").touch
        run.perform("licence", "wrote LICENSE", "it had none", write)

pipeline.JOBS += (pipeline.Job("add its licence", add_licence),)
"""


@pytest.mark.parametrize("options", [{}, {"manifest": True}])
def test_a_job_that_does_not_check_writes_nothing_in_an_observed_workspace(
    clerk, tmp_path, options
):
    project, plain = project_with(tmp_path, "spec-kit"), make_run(tmp_path / "runs/a")
    clerk.configure([project, plain.parent], **options)
    clerk.run("sync", "--now", command=patched(CARELESS_JOB))
    assert (plain / "LICENSE").exists()
    assert [name for name in files_in(project) if "LICENSE" in name] == []
    assert (project / "specs/001-cart/index.json").exists() == bool(options)
    assert (
        "licence writes nothing here"
        in clerk.run("runs", project, "--json", command=patched(CARELESS_JOB)).stdout
    )


def test_a_querys_run_cannot_write_even_with_the_lock_held(clerk, workspace):
    make_run(workspace / "a")
    environment = Environment(
        clerk.places, config_file.load(clerk.places), Cache(clerk.places.cache)
    )
    with closing(Workspace(str(workspace), "plain", {}, environment)) as opened:
        opened.acquire()
        before = snapshot(workspace)
        with read_run(opened, "a", Mode()) as run:
            assert run.state.status == "running"
            assert not isinstance(run, PassContext) and not isinstance(
                run.open_folder, JournaledFolder
            )
            assert not hasattr(run, "perform") and not hasattr(run, "remember")
        assert snapshot(workspace) == before
