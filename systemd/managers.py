"""Writes the user service's file from its template, and asks systemd or launchd to run it."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path
from string import Template
from xml.sax.saxutils import escape

_INHERITED = ("RUNCLERK_HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME")
_INSTEAD = "Run `runclerk watch` under tmux, cron's @reboot or your own supervisor instead"


class ServiceError(Exception):
    """The message names the cause and the cure."""


def _command() -> list[str]:
    # -P keeps the working folder, which is the user's home, off the import path.
    return [sys.executable, "-P", "-m", "runclerk.cli"]


def _environment() -> dict[str, str]:
    """What makes the service use the same settings and socket as the shell that installed it."""
    return {name: os.path.abspath(os.path.expanduser(os.environ[name])) for name in _INHERITED if os.environ.get(name)}


def _template(name: str) -> Template:
    return Template(Path(__file__).with_name(name).read_text())


def _run(*command: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=120)
    except (OSError, subprocess.TimeoutExpired) as error:
        return subprocess.CompletedProcess(command, 127, "", str(error))


def _require(*command: str, hint: str) -> None:
    done = _run(*command)
    if done.returncode:
        raise ServiceError(f"`{' '.join(command)}` failed: {' '.join(done.stderr.split())}. {hint}")


class Manager:
    name: str
    where_logs_are: str

    @property
    def path(self) -> Path:
        raise NotImplementedError

    def render(self) -> str:
        raise NotImplementedError

    def is_running(self) -> bool:
        raise NotImplementedError

    def runs_service(self) -> bool:
        raise NotImplementedError

    def start(self) -> None:
        raise NotImplementedError

    def stop(self) -> None:
        raise NotImplementedError

    def forget(self) -> None:
        """After the file has gone."""

    def advice(self) -> str | None:
        return None

    def require_running(self) -> None:
        if not self.is_running():
            raise ServiceError(
                f"{self.name} is not running for this user. {_INSTEAD}; `runclerk service print` shows the file."
            )

    def install(self) -> None:
        text = self.render()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_text(text, errors="surrogateescape")
        self.start()

    def uninstall(self) -> bool:
        """False if it was not installed."""
        if not self.path.exists():
            return False
        if running := self.is_running():
            self.stop()
        self.path.unlink()
        if running:
            self.forget()
        return True


def _unit_word(word: str) -> str:
    """One quoted word of a unit file, in which nothing expands."""
    escaped = re.sub(r'[\\"]', r"\\\g<0>", word).replace("%", "%%")
    return '"' + re.sub("[\x00-\x1f\x7f\udc80-\udcff]", lambda match: f"\\x{ord(match[0]) & 0xFF:02x}", escaped) + '"'


class Systemd(Manager):
    name = "systemd"
    where_logs_are = "See `journalctl --user -u runclerk`."
    _UNIT = "runclerk.service"

    @property
    def path(self) -> Path:
        return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "systemd", "user", self._UNIT)

    def render(self) -> str:
        program, *arguments = _command()
        if re.search("['\"\\\\$\x00-\x1f\x7f\udc80-\udcff]", program):
            # systemd refuses these in a program's path, but takes them in an argument.
            program, arguments = "/bin/sh", ["-c", 'exec "$0" "$@"', program, *arguments]
        words = [_unit_word(program), *(_unit_word(word.replace("$", "$$")) for word in arguments)]
        variables = "".join(f"Environment={_unit_word(f'{name}={value}')}\n" for name, value in _environment().items())
        return _template("runclerk.service.in").substitute(command=" ".join(words), environment=variables)

    def _systemctl(self, *arguments: str) -> None:
        _require("systemctl", "--user", *arguments, hint=self.where_logs_are)

    def is_running(self) -> bool:
        return _run("systemctl", "--user", "show-environment").returncode == 0

    def runs_service(self) -> bool:
        return _run("systemctl", "--user", "is-active", "--quiet", self._UNIT).returncode == 0

    def start(self) -> None:
        self._systemctl("daemon-reload")
        self._systemctl("enable", self._UNIT)
        _run("systemctl", "--user", "reset-failed", self._UNIT)
        self._systemctl("restart", self._UNIT)

    def stop(self) -> None:
        self._systemctl("disable", "--now", self._UNIT)

    def forget(self) -> None:
        self._systemctl("daemon-reload")

    def advice(self) -> str | None:
        if _run("loginctl", "show-user", str(os.getuid()), "--property=Linger").stdout.strip() in (
            "Linger=yes",
            "yes",
        ):
            return None
        return "Lingering is off, so the service stops when you log out. To keep it, run `loginctl enable-linger`."


class Launchd(Manager):
    name = "launchd"
    where_logs_are = "See daemon.log in runclerk's state folder."
    _LABEL = "runclerk"

    @property
    def path(self) -> Path:
        return Path.home() / "Library" / "LaunchAgents" / f"{self._LABEL}.plist"

    @property
    def _domain(self) -> str:
        return f"gui/{os.getuid()}"

    def render(self) -> str:
        variables = _environment().items()
        return _template("runclerk.plist.in").substitute(
            label=self._LABEL,
            command="\n".join(f"    <string>{escape(word)}</string>" for word in _command()),
            environment="\n".join(
                f"    <key>{name}</key><string>{escape(value)}</string>" for name, value in variables
            ),
        )

    def is_running(self) -> bool:
        return _run("launchctl", "print", self._domain).returncode == 0

    def runs_service(self) -> bool:
        return _run("launchctl", "print", f"{self._domain}/{self._LABEL}").returncode == 0

    def start(self) -> None:
        self.stop()
        _run("launchctl", "enable", f"{self._domain}/{self._LABEL}")
        command = ("launchctl", "bootstrap", self._domain, str(self.path))
        for _ in range(30):  # For some seconds after a bootout, it fails with error 5.
            code = _run(*command).returncode
            if code == 0:
                return
            if code != 5:
                break
            time.sleep(0.5)
        _require(*command, hint=self.where_logs_are)

    def stop(self) -> None:
        _run("launchctl", "bootout", f"{self._domain}/{self._LABEL}")


def manager(name: str | None) -> Manager:
    return Launchd() if (name or ("launchd" if sys.platform == "darwin" else "systemd")) == "launchd" else Systemd()
