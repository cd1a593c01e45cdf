"""Summarizes a run after its jobs have run, and checks whether it has gone stale."""

from itertools import dropwhile

from runclerk.engine.ages import Age
from runclerk.engine.run_state import finishes_at
from runclerk.handlers import compression
from runclerk.layouts.base import Layout
from runclerk.model import markdown
from runclerk.model.context import RunContext
from runclerk.model.state import Summary, words
from runclerk.schemas import text
from runclerk.storage import decoding, modes
from runclerk.storage.folder import SIZE, joined


def summarize(run: RunContext, layout: Layout, age: Age, before: Summary | None) -> Summary:
    """Return the run's summary.

    What comes from the narrative is taken from `before` if this pass did not read it.
    """
    state = run.state
    files = run.listing.files
    title, heading = (before.title, before.heading) if before else ("", "")
    extra = dict(state.extra)
    if run.narrative is not None or state.untouched:
        title, heading = _title_and_heading(run, run.narrative or b"")
    elif before:
        extra = {**before.extra, **extra}
    condition = layout.condition(state.status, finished=state.life == "finished")
    condition = "blocked" if state.waits_for_person else condition
    # A tool may leave its last reason in place when it goes on.
    has_reason = condition in ("blocked", "stopped", "failed") or state.status.lower() == "paused"
    packed = compression.originals(run) if any(path.endswith(".gz") for path in files) else {}
    manifest_size = files[run.manifest_name][SIZE] if run.manifest_name in files else 0
    return Summary(
        relative=run.relative,
        status=state.status,
        life=state.life,
        title=state.title or words(title),
        phase=state.phase,
        heading=words(heading),
        has_narrative=run.narrative_name in files,
        artifacts=len(files) - (run.manifest_name in files),
        last_change=age.last_change,
        saved=sum(size - files[f"{path}.gz"][SIZE] for path, (_, size) in packed.items()),
        extra=extra,
        progress=state.progress,
        narrative=run.narrative_name,
        condition=condition,
        why=state.why,
        reason=state.reason if has_reason else "",
        size=sum(stamp[SIZE] for stamp in files.values()) - manifest_size,
        last_write=age.last_write,
        stalls_at=age.stalls_at,
        touched=run.last_change,
        is_from_git=age.is_from_git,
        is_checkout_busy=age.is_checkout_busy,
        dismissed=str(run.open_folder.metadata.get("dismissed", "")),
        denied=modes.denied_for(
            run.top, *(joined(run.relative, path) for path in {*run.sources, run.narrative_name})
        ),
    )


def _title_and_heading(run: RunContext, narrative: bytes) -> tuple[str, str]:
    """Return the narrative's title and its latest heading.

    A narrative may quote any bytes, so it has to be text only where these two are taken from.
    """
    title = markdown.title(narrative)
    heading = _latest_heading(narrative, title)
    if not decoding.is_wide(narrative) and "\ufffd" not in title + heading:
        return title, heading
    text = run.as_utf8(run.narrative_name, narrative, whole=False)
    title = markdown.title(text)
    return title, _latest_heading(text, title)


def _latest_heading(narrative: bytes, title: str) -> str:
    """Return the last second-level heading, or else the last heading below the title."""
    found = markdown.headings(narrative)
    from_title = list(dropwhile(lambda heading: heading.text != title, found)) or found
    sections = [heading for heading in from_title if heading.level == 2] or from_title[1:]
    return sections[-1].text if sections else ""


def check_stale(run: RunContext, layout: Layout) -> float | None:
    """Report an unfinished run that has been quiet for too long.

    Return when quiet alone will finish the run or make it stale, or None if it will not.
    """
    ends = finishes_at(run)
    if ends:
        return ends
    is_live = run.state.life in ("active", "unknown") and not run.state.untouched
    if not (is_live and run.settings.stale_after) or layout.in_completed(run.relative):
        return None
    expires = run.last_change + run.settings.stale_after
    if run.now < expires:
        return expires
    quiet_for = text.duration(run.settings.stale_after)
    message = f"it is still {run.state.status}, but has been quiet for over {quiet_for}"
    run.report("stale", ".", message, "Resume it, or finish it if it was killed or abandoned.")
    return None
