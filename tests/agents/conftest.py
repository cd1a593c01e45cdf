import pytest
from support import age, git, make_run, write


@pytest.fixture
def home(tmp_path, clerk, monkeypatch):
    folder = tmp_path.resolve() / "home"
    (folder / ".claude").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(folder))
    clerk.environment["HOME"] = str(folder)
    return folder


@pytest.fixture
def shop(tmp_path):
    """A repository with two runs, both quiet for ten minutes."""
    project = tmp_path.resolve() / "shop"
    for name in ("weir", "lock"):
        write(make_run(project / "runs" / name) / "progress.md", f"# {name}\n")
    git(project, "init")
    age(project, 600)
    return project


@pytest.fixture
def start(home, shop):
    """Start a stand-in for a client, by default in the project."""
    started = []

    def start_one(kind, folder=shop):
        started.append(kind(home, folder))
        return started[-1]

    yield start_one
    for agent in started:
        agent.kill()
