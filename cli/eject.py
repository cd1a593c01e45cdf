"""The command that takes runclerk out of a project."""

from collections.abc import Iterator
from typing import Annotated, Any

import typer

from runclerk.cli import options, terminal
from runclerk.schemas.text import counted, printable

Root = Annotated[
    str,
    typer.Argument(
        metavar="ROOT", help="A folder of projects, a project or a workspace.", show_default=False
    ),
]


def eject(
    root: Root,
    yes: Annotated[bool, typer.Option("--yes", help="Carry out the plan.")] = False,
    as_json: options.Json = False,
) -> None:
    """Undo what runclerk did in a root, and leave it.

    Runs go back, output is unpacked, and runclerk's files, exclude rules and
    setting go. Without --yes it only prints that plan.

    Example: runclerk eject ~/code/shop --yes
    """
    from runclerk.commands.eject.command import Ejection
    from runclerk.commands.session import Session

    with Session() as session:
        report = Ejection(session, root).run(carry_out=yes)
    if as_json:
        terminal.show_json(report)
    else:
        terminal.show(map(printable, _lines(report, yes)))
    raise typer.Exit(1 if yes and not report["done"] else 0)


def _lines(report: dict[str, Any], yes: bool) -> Iterator[str]:
    root = report["root"]
    steps = report["steps"]
    left = report["left"]

    def shown(path: str) -> str:
        return path.removeprefix(f"{root}/")

    for change in report["settings"]:
        what = "the root" if change["action"] == "remove" else "it from the search of"
        yield f"  {change['action']:8}{what} {change['root']}"
    yield from (f"  {step['action']:8}{shown(step['path'])}: {step['detail']}" for step in steps)
    for title, blocks in (("Stays:", False), ("Cannot be undone yet:", True)):
        entries = [each for each in left if each["blocks"] == blocks]
        if entries:
            yield title
            yield from (f"  {shown(each['path'])}: {each['reason']}" for each in entries)
    count = len(steps) + len(report["settings"])
    if not count and not any(each["blocks"] for each in left):
        yield f"There is nothing of runclerk's to undo in {root}."
    elif not yes:
        yield f"{counted(count, 'step')}. Nothing has changed yet; add --yes to carry them out."
    elif report["done"]:
        yield f"Ejected {root} in {counted(count, 'step')}."
    else:
        yield "Not finished. See to the above, then run the same command again."
