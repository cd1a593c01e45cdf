"""The service files, their installation against stand-in managers, and the notify protocol."""

import contextlib
import os
import plistlib
import shutil
import signal
import socket
import subprocess
import sys
import tempfile

import pytest
from support import linux_only, make_run, wait_for, write

from runclerk.commands import install
from runclerk.schemas.errors import RunclerkError
from runclerk.systemd import environment, managers

AWKWARD = ["with space/100% $HOME", 'it\'s "quoted" \\ 中文']
FAKE_MANAGER = """#!/bin/sh
echo "${0##*/} $*" >> "$CALLS"
case "$*" in
  *Linger*) echo Linger=no ;;
  *UnitPath*)
    echo "\\"${MANAGER_CONFIG:-$HOME/.config}/systemd/user.control\\" /etc/systemd/user" ;;
  *is-active*|"print gui/"*/*) test -e "$CALLS.active" ;;
  bootstrap*) if [ ! -e "$CALLS.tried" ]; then touch "$CALLS.tried"; exit 5; fi
    rm "$CALLS.tried"; "$0" restart ;;
  *restart*) "$RUNCLERK" stop; touch "$CALLS.active"
    "$RUNCLERK" watch </dev/null >/dev/null 2>&1 & ;;
  *disable*|bootout*) rm -f "$CALLS.active"; "$RUNCLERK" stop; true ;;
esac
"""


def interpreter_in(folder):
    program = write(folder / "python", "#!/bin/sh\n")
    program.chmod(0o755)
    return str(program)


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
@pytest.mark.parametrize("folder", ["plain", "with space/100%", *AWKWARD])
def test_systemd_accepts_the_unit(tmp_path, monkeypatch, folder):
    monkeypatch.setattr(sys, "executable", interpreter_in(tmp_path / folder))
    monkeypatch.setenv("RUNCLERK_HOME", str(tmp_path / folder))
    unit = managers.Systemd().render()

    def verify(text):
        file = write(tmp_path / "runclerk.service", text)
        command = ["systemd-analyze", "--user", "verify", "--recursive-errors=no", file]
        environment = {**os.environ, "XDG_RUNTIME_DIR": str(tmp_path)}
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    done = verify(unit)
    assert (done.returncode, "runclerk.service" in done.stderr) == (0, False), done.stderr
    assert verify(unit.replace("Nice=", "Nise=")).returncode != 0
    assert {"Type=notify", "Restart=on-failure", "RestartPreventExitStatus=2"} <= set(
        unit.splitlines()
    )


@pytest.mark.parametrize("folder", [*AWKWARD, "<a>&b"])
def test_the_plist_loads(tmp_path, monkeypatch, folder):
    monkeypatch.setattr(sys, "executable", interpreter_in(tmp_path / folder))
    monkeypatch.setenv("RUNCLERK_HOME", str(tmp_path / folder))
    agent = plistlib.loads(managers.Launchd().render().encode())
    assert (agent["ProgramArguments"][0], agent["ProgramArguments"][-1]) == (
        sys.executable,
        "watch",
    )
    assert agent["EnvironmentVariables"]["RUNCLERK_HOME"] == str(tmp_path / folder)


def test_the_services_command_line_runs(clerk):
    agent = plistlib.loads(clerk.run("service", "print", "--manager", "launchd").stdout.encode())
    clerk.start(command=agent["ProgramArguments"][:-1])
    assert clerk.status()["running"]


@pytest.fixture
def user(clerk, tmp_path):
    """A user whose PATH holds stand-ins for the managers' commands."""
    for name in ("systemctl", "loginctl", "launchctl"):
        write(tmp_path / "bin" / name, FAKE_MANAGER).chmod(0o755)
    clerk.environment.pop("XDG_CONFIG_HOME", None)
    clerk.environment.update(
        HOME=str(tmp_path),
        PATH=f"{tmp_path / 'bin'}:{os.defpath}",
        CALLS=str(tmp_path / "calls"),
        RUNCLERK=os.path.join(os.path.dirname(sys.executable), "runclerk"),
    )
    yield tmp_path
    if clerk.status():
        clerk.run("stop", code=None)


@pytest.mark.parametrize(
    ("manager", "file", "call"),
    [
        (
            "systemd",
            ".config/systemd/user/runclerk.service",
            "systemctl --user enable runclerk.service",
        ),
        ("launchd", "Library/LaunchAgents/runclerk.plist", "launchctl bootstrap gui/"),
    ],
)
def test_install_can_be_repeated_and_undone(clerk, user, manager, file, call):
    for _ in range(2):
        said = clerk.run("service", "install", "--manager", manager).stdout
        assert str(clerk.status()["pid"]) in said
    assert ("enable-linger" in said) == (manager == "systemd")
    assert call in (user / "calls").read_text()
    assert (user / file).read_text() == clerk.run("service", "print", "--manager", manager).stdout
    clerk.run("service", "uninstall", "--manager", manager)
    assert not (user / file).exists() and clerk.status() is None


def test_with_no_manager_it_says_what_to_do(clerk, user):
    write(user / "bin/systemctl", "#!/bin/sh\nexit 1\n")
    assert (
        "runclerk watch" in clerk.run("service", "install", "--manager", "systemd", code=1).stderr
    )
    assert not (user / ".config").exists()


@pytest.fixture
def shell(user, clerk, monkeypatch):
    """The same user, for calls in this process. Its manager starts no daemon."""
    for name, value in {**clerk.environment, "RUNCLERK": "true"}.items():
        monkeypatch.setenv(name, value)
    return user


def test_the_unit_goes_where_the_manager_looks_and_not_where_the_shell_would(shell, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(shell / "shell's"))
    monkeypatch.setenv("MANAGER_CONFIG", str(shell / "the manager's"))
    managers.Systemd().install()
    unit = shell / "the manager's/systemd/user/runclerk.service"
    assert f'Environment="XDG_CONFIG_HOME={shell}/shell\'s"' in unit.read_text()
    monkeypatch.delenv("XDG_CONFIG_HOME")
    assert "UnsetEnvironment=XDG_CONFIG_HOME" in managers.Systemd().render()
    assert managers.Systemd().uninstall() and not unit.exists()


def test_the_manager_is_found_without_xdg_runtime_dir(shell, monkeypatch):
    monkeypatch.delenv("XDG_RUNTIME_DIR", raising=False)
    monkeypatch.setattr(managers, "_RUNTIME_FOLDERS", str(shell))
    write(shell / "bin/systemctl", '#!/bin/sh\ntest -e "$XDG_RUNTIME_DIR/bus"\n')
    assert not managers.Systemd().is_running()
    write(shell / f"{os.getuid()}/bus")
    assert managers.Systemd().is_running()


def test_uninstall_claims_nothing_while_the_daemon_runs_out_of_its_reach(clerk, user):
    unit = write(user / ".config/systemd/user/runclerk.service")
    link = write(unit.parent / "default.target.wants/runclerk.service")
    write(user / "bin/systemctl", "#!/bin/sh\nexit 1\n")
    clerk.start()
    assert (
        "would run on" in clerk.run("service", "uninstall", "--manager", "systemd", code=1).stderr
    )
    assert unit.exists() and clerk.stop() == 0
    clerk.run("service", "uninstall", "--manager", "systemd")
    assert not unit.exists() and not link.exists()


def test_the_service_finds_the_shells_git(tmp_path, monkeypatch):
    git = write(tmp_path / "brew/git")
    git.chmod(0o755)
    monkeypatch.setenv("PATH", f".:{git.parent}:{os.defpath}")
    search_path = plistlib.loads(managers.Launchd().render().encode())["EnvironmentVariables"][
        "PATH"
    ]
    assert shutil.which("git", path=search_path) == str(git) and "." not in search_path.split(":")
    assert f'Environment="PATH={search_path}"' in managers.Systemd().render()


@pytest.mark.parametrize("cache", [".cache", "tagged", "named"])
def test_an_installation_in_a_cache_is_refused(clerk, shell, monkeypatch, cache):
    write(shell / "tagged/CACHEDIR.TAG")
    monkeypatch.setenv("UV_CACHE_DIR", str(shell / "named"))
    monkeypatch.setattr(sys, "executable", interpreter_in(shell / cache / "archive-v0/a1b2/bin"))
    with pytest.raises(RunclerkError, match="uv tool install"):
        install.install(clerk.places, managers.Systemd())
    assert not managers.Systemd().path.exists()
    write(shell / "tools/runclerk/CACHEDIR.TAG")
    monkeypatch.setattr(sys, "executable", interpreter_in(shell / "tools/runclerk/bin"))
    assert environment.cache_around_interpreter() is None


@contextlib.contextmanager
def notifications(abstract=False):
    with (
        tempfile.TemporaryDirectory() as folder,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel,
    ):
        channel.bind(f"\0{folder}" if abstract else f"{folder}/notify")
        channel.settimeout(30)
        yield channel, f"@{folder}" if abstract else f"{folder}/notify"


def until(channel, wanted):
    while wanted not in channel.recv(4096).decode():
        pass
    return True


@pytest.mark.parametrize("abstract", [False, pytest.param(True, marks=linux_only)])
def test_the_notify_protocol(clerk, workspace, abstract):
    make_run(workspace / "a")
    with notifications(abstract) as (channel, address):
        process = clerk.start(workspace, wait=False, NOTIFY_SOCKET=address, WATCHDOG_USEC="3000000")
        assert channel.recv(4096).startswith(b"READY=1")
        assert until(channel, "STATUS=1 workspace, 1 active run") and until(channel, "WATCHDOG=1")
        process.send_signal(signal.SIGHUP)
        assert until(channel, "RELOADING=1") and until(channel, "READY=1")
        process.terminate()
        assert until(channel, "STOPPING=1")


def test_ready_comes_before_the_scan_and_pings_stop_when_it_hangs(clerk, workspace):
    make_run(workspace / "a")
    hang = (
        "import threading; from runclerk.daemon import live_workspace; from runclerk.cli "
        "import main; "
    )
    hang += "live_workspace.reconcile = lambda *_: threading.Event().wait(); main.main()"
    with notifications() as (channel, address):
        command = [sys.executable, "-c", hang]
        clerk.start(
            workspace, command=command, wait=False, NOTIFY_SOCKET=address, WATCHDOG_USEC="600000"
        )
        assert until(channel, "READY=1") and until(channel, "WATCHDOG=1")
        channel.settimeout(2)
        with pytest.raises(TimeoutError):
            wait_for(lambda: not channel.recv(4096))
        assert clerk.workspace()["state"] == "scanning"


def test_under_systemd_the_log_goes_to_the_journal(clerk, workspace):
    stream = write(clerk.home / "output").stat()
    clerk.start(workspace, JOURNAL_STREAM=f"{stream.st_dev}:{stream.st_ino}")
    assert clerk.output().startswith("<6>runclerk")
    assert not (clerk.home / "state/daemon.log").exists()
