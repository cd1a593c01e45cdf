"""`grep`: searches the files of every run, compressed ones too."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from runclerk.commands.find_run import place_now, run_at
from runclerk.commands.session import Session
from runclerk.engine.contexts import read_run
from runclerk.engine.copies import Place, same_runs
from runclerk.engine.run_listing import list_runs
from runclerk.model.line_search import LineSearch, LineTooLong
from runclerk.model.mode import QUICK_LOOK
from runclerk.model.run import Run
from runclerk.schemas.errors import Busy, Problem, finding_for
from runclerk.storage import decoding
from runclerk.storage.writes import compressed


def runs_under(session: Session, root: str | None, on_error: Callable[[str], None]) -> list[Place]:
    """Return the runs to search in `root`, which may be one run.

    A run that is its whole workspace may share the folder with others, so it counts as a root.
    """
    if root:
        run = run_at(session, root)
        if run and run[1] != ".":
            return [run]
    workspaces = session.workspaces([root] if root else [])
    for workspace in workspaces:
        list_runs(workspace, QUICK_LOOK)
    for finding in session.unsearched() if workspaces else session.root_findings:
        on_error(f"{finding.path}: {finding.message}")
    return [
        (workspace, relative)
        for workspace in workspaces
        for relative in sorted(workspace.table.runs)
    ]


def grep(
    places: Sequence[Place],
    search: LineSearch,
    on_error: Callable[[str], None],
    *,
    first_only: bool,
) -> Iterator[dict[str, Any]]:
    """Yield each matching line, or with `first_only` the first of each file.

    Equal copies of a run are searched once.
    """
    for (workspace, relative), *_ in same_runs(places):
        relative = place_now(workspace, relative)
        try:
            with suppress(FileNotFoundError), read_run(workspace, relative, QUICK_LOOK) as run:
                yield from _in_run(run, search, on_error, first_only)
        except OSError as error:
            on_error(f"{workspace.top.path_of(relative)}: cannot read it: {error.strerror}")


def _in_run(
    run: Run, search: LineSearch, on_error: Callable[[str], None], first_only: bool
) -> Iterator[dict[str, Any]]:
    files = run.listing.files
    for finding in run.listing.unseen.values():
        on_error(f"{finding.path}: {finding.message}")
    for path in sorted(files.keys() - {run.manifest_name}):
        # `cat` finds a `.gz` by its original name, unless another file has that.
        name = path if path.removesuffix(".gz") in files else path.removesuffix(".gz")
        where = {"id": run.id, "path": run.path, "workspace": run.top.path, "file": name}
        try:
            for line, text in islice(search.matches(_chunks(run, path)), 1 if first_only else None):
                yield {**where, "line": line, "text": text}
        except FileNotFoundError:
            continue
        except OSError as error:
            message = finding_for(error, path, "read it", reading=True).message
            on_error(f"{run.folder.path_of(path)}: {message}")
        except LineTooLong as error:
            on_error(f"{run.folder.path_of(path)}: {error}")
        except (Problem, Busy) as error:
            on_error(str(error))


def _chunks(run: Run, path: str) -> Iterator[bytes]:
    if not run.folder.has_file(path):
        # The file has been compressed or unpacked since the run was listed.
        path = path.removesuffix(".gz") if path.endswith(".gz") else f"{path}.gz"
    is_packed = path.endswith(".gz")
    chunks = compressed.unpacked(run.folder, path) if is_packed else run.folder.chunks(path)
    return decoding.narrowed(chunks)
