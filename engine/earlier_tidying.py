"""Finds what `.gitignore` lacks for a run that release 0.1.0 moved or compressed.

That release hid the result in this clone only.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from runclerk.git import kept_rules, repositories, visibility
from runclerk.handlers import compression
from runclerk.handlers.relocation import job as relocation
from runclerk.layouts.base import Layout
from runclerk.model.context import RunContext
from runclerk.schemas.errors import Withheld


def find_missing_lines(run: RunContext, layout: Layout) -> None:
    """Add to `run.ignore_lines` the lines that an earlier move or compression needs."""
    repository = repositories.ignoring_repository_of(run.top.path)
    if not (
        run.state.life == "finished"
        and repository
        and kept_rules.for_users_files(repository, run.top.path)
    ):
        return
    origin = relocation.origin_of(run, layout)
    if run.open_folder.metadata.get("move", {}).get("to") == run.relative:
        with _noting_lines(run):
            visibility.require_same_after_move(
                run, origin, run.relative, (), is_leaving=True, asked=True
            )
    for path in map(run.folder.path_of, compression.originals(run)):
        with _noting_lines(run):
            visibility.require_same_for_sibling(run, path, f"{path}.gz", "")


@contextmanager
def _noting_lines(run: RunContext) -> Iterator[None]:
    try:
        yield
    except Withheld as withheld:
        run.ignore_lines += withheld.lines
