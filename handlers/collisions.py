"""Two folders with one id: the finding, and the cure of `doctor --fix` where both hold the same words."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable

from runclerk.handlers import derived_files, stale_copies
from runclerk.layouts.base import Layout
from runclerk.model import grammars
from runclerk.model.context import RunContext
from runclerk.storage import compressed, deletion, git, git_ignore, git_index, links
from runclerk.storage.folder import NARRATIVE_LIMIT, Folder
from runclerk.storage.listing import scan


def is_tracked(run: RunContext) -> bool:
    repository = git.repository_of(run.top.path)
    return bool(repository and git_index.tracked(repository, run.top.path, run.folder.path))


def report(run: RunContext, other: str, *, other_failed: bool = False) -> None:
    fix = "Rename or merge one of the two."
    if other in run.twins:
        with run.guard("ask git about it"):
            if is_tracked(run):
                fix = f"If git brought it back, `runclerk doctor --fix` removes a copy with the same words. {fix}"
            elif other_failed:
                fix += " For a tool that retries in place, set relocate_failed_after or leave_link = true."
            else:
                fix += " For a tool that numbers its runs or keeps their paths, set leave_link = true."
    run.report("collision", ".", f"{other} has the same id, so neither moves", fix)
    run.hold(f"it collides with {other}")


def remove_if_same(run: RunContext, layout: Layout, home_path: str) -> bool:
    """Delete the copy at a moved run's old path, if the run holds all of its words and no others."""
    seen = deletion.look(run.top, run.relative)
    with run.top.child(home_path) as home:
        ours, theirs = scan(run.folder, None), scan(home, None)
        names = {*ours.files, *ours.others}
        extra = [name for name in (*theirs.files, *theirs.others) if not {name, name.removesuffix(".gz")} & names]
        if not (
            (run.state.life == "finished" or is_tracked(run))
            and not (ours.unseen or theirs.unseen)
            and _hold_no_words(run, layout, home, extra)
            and all(_same_link(run, home_path, name) for name in ours.others)
            and all(_same_file(run, layout, home, home_path, name) for name in ours.files)
        ):
            return False
    detail, reason = f"removed {run.relative}", f"{home_path} holds the same words"
    run.perform("repair", detail, reason, lambda: deletion.delete(run.site, seen))
    return True


def _hold_no_words(run: RunContext, layout: Layout, home: Folder, names: list[str]) -> bool:
    """Files that only the moved run has: runclerk's own, or ignored ones, which git could not bring back."""
    log = layout.event_log(run)
    own = {*derived_files.MANIFESTS, *((log.path, f"{os.path.dirname(log.path)}/.gitignore") if log else ())}
    paths = [home.path_of(name) for name in names if name not in own]
    repository = git.ignoring_repository_of(run.top.path)
    return not paths or bool(repository and all(match.ignores for match in git_ignore.matches(repository, paths)))


def _same_link(run: RunContext, home_path: str, name: str) -> bool:
    link = links.read(run.top, f"{run.relative}/{name}")
    change = link and links.retarget(run.top, link, run.relative, home_path)
    return link is not None and links.text_of(run.top, f"{home_path}/{name}") == (change.new if change else link.text)


def _digest(chunks: Iterable[bytes]) -> bytes:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.digest()


def _same_file(run: RunContext, layout: Layout, home: Folder, home_path: str, name: str) -> bool:
    """Equal, or different only by what runclerk has done to the moved run."""
    if name in derived_files.MANIFESTS and (document := derived_files.parse_manifest(run.folder.read_bytes(name))):
        other = derived_files.parse_manifest(home.read_bytes(name))
        kept = derived_files.words_in(other, layout, home_path) if other else []
        return all(words in kept for words in derived_files.words_in(document, layout, run.relative))
    if not home.has_file(name):
        packed = home.has_file(f"{name}.gz")
        return packed and _digest(run.folder.chunks(name)) == _digest(compressed.unpacked(home, f"{name}.gz"))
    if _digest(run.folder.chunks(name)) == _digest(home.chunks(name)):
        return True
    if name != run.narrative_name and not layout.is_state(name):
        return False
    ours, theirs = (folder.read_bytes(name, NARRATIVE_LIMIT) for folder in (run.folder, home))
    if layout.is_event_log(name):
        return not Counter(ours.splitlines()) - Counter(theirs.splitlines())
    if name != run.narrative_name:  # A state file's paths follow the move.
        return ours == theirs.replace(os.fsencode(home_path), os.fsencode(run.relative))
    if (log := layout.event_log(run)) is None:
        return False
    spans = grammars.machine_spans(ours, run.policy.event_grammars, run.policy.event_patterns, complete=True)
    rows = b"".join(log.encode(stale_copies.lines_of(b"".join(ours[start:end] for start, end in spans))))
    logged = home.read_bytes(log.path, 4 * NARRATIVE_LIMIT)
    is_logged = not Counter(rows.splitlines()) - Counter(logged.splitlines())
    return is_logged and layout.update_generated_parts(run, grammars.without(ours, spans)) == theirs
