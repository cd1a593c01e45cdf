import pytest
from support import Clerk


@pytest.fixture
def clerk(tmp_path_factory):
    runclerk = Clerk(tmp_path_factory.mktemp("home"))
    yield runclerk
    runclerk.close()
    if (runclerk.home / "output").exists():
        output = runclerk.output()
        assert "fault in" not in output, output


@pytest.fixture
def workspace(tmp_path):
    folder = tmp_path.resolve() / "runs"
    folder.mkdir()
    return folder
