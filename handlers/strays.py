"""A folder at a moved run's old path. Only what is plainly a late append joins the run; in doubt it is a new run."""

from runclerk.handlers import collisions
from runclerk.handlers.relocation import quiet_listing
from runclerk.layouts.base import Layout
from runclerk.model import ignore_rules, markdown
from runclerk.model.context import RunContext
from runclerk.storage import moves
from runclerk.storage.folder import NARRATIVE_LIMIT, Folder
from runclerk.storage.journal import JournaledFolder
from runclerk.storage.listing import Listing, scan

STRAY_WINDOW = 3600
_OPENING = 1.0


def _opens_anew(stray: bytes, narrative: bytes) -> bool:
    """Whether a text begins as a narrative does: with a title, front matter, or the other one's first line."""
    stray, narrative = (markdown.split_bom(text)[1].lstrip() for text in (stray, narrative))
    first_lines = [text.partition(b"\n")[0].rstrip() for text in (stray, narrative)]
    if first_lines[0] in (b"", b"---", first_lines[1]):
        return True
    title = next((heading for heading in markdown.headings(narrative[:4096]) if heading.start == 0), None)
    return any(heading.level <= (title.level if title else 1) for heading in markdown.headings(stray))


def _is_late_append(run: RunContext, layout: Layout, listing: Listing, home: Folder, *, could_be_run: bool) -> bool:
    """More of the narrative, with at most output and files in subfolders, none of which the run has already.

    Where a run needs its state file, a folder without one is no new run, so any other file but a plan may join too.
    """
    has_narrative = run.narrative_name in listing.files
    names = [path for path in listing.files if path != run.narrative_name]
    folders = [prefix[:-1] for prefix in listing.folders if prefix and not home.has_folder(prefix[:-1])]
    if listing.others or listing.unseen or layout.plan_file in names or any(map(home.stat, [*names, *folders])):
        return False
    if could_be_run and not (has_narrative and all("/" in path or layout.is_output(path) for path in names)):
        return False
    texts = (folder.read_bytes(run.narrative_name, NARRATIVE_LIMIT) for folder in (run.folder, home))
    return not (has_narrative and _opens_anew(*texts)) and not collisions.is_tracked(run)


def merge_strays(
    run: RunContext, layout: Layout, home_path: str, finished_at: float | None, *, could_be_run: bool = True
) -> bool:
    """Deal with a folder that has no state file and a finished run's id. False if it may be a new run."""
    move = run.site.memo.get("move", {})
    moved_at = move["at"] if move.get("to") == home_path and move.get("from") == run.relative else None
    moved_at = moved_at or (finished_at if layout.moves_itself else None)
    listing = scan(run.folder, None)
    made_at = min([*listing.folders.values(), *(stamp[2] for stamp in listing.files.values())]) / 1e9
    if moved_at is None or made_at - moved_at > STRAY_WINDOW or not run.policy.relocate:
        return False
    if not listing.files and not listing.others and run.site.memo.get("merging") == run.site.identity:
        if not run.mode.dry_run:  # A crash came between the merge and the removal of the folder.
            moves.remove_empty_tree(run.top, run.relative, listing)
        return True
    if run.mode.live and run.now - run.last_entry < _OPENING and not any(each[0] for each in listing.files.values()):
        run.wake_at(run.last_entry + _OPENING)  # A late writer has made the folder, and has yet to write.
        return True
    with run.top.child(home_path) as home:
        is_late = _is_late_append(run, layout, listing, home, could_be_run=could_be_run)
        if not is_late or run.checkout.refusal("relocate", run.top.path):
            return False
        reason = f"a late writer's files move to {home_path} once they have been quiet"
        if quiet_listing(run, run.policy.relocate_after, reason):
            rules = ignore_rules.rules_for_move(run, run.relative, home_path, listing, completing=False, merging=True)
            site = JournaledFolder(run.site.sidecar, home, home_path, run.site.key, lease=run.site.lease)

            def write() -> None:
                ignore_rules.keep(run, rules)
                site.remember(merging=run.site.identity)
                moves.merge_strays(run.folder, listing, site, run.narrative_name)
                moves.remove_if_empty(run.top, run.relative)

            run.perform("relocate", f"merged strays into {home_path}", "a late writer recreated its old path", write)
    return True
