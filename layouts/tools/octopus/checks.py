"""Findings about an Octopus run's working notes and browser evidence."""

import re

from runclerk.layouts.tools.octopus.row_types import NOTES
from runclerk.model import grammars, markdown
from runclerk.model.context import RunContext

_NOTE_HEADING = re.compile(rf"\[[^\]]+\] \S.* @ {grammars.TIMESTAMP}")


def check_notes(run: RunContext) -> None:
    """Report the entries of the working notes that are malformed or too long."""
    notes = run.text(NOTES)
    found = [heading for heading in markdown.headings(notes) if heading.level <= 2]
    for index, heading in enumerate(found):
        if heading.level < 2:
            continue
        line = notes.count(b"\n", 0, heading.start) + 1
        body = markdown.section(notes, found, index).partition(b"\n")[2].strip()
        if not _NOTE_HEADING.fullmatch(heading.text):
            fix = "Write it as `## [stage] role @ 2026-01-31T09:00:00Z`."
            run.report(
                "bad-notes-entry", NOTES, f"the entry heading on line {line} is malformed", fix
            )
        elif (length := body.count(b"\n") + 1) > 30:
            message = f"the entry on line {line} has {length} lines"
            run.report("long-notes-entry", NOTES, message, "Keep 30 lines here, and move the rest.")


def check_evidence(run: RunContext, path: str, digests: dict[str, str]) -> None:
    """Report the rows of a browser pack's manifest whose digest does not match a file."""
    rows = run.load_table(path, "bad-evidence").get("artifacts")
    if not isinstance(rows, list):
        return
    for row in rows:
        if isinstance(row, dict) and "sha256_16" in row:
            name = str(row.get("path"))
            sha = digests.get(f"{path.rpartition('/')[0]}/{name}") or digests.get(name)
            if sha is None or sha[:16] != str(row["sha256_16"]).lower():
                cause = f"its digest begins {sha[:16]}" if sha else "there is no such file"
                message = f"sha256_16 of {name} is wrong: {cause}"
                run.report(
                    "bad-evidence",
                    path,
                    message,
                    "Restore the file, or capture the evidence again.",
                )
