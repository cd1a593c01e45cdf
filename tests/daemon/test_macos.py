"""What differs on macOS, as far as it can be simulated. None of it has run on a Mac."""

import os
import plistlib
import subprocess
import sys
import unicodedata

import pytest
from support import make_run, wait_for, write
from support.launchers import patched

from runclerk.commands import install
from runclerk.daemon.process import LOG_LIMIT
from runclerk.engine.config import config_file
from runclerk.engine.config.exclusion import excluder
from runclerk.engine.discovery.followed_root import FollowedRoot
from runclerk.storage.state.app_paths import AppPaths
from runclerk.storage.system.spelling import real_path
from runclerk.systemd import managers

PRIVACY_PROTECTION = """
import errno, os
from runclerk.schemas import macos_privacy as privacy
from types import SimpleNamespace
privacy.sys = SimpleNamespace(platform="darwin", executable=privacy.sys.executable)
real_open = os.open
def refusing_open(path, *arguments, **options):
    if "/Documents/" in str(path):
        raise PermissionError(errno.EPERM, "Operation not permitted", path)
    return real_open(path, *arguments, **options)
os.open = refusing_open
"""


@pytest.fixture
def any_spelling(tmp_path, monkeypatch):
    """Below `tmp_path`, names are looked up as on APFS: in any letter case and Unicode form."""

    def folded(name):
        return unicodedata.normalize("NFC", name).lower()

    def stored(path):
        if not str(path).startswith(f"{tmp_path}/"):
            return path
        parent, name = os.path.split(path)
        entries = {folded(entry): entry for entry in os.listdir(stored(parent))}
        return os.path.join(stored(parent), entries.get(folded(name), name))

    for name, real in {"stat": os.stat, "lstat": os.lstat}.items():
        monkeypatch.setattr(
            os, name, lambda path, real=real, **options: real(stored(path), **options)
        )


def test_a_root_gets_the_disks_spelling(clerk, tmp_path, any_spelling):
    root = make_run(tmp_path / "Code" / unicodedata.normalize("NFD", "Café") / "a").parent
    typed = f"{tmp_path}/code/café"
    followed = FollowedRoot(config_file.Root(typed, "auto", {}), (), AppPaths.find())
    followed.refresh()
    assert list(followed.workspaces) == [str(root)]
    assert real_path(f"{typed}/New") == f"{root}/New"
    assert config_file.edit_roots(clerk.places, str(root), present=True)
    assert not config_file.edit_roots(clerk.places, typed, present=True)
    assert config_file.edit_roots(clerk.places, typed, present=False)


def test_a_whole_path_in_exclude_gets_the_disks_spelling(tmp_path, any_spelling):
    (tmp_path / "Code/Old").mkdir(parents=True)
    assert excluder(f"{tmp_path}/Code", [f"{tmp_path}/code/old"])(f"{tmp_path}/Code/Old/shop")


def test_names_that_differ_in_case_stay_apart_where_the_disk_keeps_them_apart(tmp_path):
    for name in ("a", "A", "b"):
        (tmp_path / name).mkdir(exist_ok=True)
    if (tmp_path / "B").exists():
        pytest.skip("this disk ignores letter case")
    assert [real_path(f"{tmp_path}/{name}")[-1] for name in "aAbB"] == list("aAbB")


def test_privacy_protection_is_named_with_its_fix(clerk, tmp_path):
    root = make_run(tmp_path / "Documents/runs/a").parent
    clerk.configure([root])
    clerk.environment["HOME"], command = str(tmp_path), patched(PRIVACY_PROTECTION)
    clerk.start(command=command, wait=False)
    (finding,) = wait_for(lambda: clerk.status()["root_findings"])
    advice = f"Full Disk Access to {os.path.realpath(sys.executable)}"
    assert finding["code"] == "permission-denied" and advice in finding["fix"]
    assert advice in clerk.run("sync", command=command, code=1).stderr


def test_install_warns_of_protected_roots_only(clerk, tmp_path, monkeypatch):
    clerk.configure([tmp_path / "desktop/shop", tmp_path / "Documents-old"])
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(sys, "platform", "darwin")
    (warning,) = install.advice(clerk.places, managers.Launchd())
    assert f"out of {tmp_path}/desktop/shop. " in warning


def test_launchds_log_gets_failures_to_start_and_stays_small(clerk, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("RUNCLERK_HOME", str(clerk.home))
    agent = plistlib.loads(managers.Launchd().render().encode())
    log = write(tmp_path / agent["StandardErrorPath"], bytes(LOG_LIMIT + 1))

    def launch():
        with open(log, "ab") as stderr:
            return subprocess.Popen(agent["ProgramArguments"], stderr=stderr)

    clerk.configure(no_such_key=1)
    assert launch().wait() == 2
    failure = log.read_text()
    assert failure.startswith("runclerk: ") and "no_such_key" in failure
    clerk.configure()
    clerk.daemons.append(launch())
    wait_for(clerk.status)
    assert "started" in (clerk.home / "state/daemon.log").read_text()
    assert log.read_text() == failure


@pytest.mark.parametrize("state", ["running", "not running", "waiting"])
def test_a_job_that_launchd_has_loaded_may_not_be_running(tmp_path, monkeypatch, state):
    write(
        tmp_path / "launchctl", f"#!/bin/sh\nprintf 'runclerk = {{\\n\\tstate = {state}\\n'\n"
    ).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert managers.Launchd().runs_service() == (state == "running")
