import os

import pytest
from support import Clerk

from runclerk.systemd.environment import CLIENT_VARIABLES


@pytest.fixture(autouse=True, scope="session")
def scratch_home(tmp_path_factory):
    """Nothing that a test starts reads this user's files, apart from npm's and pip's
    own settings.
    """
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("npm_config_userconfig", os.path.expanduser("~/.npmrc"))
        if os.path.exists(pip_settings := os.path.expanduser("~/.config/pip/pip.conf")):
            patch.setenv("PIP_CONFIG_FILE", pip_settings)
        patch.setenv("HOME", str(tmp_path_factory.mktemp("user")))
        for name in [name for name in os.environ if name.startswith("XDG_")]:
            patch.delenv(name)
        for name in CLIENT_VARIABLES:
            patch.delenv(name, raising=False)
        yield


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
