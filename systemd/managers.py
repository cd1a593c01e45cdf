"""Writes the user service's file from its template, and asks systemd or launchd to run it."""

import os
import re
import shlex
import subprocess
import sys
import time
from functools import cached_property
from pathlib import Path
from string import Template
from xml.sax.saxutils import escape

from runclerk.storage.state.app_paths import write_own_file
from runclerk.systemd import environment

_RUNTIME_FOLDERS = "/run/user"
_INSTEAD = "Run `runclerk watch` under tmux, cron's @reboot or your own supervisor instead"


class ServiceError(Exception):
    """The service could not be managed. The message names the cause and the fix."""


def _template(name: str) -> Template:
    return Template(Path(__file__).with_name(name).read_text())


def _runtime_folder() -> dict[str, str]:
    """Return XDG_RUNTIME_DIR set to this user's runtime folder; empty if there is none.

    systemctl finds the user's manager by that variable, which cron and `su` leave unset or set to
    another user's.
    """
    for folder in (os.environ.get("XDG_RUNTIME_DIR", ""), f"{_RUNTIME_FOLDERS}/{os.getuid()}"):
        if os.path.isdir(folder) and os.stat(folder).st_uid == os.getuid():
            return {"XDG_RUNTIME_DIR": folder}
    return {}


def _run(*command: str) -> subprocess.CompletedProcess[str]:
    variables = {**os.environ, **_runtime_folder()}
    try:
        return subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=120, env=variables
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return subprocess.CompletedProcess(command, 127, "", str(error))


def _require(*command: str, hint: str) -> None:
    """Run a command, and raise ServiceError if it fails."""
    done = _run(*command)
    if done.returncode:
        raise ServiceError(f"`{' '.join(command)}` failed: {' '.join(done.stderr.split())}. {hint}")


class Manager:
    """A service manager that can run the daemon for this user."""

    name: str
    where_logs_are: str

    @property
    def path(self) -> Path:
        """Return where the service's file belongs."""
        raise NotImplementedError

    def render(self) -> str:
        """Return the text of the service's file."""
        raise NotImplementedError

    def is_running(self) -> bool:
        """Return whether the manager itself is running for this user."""
        raise NotImplementedError

    def runs_service(self) -> bool:
        """Return whether the manager is running runclerk's service."""
        raise NotImplementedError

    def start(self) -> None:
        raise NotImplementedError

    def stop(self) -> None:
        raise NotImplementedError

    def forget(self) -> None:
        """Clear what the manager still knows of the service, after its file has gone."""

    def advice(self) -> str | None:
        """Return a tip for the user about the installed service, if there is one."""
        return None

    def require_running(self) -> None:
        if not self.is_running():
            raise ServiceError(
                f"{self.name} is not running for this user. {_INSTEAD}; "
                "`runclerk service print` shows the file."
            )

    def install(self) -> None:
        write_own_file(str(self.path), os.fsencode(self.render()))
        self.start()

    def uninstall(self) -> bool:
        """Stop the service and remove its file. Return False if it was not installed."""
        if not (self.path.exists() or self.runs_service()):
            return False
        if self.is_running():
            self.stop()
        self.path.unlink(missing_ok=True)
        self.forget()
        return True


def _unit_word(word: str) -> str:
    """Quote a word for a unit file, so that nothing in it expands."""
    escaped = re.sub(r'[\\"]', r"\\\g<0>", word).replace("%", "%%")
    escaped = re.sub(
        "[\x00-\x1f\x7f\udc80-\udcff]", lambda match: f"\\x{ord(match[0]) & 0xFF:02x}", escaped
    )
    return '"' + escaped + '"'


class Systemd(Manager):
    name = "systemd"
    where_logs_are = "See `journalctl --user -u runclerk`."
    _UNIT = "runclerk.service"

    @property
    def path(self) -> Path:
        return self._folder / self._UNIT

    @cached_property
    def _folder(self) -> Path:
        """Return the folder for the user's own units.

        The manager is asked, since its XDG_CONFIG_HOME need not be this shell's.
        """
        searched = shlex.split(
            _run("systemctl", "--user", "show", "--property=UnitPath", "--value").stdout
        )
        # The first `user.control` lies beside the folder for the user's own units.
        for path in searched:
            if path.endswith("/user.control"):
                return Path(path).with_name("user")
        return Path.home() / ".config" / "systemd" / "user"

    def render(self) -> str:
        program, *arguments = environment.command()
        if re.search("['\"\\\\$\x00-\x1f\x7f\udc80-\udcff]", program):
            # systemd refuses these in a program's path, but takes them in an argument.
            arguments = ["-c", 'exec "$0" "$@"', program, *arguments]
            program = "/bin/sh"
        words = [_unit_word(program), *(_unit_word(word.replace("$", "$$")) for word in arguments)]
        inherited = environment.variables()
        variables = "".join(
            f"Environment={_unit_word(f'{name}={value}')}\n" for name, value in inherited.items()
        )
        # The manager may have a variable that this shell lacks, and the daemon would then be out of
        # the shell's reach.
        variables += "".join(
            f"UnsetEnvironment={name}\n"
            for name in environment.FOLDER_VARIABLES
            if name not in inherited
        )
        return _template("runclerk.service.in").substitute(
            command=" ".join(words), environment=variables
        )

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
        if self.path.exists():
            self._systemctl("disable", "--now", self._UNIT)
        else:
            self._systemctl("stop", self._UNIT)

    def forget(self) -> None:
        # `disable` has removed this link, unless the manager is not running.
        (self._folder / "default.target.wants" / self._UNIT).unlink(missing_ok=True)
        if self.is_running():
            self._systemctl("daemon-reload")

    def advice(self) -> str | None:
        linger = _run("loginctl", "show-user", str(os.getuid()), "--property=Linger")
        if linger.stdout.strip() in ("Linger=yes", "yes"):
            return None
        return (
            "Lingering is off, so the service stops when you log out. "
            "To keep it, run `loginctl enable-linger`."
        )


class Launchd(Manager):
    name = "launchd"
    where_logs_are = "See ~/Library/Logs/runclerk.log, and daemon.log in runclerk's state folder."
    _LABEL = "runclerk"

    @property
    def path(self) -> Path:
        return Path.home() / "Library" / "LaunchAgents" / f"{self._LABEL}.plist"

    @property
    def _domain(self) -> str:
        return f"gui/{os.getuid()}"

    def render(self) -> str:
        variables = environment.variables().items()
        return _template("runclerk.plist.in").substitute(
            label=self._LABEL,
            log=escape(str(environment.launchd_log())),
            command="\n".join(
                f"    <string>{escape(word)}</string>" for word in environment.command()
            ),
            environment="\n".join(
                f"    <key>{name}</key><string>{escape(value)}</string>"
                for name, value in variables
            ),
        )

    def is_running(self) -> bool:
        return _run("launchctl", "print", self._domain).returncode == 0

    def runs_service(self) -> bool:
        # A job that has stopped is still loaded, and is printed too.
        done = _run("launchctl", "print", f"{self._domain}/{self._LABEL}")
        state = re.search(r"^\s*state = (.*)", done.stdout, re.MULTILINE)
        return done.returncode == 0 and (state is None or state[1] == "running")

    def start(self) -> None:
        self.stop()
        environment.launchd_log().parent.mkdir(parents=True, exist_ok=True)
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
    """Return the manager with this name, or without a name, this system's own."""
    if not name:
        name = "launchd" if sys.platform == "darwin" else "systemd"
    return Launchd() if name == "launchd" else Systemd()
