"""The `runclerk` command."""

import errno
import gc
import io
import os
import sys

from runclerk.schemas.errors import RunclerkError
from runclerk.schemas.macos_privacy import is_protected, privacy_fix
from runclerk.schemas.text import printable

_PLAIN_STATUS = (["status"], ["status", "--json"])
"""Prompts and scripts ask these often, and they need no parser."""


def _dispatch(arguments: list[str]) -> None:
    if arguments in _PLAIN_STATUS:
        from runclerk.cli import status_view

        sys.exit(status_view.show(as_json="--json" in arguments))
    from runclerk.cli.app import app

    app(arguments, prog_name="runclerk")


def main() -> None:
    """Run the command, and turn every expected failure into one line and its exit code."""
    # A pass makes millions of small tuples and no cycles, so frequent collections waste time.
    gc.set_threshold(20_000)
    # A character that the terminal cannot show, as in a title, is printed as an escape.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _dispatch(sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        # The reader has seen enough. Python must not try the pipe again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except RunclerkError as error:
        print(f"runclerk: {printable(str(error))}", file=sys.stderr)
        sys.exit(error.exit_code)
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        refused = error.errno == errno.EPERM and is_protected(str(error.filename))
        advice = f". {privacy_fix()}" if refused else ""
        message = where + (error.strerror or str(error)) + advice
        print(f"runclerk: {printable(message)}", file=sys.stderr)
        sys.exit(1)
    finally:
        gc.freeze()  # Spares the exit a last collection.
