"""A layout that a script adds in code gets what its spec or its attributes say."""

import sys

import pytest
from support import write

SCRIPT = """
from runclerk.cli.main import main
from runclerk.layouts import registry
from runclerk.layouts.base import Layout
from runclerk.model.state import RunState
from runclerk.schemas.layout_spec import LayoutSpec

class Batches(Layout):
    {data}

    def read(self, run):
        return RunState("ended", "finished", declared_at=run.mtime_of("exit-code"))

registry.BUILT_IN = (Batches, *registry.BUILT_IN)
main()
"""


@pytest.mark.parametrize(
    "data",
    [
        'spec = LayoutSpec("batches", workspace=".batches", completed_folder="done")',
        'name = "batches"; home = ".batches"; completed_folder = "done"',
    ],
)
def test_runs_move_to_the_subclasss_own_completed_folder_and_stay_listed(clerk, tmp_path, data):
    command = [sys.executable, str(write(tmp_path / "script.py", SCRIPT.format(data=data)))]
    project = tmp_path.resolve() / "shop"
    write(project / ".batches/one/exit-code", "0")
    clerk.run("sync", project, "--now", command=command)
    assert (project / ".batches/done/one/exit-code").read_text() == "0"
    assert (
        f"{project}/.batches/done/one"
        in clerk.run("runs", project, "--json", command=command).stdout
    )
