"""Watches the system calls that storage/ makes on real folders, and lets a test step in before any
of them.
"""

import errno
import os
import re
import stat
import sys
import time
from collections import Counter
from pathlib import Path

from torture.launcher import _first_pages, _path_of

from runclerk.storage.writes import renames

_READS = ("read", "pread", "readv", "open")
_CALLS = (
    *_READS,
    "write",
    "pwrite",
    "ftruncate",
    "fsync",
    "fchmod",
    "utime",
    "unlink",
    "mkdir",
    "rmdir",
)
_CALLS_ON_TWO_NAMES = ("rename", "replace", "link", "symlink")
_OWN_NAME = re.compile(
    r"\.runclerk/(staging|retired-v1)/[^/]*|\.runclerk/(journal)/[^/]*(\.[^./]*)"
)


class Crash(BaseException):
    """The process has died. Every later call raises this too, so no `finally` can tidy up."""


class Disk:
    """A step reads `call path`, such as `fsync one/progress.md` or `unlink journal/*.kept`.

    A rename gives both paths: `rename` may replace its target, `move` never does, and `exchange`
    swaps the two. Only calls that runclerk's own code makes through `os` are steps.
    """

    def __init__(self, top, monkeypatch):
        self.top = top
        self.has_rename_flags = True
        """Turn it off for a disk like NFS, which knows only the plain rename."""
        self.short_reads_and_writes = False
        self.reset()
        for name in (*_CALLS, *_CALLS_ON_TWO_NAMES):
            monkeypatch.setattr(os, name, self._watched(name, getattr(os, name)))
        self._rename = renames._system_call()
        monkeypatch.setattr(renames, "_system_call", lambda: self._rename_with)

    def reset(self):
        self.steps = []
        """The steps that change something. Reads can be stepped in on, but are not listed."""
        self.pending = []
        self.descriptor = None
        """That of the step under way.

        A write through it stands for a writer that got past the lease.
        """
        self._dead = self._inside = False
        self._as_last_synced = {}

    def before(self, pattern, action, nth=1):
        """Call `action` once, just before the nth step that starts with the pattern."""
        self.pending.append([re.compile(pattern), action, nth])

    def fail(self, pattern, code=errno.EIO, nth=1):
        def refuse():
            raise OSError(code, os.strerror(code))

        self.before(pattern, refuse, nth)

    def crash(self, pattern, nth=1):
        def die():
            self._dead = True
            raise Crash

        self.before(pattern, die, nth)

    def cut_power(self):
        """Keep every name and every shortening, and lose what was written to a file since its last
        fsync.
        """
        lost, self._as_last_synced, self._dead = self._as_last_synced, {}, False
        for path in self.top.rglob("*"):
            status = path.lstat()
            if status.st_ino in lost and stat.S_ISREG(status.st_mode):
                path.write_bytes(lost[status.st_ino][: status.st_size])
                os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))

    def assert_order(self, *patterns):
        rest = iter(self.steps)
        for pattern in patterns:
            assert any(re.fullmatch(pattern, step) for step in rest), (
                f"no {pattern!r} in its place: {self.steps}"
            )

    def _name(self, subject, folder=None):
        if isinstance(subject, int):
            path = _path_of(subject)
        else:
            path = os.path.join("" if folder is None else _path_of(folder), os.fsdecode(subject))
        path = "." if path == str(self.top) else path.removeprefix(f"{self.top}/")
        return _OWN_NAME.sub(lambda own: f"{own[1] or own[2]}/*{own[3] or ''}", path).removeprefix(
            ".runclerk/"
        )

    def _step(self, step, first_half=None):
        if self._dead:
            raise Crash
        if not step.startswith(_READS):
            self.steps.append(step)
        for trap in list(self.pending):
            trap[2] -= bool(trap[0].match(step))
            if trap[2] == 0:
                self.pending.remove(trap)
                self._inside = True
                try:
                    if first_half:
                        first_half()
                    trap[1]()
                finally:
                    self._inside = False

    def _watched(self, name, real):
        def call(*arguments, **options):
            if self._inside or not sys._getframe(1).f_globals["__name__"].startswith("runclerk."):
                return real(*arguments, **options)
            if name in _CALLS_ON_TWO_NAMES:
                source = self._name(arguments[0], options.get("src_dir_fd"))
                path = (
                    f"{source} "
                    f"{self._name(arguments[1], options.get('dst_dir_fd', options.get('dir_fd')))}"
                )
            else:
                path = self._name(arguments[0], options.get("dir_fd"))
            if path.startswith(("pipe:", "socket:", "/proc/")):
                return real(*arguments, **options)
            self.descriptor = arguments[0]
            self._step(
                f"{'create' if name == 'open' and arguments[1] & os.O_CREAT else name} {path}"
            )
            if name == "fsync":  # The real one is slow, and only `cut_power` could tell.
                self._as_last_synced.pop(os.fstat(arguments[0]).st_ino, None)
                return None
            if name in ("write", "pwrite"):
                self._note_unsynced(arguments[0])
                if half := _first_pages(name, arguments):
                    self._step(f"torn-{name} {path}", lambda: real(*half))
                if self.short_reads_and_writes:
                    return real(arguments[0], arguments[1][:3], *arguments[2:])
            if name == "read" and self.short_reads_and_writes:
                return real(arguments[0], min(arguments[1], 3))
            return real(*arguments, **options)

        return call

    def _note_unsynced(self, descriptor):
        status = os.fstat(descriptor)
        if status.st_ino not in self._as_last_synced:
            self._as_last_synced[status.st_ino] = (
                os.pread(descriptor, status.st_size, 0) if status.st_size else b""
            )

    def _rename_with(self, source, name, target, new_name, flag):
        if not self.has_rename_flags:
            return errno.EINVAL
        call = "exchange" if flag == renames._EXCHANGE else "move"
        try:
            self._step(f"{call} {self._name(name, source)} {self._name(new_name, target)}")
        except OSError as error:
            return error.errno
        return self._rename(source, name, target, new_name, flag)

    def distinct_steps(self):
        """(pattern, nth) for each step so far.

        Half-made files in staging are all alike, so those are left out.
        """
        seen = Counter()
        for step in self.steps:
            seen[step] += 1
            if not re.fullmatch(r"(create|fchmod|utime|unlink|torn-write) staging/\*", step):
                yield f"{re.escape(step)}$", seen[step]


class Clock:
    """The real time until a test moves or stops it. Sleeping moves it too, and takes no time."""

    def __init__(self, monkeypatch):
        self._real, self._offset = time.time, 0
        self.slept = 0
        self.on_sleep = lambda: None
        self._elapsed = 1000
        monkeypatch.setattr(time, "time", lambda: self._real() + self._offset)
        monkeypatch.setattr(time, "monotonic", lambda: self._elapsed)
        monkeypatch.setattr(time, "sleep", self._sleep)

    def advance(self, seconds=60):
        self._offset += seconds
        self._elapsed += seconds

    def stop(self, after=None):
        """Stand still: now, or at the last change of the file `after`."""
        moment = after.lstat().st_ctime if after else time.time()
        self._real, self._offset = lambda: moment, 0

    def _sleep(self, seconds):
        self.slept += seconds
        assert self.slept < 100, "it waits for ever"
        self.advance(seconds)
        self.on_sleep()


def own_files(workspace, folder, pattern="*"):
    return sorted(Path(workspace, ".runclerk", folder).glob(pattern))


def rescued(workspace):
    return [path.read_bytes() for path in own_files(workspace, "rescued")]


def save_by_rename(path, content):
    """As most editors save."""
    path.with_name("saving").write_bytes(content)
    path.with_name("saving").rename(path)


def set_times(path, mtime_ns):
    os.utime(path, ns=(mtime_ns, mtime_ns))
    return mtime_ns


def carry_on():
    """A checkpoint that never cancels."""
