"""The `runclerk` command."""

import errno
import gc
import io
import os
import sys

from runclerk.schemas.errors import RunclerkError, UsageError, fault_finding
from runclerk.schemas.macos_privacy import is_protected, privacy_fix
from runclerk.schemas.text import printable

_READ_ON_REQUEST = ("cat", "show", "diff", "restore", "ui")
"""These commands read what a person has named, so they may download it from iCloud."""


def _dispatch(arguments: list[str]) -> None:
    try:
        import fcntl  # noqa: F401
    except ImportError:
        raise RunclerkError("Windows is not supported; use Linux, macOS or WSL") from None
    from runclerk.cli import quick
    from runclerk.storage.system import icloud

    if arguments[:1] and arguments[0] not in _READ_ON_REQUEST:
        icloud.refuse_downloads()
    code = quick.try_plain_form(arguments)
    if code is not None:
        sys.exit(code)
    from runclerk.cli import app

    app.run(arguments)


def _describe(error: Exception) -> str:
    """Return one line that says what went wrong."""
    if isinstance(error, RunclerkError):
        return str(error)
    if not isinstance(error, OSError):
        fault = fault_finding(error, "")
        return f"{fault.message.removeprefix('runclerk ')}. This is a fault; please report it."
    if error.errno == errno.ENOENT and not error.filename and not os.stat(".").st_nlink:
        return "the current folder has been deleted; change to another, and try again"
    where = f"{error.filename}: " if error.filename else ""
    refused = error.errno == errno.EPERM and is_protected(str(error.filename))
    advice = f". {privacy_fix()}" if refused else ""
    return where + (error.strerror or str(error)) + advice


def _end_output() -> None:
    """Write what is left of the output, or drop it, so that Python does not try as it exits."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def main() -> None:
    """Run the command, and turn every failure into one line and its exit code."""
    # A pass makes millions of small tuples and no cycles, so frequent collections waste time.
    gc.set_threshold(20_000)
    if sys.stdout is None:  # It was closed, as by `>&-`.
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115
    # A character that the terminal cannot show, as in a title, is printed as an escape.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _dispatch(sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        _end_output()  # The reader has seen enough.
        sys.exit(1)
    except Exception as error:
        _end_output()
        print(f"runclerk: {printable(_describe(error))}", file=sys.stderr)
        code = error.exit_code if isinstance(error, RunclerkError) else 1
        # For `grep`, 1 means that nothing matched.
        sys.exit(UsageError.exit_code if sys.argv[1:2] == ["grep"] else code)
    finally:
        gc.freeze()  # Spares the exit a last collection.
