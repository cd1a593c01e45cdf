"""Runs the real command line with the system calls that change files wrapped, to kill it or make
them fail.

As a script: `python launcher.py PLAN_AS_JSON ARGUMENT...`. The keys of a plan are the arguments of
`arrange`.
"""

import errno
import fcntl
import functools
import gc
import importlib
import json
import os
import pkgutil
import re
import signal
import stat
import sys
import time
import traceback

PAGE = 4096
_ON_DESCRIPTOR = ("write", "pwrite", "ftruncate", "fsync", "fchmod", "read", "pread", "readv")
_ON_NAME = ("utime", "unlink", "mkdir", "rmdir", "open")
_ON_TWO_NAMES = ("rename", "link", "symlink")
_READS = ("read", "pread", "readv")


def command(**plan):
    return [sys.executable, __file__, json.dumps(plan, default=str)]


def _path_of(descriptor):
    if sys.platform == "darwin":
        return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
    return os.readlink(f"/proc/self/fd/{descriptor}")


def _target(name, arguments, options):
    """The path that a call acts on; None for pipes, and for an open that creates nothing."""
    if name == "open" and not arguments[1] & os.O_CREAT:
        return None
    subject = arguments[1 if name in _ON_TWO_NAMES else 0]
    if isinstance(subject, int):
        mode = os.fstat(subject).st_mode
        return _path_of(subject) if stat.S_ISREG(mode) or stat.S_ISDIR(mode) else None
    folder = options.get("dst_dir_fd", options.get("dir_fd"))
    return os.path.join("" if folder is None else _path_of(folder), os.fsdecode(subject))


def _first_pages(name, arguments):
    """The arguments for about half of a write. The kernel cuts a write short only between pages."""
    descriptor, data = arguments[:2]
    if name == "pwrite":
        start = arguments[2]
    elif fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_APPEND:
        start = os.fstat(descriptor).st_size
    else:
        start = os.lseek(descriptor, 0, os.SEEK_CUR)
    cuts = range(PAGE - start % PAGE, len(data), PAGE)
    return (descriptor, data[: cuts[len(cuts) // 2]], *arguments[2:]) if cuts else None


def _intercept(before, *, flags, durable):
    """Call `before("call path")` ahead of each call, and `before("torn-call path", half)` ahead of
    a long write.
    """
    from runclerk.storage.writes import renames

    def wrap(name, real):
        def call(*arguments, **options):
            if path := _target(name, arguments, options):
                before(f"{name} {path}")
                if name in ("write", "pwrite") and (half := _first_pages(name, arguments)):
                    before(f"torn-{name} {path}", lambda: real(*half))
            return real(*arguments, **options)

        return call

    for name in (*_ON_DESCRIPTOR, *_ON_NAME, *_ON_TWO_NAMES):
        setattr(
            os,
            name,
            wrap(
                name, getattr(os, name) if durable or name != "fsync" else lambda descriptor: None
            ),
        )
    real_rename = renames._system_call()

    def rename_with(source, name, target, new_name, flag):
        if not flags:
            return errno.EINVAL
        try:
            before(
                f"{'exchange' if flag == renames._EXCHANGE else 'move'} "
                f"{_path_of(target)}/{os.fsdecode(new_name)}"
            )
        except OSError as error:
            return error.errno
        return real_rename(source, name, target, new_name, flag)

    renames._system_call = lambda: rename_with


def _imitate(disk):
    from runclerk.storage.writes import renames

    def refuse(*_, **__):
        raise PermissionError(errno.EPERM, os.strerror(errno.EPERM))

    def plain_rename(source, name, target, new_name, flag):
        os.rename(name, new_name, src_dir_fd=source, dst_dir_fd=target)
        return 0

    if disk == "fat":
        os.link = os.fchmod = refuse
    elif disk == "lying":
        renames._system_call = lambda: plain_rename


def _rewrite_by_temp_and_rename(open_folder, change):
    """The usual way, which loses what is appended between the read and the rename."""
    from runclerk.storage.writes.change import apply_effects

    path = open_folder.folder.path_of(change.path)
    with open(path, "rb") as file:
        current = file.read()
    with open(f"{path}.tmp", "wb") as file:
        file.write(change.new + current[len(change.old) :])
    apply_effects(
        open_folder,
        change.effects(open_folder, os.stat(f"{path}.tmp").st_ino),
        change.log,
        again=False,
    )
    os.rename(f"{path}.tmp", path)


def _note(path, line):
    with open(path, "a") as file:
        file.write(f"{line}\n")


def arrange(
    *, under="", match="", nth=None, error=None, switch=None, gate=None, trace=None,
    flags=True, durable=True, unsafe=False, hasty=False, disk="",
):  # fmt: skip
    """A step is a call on a path `under` a folder whose "call path" has the pattern `match`.

    Reads need a `match`.

    At the `nth` step, or at every step while the file `switch` exists, raise `error`; with no
    error, SIGKILL. With `gate`, that step (or the first) instead creates that file and waits for it
    to go. Steps are listed in `trace`. Without `flags`, renames are as on a disk that cannot
    exchange two files. `hasty` shortens the waits for late writers, where there are none. `disk` is
    as in `cases.Case`.
    """
    count = 0

    def before(step, half=None):
        nonlocal count
        call, _, path = step.partition(" ")
        if (
            not path.startswith(under)
            or not re.search(match, step)
            or (call in _READS and "read" not in match)
        ):
            return
        if switch and not os.path.exists(switch):
            return
        count += 1
        if trace:
            _note(trace, f"{time.monotonic()} {call} {os.path.relpath(path, under or '/')}")
        if gate and count == (nth or 1):
            _note(gate, step)
            while os.path.exists(gate):
                time.sleep(0.002)
        elif switch or count == nth:
            if half:
                half()
            if error:
                raise OSError(getattr(errno, error), os.strerror(getattr(errno, error)))
            os.kill(os.getpid(), signal.SIGKILL)

    if nth or switch or gate or trace or not flags or not durable:
        _intercept(before, flags=flags, durable=durable)
        os.sched_getaffinity = lambda pid: {0}  # One process, so that steps come in one order.
    _imitate(disk)
    if hasty:
        from runclerk.handlers.manifest import job as manifest
        from runclerk.storage.writes import compressed, deletion, moves, rewrite_by_swap

        rewrite_by_swap.GRACE = moves._GRACE = manifest._AGENT_GRACE_IN_SYNC = 0.02
        compressed._GRACE = compressed._GRACE_WITHOUT_LEASE = deletion.GRACE = 0.02
    if unsafe:
        from runclerk.storage.writes import rewrite

        rewrite.rewrite = _rewrite_by_temp_and_rename


def run(arguments, plan):
    from runclerk.cli.main import main

    arrange(**plan)
    sys.argv = ["runclerk", *map(str, arguments)]
    main()


def warm_up():
    """Import everything once, so that each `fork` starts in milliseconds."""
    import typer.main

    from runclerk.cli.app import app
    from runclerk.model.grammars import machine_spans
    from runclerk.schemas.config_model import SettingsFile
    from runclerk.schemas.settings import Settings
    from runclerk.schemas.validation import first_violation

    for package in ("cli", "commands", "daemon", "handlers", "layouts", "storage"):
        folders = importlib.import_module(f"runclerk.{package}").__path__
        for module in pkgutil.walk_packages(folders, f"runclerk.{package}."):
            if not module.name.endswith("__main__"):
                importlib.import_module(module.name)
    for name in ("psutil", "ctypes", "gzip", "zlib_ng.gzip_ng", "jsonschema", "tomllib"):
        importlib.import_module(name)
    SettingsFile.model_validate({"defaults": {}})
    first_violation("plain-run", {})
    machine_spans(b"", Settings().event_grammars, (), complete=True)
    typer.main.get_command = functools.cache(typer.main.get_command)
    typer.main.get_command(app)
    gc.freeze()


def fork(clerk, *arguments, **plan):
    """Start a command in a copy of this process, which must have no threads, and return its pid."""
    if pid := os.fork():
        return pid
    code = 1
    try:
        os.dup2(os.open(clerk.home / "output", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 1)
        os.dup2(1, 2)
        os.environ.clear()
        os.environ.update(clerk.environment)
        run(arguments, plan)
    except SystemExit as ending:
        code = ending.code or 0
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        os._exit(code)


def wait(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


if __name__ == "__main__":
    run(sys.argv[2:], json.loads(sys.argv[1]))
