"""Output that is due but must not be compressed, with the reason for each file."""

import os

from runclerk.model import git_rule
from runclerk.model.context import RunContext
from runclerk.schemas.errors import Withheld
from runclerk.storage import links


def _reason(run: RunContext, path: str, status: os.stat_result) -> str | None:
    if status.st_mode & 0o111 and not run.site.sidecar.invents_modes():
        return "it is executable"
    if status.st_nlink > 1:
        return "it has another hard link"
    if git_rule.tracked(run, run.folder.path_of(path)):
        return "git tracks it"
    if "compress" not in run.checkout.opted_in and git_rule.is_in_jujutsu(run.folder.path_of(path)):
        return "Jujutsu may track it; set compress = true to allow that"
    link = links.leading_to(run.site.sidecar, status)
    return link and f"the link {link} leads to it"


def free_to_compress(run: RunContext, paths: list[str]) -> list[str]:
    """Return the files that may be compressed, and note in `run.stays` why the others may not."""
    by_reason: dict[str | None, list[str]] = {}
    for path in paths:
        if status := run.folder.stat(path):
            by_reason.setdefault(_reason(run, path, status), []).append(path)
    candidates = by_reason.pop(None, [])
    for reason, (first, *others) in by_reason.items():
        run.stays.append(f"{first} is not compressed: {reason}" + f" (and so for {len(others):,} more)" * bool(others))
    free, refusals = [], []
    for path in candidates:
        log = run.folder.path_of(path)
        try:
            git_rule.require_same_for_sibling(run, log, f"{log}.gz", f"{path} is not compressed")
            free.append(path)
        except Withheld as withheld:
            refusals.append(str(withheld))
            run.ignore_lines += withheld.lines
    run.stays += refusals[:1]
    return free
