"""`grep`: searches the files of every run, compressed ones too."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from runclerk.commands.find_run import NoSuchRunError, find_run, place_now, run_at
from runclerk.commands.session import Session
from runclerk.engine import forked
from runclerk.engine.copies import Place, same_runs
from runclerk.engine.run_listing import list_runs
from runclerk.engine.run_names import run_id
from runclerk.engine.workspace import Workspace
from runclerk.model import manifest_format
from runclerk.model.line_context import Line, with_context
from runclerk.model.line_search import LineSearch, LineTooLong
from runclerk.model.mode import QUICK_LOOK
from runclerk.schemas.errors import Busy, Problem, finding_for
from runclerk.storage import decoding
from runclerk.storage.folder import MIB, SIZE, Folder
from runclerk.storage.writes import compressed

_USUAL_RATIO = 8
_COST_OF_OPENING = 50_000
"""Opening a file takes as long as searching so many bytes."""
_SMALLEST_BATCH = 4 * MIB
_MOST_BATCHES = 128
_MOST_HELD = MIB


def runs_under(session: Session, root: str | None, on_error: Callable[[str], None]) -> list[Place]:
    """Return the runs to search in `root`, which may be one run.

    A run that is its whole workspace may share the folder with others, so it counts as a root.
    """
    if root:
        run = run_at(session, root) if os.path.lexists(root) or "/" in root else None
        if run is None and not os.path.lexists(os.path.expanduser(root)):
            with suppress(NoSuchRunError):
                return [find_run(session, root)]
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


class Query(NamedTuple):
    """What to look for, and which lines to give."""

    search: LineSearch
    first_only: bool = False
    context: int = 0

    def lines(self, read: Callable[[], Iterator[bytes]]) -> Iterator[Line]:
        matches = islice(self.search.matches(read()), 1 if self.first_only else None)
        return with_context(matches, 0 if self.first_only else self.context, read)


class _File(NamedTuple):
    workspace: Workspace
    run: str
    path: str
    name: str
    """Its path without `.gz`, by which `cat` finds it, unless another file has that."""
    size: int


def row_of(where: dict[str, Any], line: Line) -> dict[str, Any]:
    number, text, is_match = line
    return {**where, "line": number, "text": text, **({} if is_match else {"context": True})}


def grep(
    places: Sequence[Place], query: Query, on_error: Callable[[str], None]
) -> Iterator[dict[str, Any]]:
    """Yield a row for each line, in the order of the files. Equal copies are searched once."""
    files = [file for place, *_ in same_runs(places) for file in _files_of(*place, on_error)]
    batches = _batches(files)
    for batch, results in zip(batches, _in_parallel(batches, query), strict=True):
        for index, file in enumerate(batch):
            where = {
                "id": run_id(file.workspace, file.run),
                "path": file.workspace.top.path_of(file.run),
                "workspace": file.workspace.top.path,
                "project": file.workspace.project,
                "file": file.name,
            }
            for line in results[index] if index < len(results) else _search(file, query):
                if isinstance(line, str):
                    on_error(line)
                else:
                    yield row_of(where, line)


def _files_of(workspace: Workspace, relative: str, on_error: Callable[[str], None]) -> list[_File]:
    relative = place_now(workspace, relative)
    try:
        with workspace.run_folder(relative) as folder:
            listing = workspace.scan_run(folder, relative)
    except FileNotFoundError:
        return []
    except OSError as error:
        on_error(f"{workspace.top.path_of(relative)}: cannot read it: {error.strerror}")
        return []
    for finding in listing.unseen.values():
        on_error(f"{finding.path}: {finding.message}")
    files = listing.files
    manifest = (
        manifest_format.OTHER_NAME if manifest_format.OTHER_NAME in files else manifest_format.NAME
    )
    found = []
    for path in sorted(files.keys() - {manifest}):
        name = path if path.removesuffix(".gz") in files else path.removesuffix(".gz")
        size = files[path][SIZE] * (_USUAL_RATIO if path.endswith(".gz") else 1)
        found.append(_File(workspace, relative, path, name, size + _COST_OF_OPENING))
    return found


def _batches(files: list[_File]) -> list[list[_File]]:
    """Divide the files, in their order, into batches that take about equally long."""
    share = max(_SMALLEST_BATCH, sum(file.size for file in files) // _MOST_BATCHES + 1)
    batches: dict[int, list[_File]] = {}
    position = 0
    for file in files:
        batches.setdefault(position // share, []).append(file)
        position += file.size
    return list(batches.values())


def _in_parallel(batches: list[list[_File]], query: Query) -> Iterator[list[list[Line | str]]]:
    """Yield for each batch the results of as many of its first files as a worker has searched."""
    workers = min(forked.cores(), len(batches) // 2)
    if workers < 2:
        yield from ([] for _ in batches)
        return
    ready = {}
    wanted = 0

    def work(index: int) -> tuple[int, list[list[Line | str]]]:
        return index, _search_some(batches[index], query)

    batches[0][0].workspace.environment.close()
    for index, results in forked.in_processes(work, range(len(batches)), workers, lambda: None):
        ready[index] = results
        while wanted in ready:
            yield ready.pop(wanted)
            wanted += 1


def _search_some(batch: list[_File], query: Query) -> list[list[Line | str]]:
    """Search files until their lines would take too much memory. The caller streams the rest."""
    results: list[list[Line | str]] = []
    room = _MOST_HELD
    for file in batch:
        lines = []
        for line in _search(file, query):
            lines.append(line)
            room -= 100 + len(line[1])
            if room < 0:
                return results
        results.append(lines)
    return results


def _search(file: _File, query: Query) -> Iterator[Line | str]:
    """Yield a file's lines, and a message if it cannot be searched to its end."""
    workspace = file.workspace
    whole_path = workspace.top.path_of(
        file.run if workspace.run_file(file.run) else f"{file.run}/{file.path}"
    )
    try:
        with workspace.run_folder(place_now(workspace, file.run)) as folder:
            yield from query.lines(lambda: _chunks(folder, file.path))
    except FileNotFoundError:
        return
    except OSError as error:
        yield f"{whole_path}: {finding_for(error, file.path, 'read it', reading=True).message}"
    except LineTooLong as error:
        yield f"{whole_path}: {error}"
    except (Problem, Busy) as error:
        yield str(error)


def _chunks(folder: Folder, path: str) -> Iterator[bytes]:
    if not folder.has_file(path):
        # The file has been compressed or unpacked since the run was listed.
        path = path.removesuffix(".gz") if path.endswith(".gz") else f"{path}.gz"
    is_packed = path.endswith(".gz")
    return decoding.narrowed(
        compressed.unpacked(folder, path) if is_packed else folder.chunks(path)
    )
