"""Holds a workspace against the writers' receipts, once the daemon alone has put it in order."""

import gzip
import hashlib
import json
import re

from clerk import status, wait_for
from writers import LIVE, event, note, output

_OWN_LINES = re.compile(
    r"^(?:Note \d+ of (\w+),.*\.|- \S+ step writer=(\w+) number=\d+)\n", re.MULTILINE
)


def _text(path):
    return path.read_text(errors="replace") if path.exists() else ""


def _manifest_matches(run):
    files = [path for path in run.rglob("*") if path.is_file() and path.name != "index.json"]
    on_disk = {
        str(path.relative_to(run)): hashlib.sha256(path.read_bytes()).hexdigest() for path in files
    }
    return on_disk == {
        row["path"]: row["sha"] for row in json.loads(_text(run / "index.json"))["artifacts"]
    }


def _disorder(workspace, tidied):
    """What the daemon has yet to do, cheapest check first.

    Without `tidied`, only the indexes are due.
    """
    entry = next(entry for entry in status()["workspaces"] if entry["path"] == str(workspace))
    if entry["state"] == "scanning" or (tidied and entry["findings"]):
        yield f"it is {entry['state']}, with the findings {entry['finding_details']}"
    yield from (
        f"{path} is left"
        for part in ("journal", "staging")
        for path in workspace.glob(f".runclerk/{part}/*")
    )
    runs = [
        state.parent
        for place in ("*", "completed/*")
        for state in workspace.glob(f"{place}/run.json")
    ]
    if tidied:
        if re.search("step writer=|runclerk is rewriting", _text(workspace / LIVE / "progress.md")):
            yield "progress.md is not clean"
        for run in runs:
            if run.name != LIVE and (run.parent == workspace or (run / "build.log").exists()):
                yield f"{run} is not moved and compressed"
    overview = _text(workspace / "index.md")
    yield from (f"index.md lacks {run.name}" for run in runs if f"{run.name}/" not in overview)
    yield from (f"the manifest of {run} is wrong" for run in runs if not _manifest_matches(run))


def _first_disorder(workspace, tidied):
    try:
        return next(_disorder(workspace, tidied), None)
    except (
        FileNotFoundError,
        ValueError,
        StopIteration,
        RuntimeError,
    ) as error:  # It is at work, or a file is empty.
        return repr(error)


def _by_writer(text):
    lines = {}
    for match in _OWN_LINES.finditer(text):
        lines.setdefault((match[1] or match[2], note if match[1] else event), []).append(match[0])
    return lines


def check(workspace, receipts, *, tidied=True):
    """Returns how many synced lines and runs were found: each line once and in order, each file
    byte for byte.
    """
    wait_for(
        lambda: not _first_disorder(workspace, tidied),
        lambda: f"{workspace}: {_first_disorder(workspace, tidied)}",
    )
    found = _by_writer(
        _text(workspace / LIVE / ".state/events.log") + _text(workspace / LIVE / "progress.md")
    )
    totals = {"lines": 0, "runs": 0}
    for key, count in receipts.items():
        place, kind, writer = key.split()
        if place != str(workspace):
            continue
        for form in (note, event) if kind == "lines" else ():
            lines, wanted = (
                found.get((writer, form), []),
                [form(writer, number) for number in range(count)],
            )
            assert lines[:count] == wanted, (
                f"{key}: {len(set(wanted) - set(lines))} lost, or some out of order"
            )
            assert not set(lines[count:]) & set(wanted), f"{key}: lines are doubled"
            totals["lines"] += count
        for name in (f"{writer}-{number}" for number in range(count if kind == "runs" else 0)):
            run = workspace / "completed" / name if tidied else workspace / name
            log = (
                gzip.decompress((run / "build.log.gz").read_bytes()).decode()
                if tidied
                else _text(run / "build.log")
            )
            assert (log, _text(run / "progress.md")) == (output(name), note(name, 0)), (
                f"{run} has changed"
            )
            totals["runs"] += 1
    return totals
