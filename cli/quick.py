"""Prints `status`, `runs`, `show` and `history`.

Their commonest forms are recognised here, since importing typer takes longer than all the rest.
"""

import sys
import time
from typing import Any

from runclerk.cli import queries, terminal
from runclerk.schemas.text import printable, size


def try_plain_form(arguments: list[str]) -> int | None:
    """Run a command that has no option but `--json`. Return its exit code, or None for another."""
    as_json = "--json" in arguments[1:]
    words = [word for word in arguments if word != "--json" or not as_json]
    if any(word.startswith("-") or not word for word in words):
        return None
    match words:
        case ["status", *root] if len(root) < 2:
            from runclerk.cli import status_view

            return status_view.show(as_json, root=root[0] if root else None)
        case ["runs", *root] if len(root) < 2:
            return runs(root[0] if root else None, as_json=as_json, order=None if as_json else "")
        case ["show", run]:
            return show(run, as_json=as_json)
        case ["history", run, *file] if len(file) < 2:
            return history(run, file[0] if file else None, as_json=as_json)
    return None


def runs(root: str | None, *, as_json: bool, **options: Any) -> int:
    from runclerk.cli import run_tables

    listed = queries.runs(root, **options)
    if as_json:
        terminal.show_json(listed["rows"])
        for finding in listed["unsearched"]:
            print(printable(f"runclerk: {finding['path']}: {finding['message']}"), file=sys.stderr)
    else:
        findings = [line for each in listed["findings"] for line in terminal.finding_lines(each)]
        terminal.show(
            [*run_tables.runs(listed["rows"]), *findings, *map(printable, listed["hints"])]
        )
    return int(any(each["code"] == "open-files-limit" for each in listed["unsearched"]))


def show(run: str, *, as_json: bool) -> int:
    from runclerk.cli import pager, show_screen

    details = queries.show(run)
    if as_json:
        terminal.show_json(details)
    else:
        pager.show(list(show_screen.run(details)))
    return 0


def local_time(when: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(when))


def history(run: str, file: str | None, *, as_json: bool) -> int:
    rows = queries.history(run, file)
    cells = [
        [local_time(row["time"]), str(row["version"]), size(row["size"]), row["file"]]
        for row in rows
    ]
    if as_json:
        terminal.show_json(rows)
    elif rows:
        terminal.show(terminal.table(["TIME", ">VERSION", ">SIZE", "<FILE"], cells))
    else:
        terminal.show(["No versions."])
    return 0
