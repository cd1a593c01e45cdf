"""Opens a round for a resumed Ralph run, and checks the rounds that it has."""

from functools import partial

from runclerk.layouts.base import EventLog
from runclerk.layouts.progress import rounds
from runclerk.layouts.tools.ralph import past_events
from runclerk.model import markdown
from runclerk.model.context import RunContext
from runclerk.model.run import NARRATIVE
from runclerk.model.state import words
from runclerk.schemas.text import timestamp
from runclerk.storage.folder import NARRATIVE_LIMIT
from runclerk.storage.writes import appends, rewrite
from runclerk.storage.writes.change import Change


def open_next(run: RunContext, when: float) -> None:
    """Open the next round of a run that was resumed at `when`, unless that is already logged."""
    log = EventLog.path
    stem = f"- {timestamp(when)} resume moved completed/→tasks/ round=".encode()
    if stem in run.folder.read_bytes(log, 4 * NARRATIVE_LIMIT):
        return
    narrative = rewrite.read_whole(run.open_folder, NARRATIVE)
    number, heading = rounds.opening(
        narrative, past_events.resume_reason(run) or "resume", when, run.settings.language
    )
    line = stem + b"%d\n" % number
    if heading and run.folder.has_file(NARRATIVE):
        change = Change(NARRATIVE, narrative, narrative + heading, log, line, whole=True)
        write = partial(rewrite.rewrite, run.open_folder, change)
    else:
        write = partial(appends.append_lines, run.folder, log, line)
    run.perform(
        "repair",
        f"opened round {number}",
        "the run was resumed",
        write,
        NARRATIVE,
        kind="opened-round",
        facts={"round": str(number)},
    )


def check(run: RunContext) -> None:
    """Report the rounds that lack a result or were rewritten.

    Also note the count of rounds and the latest one, for the overview.
    """
    if run.narrative is None:
        return
    found = rounds.parse(run.narrative)
    sections = [item.heading for item in found]
    if not sections:
        sections = [item.text for item in markdown.headings(run.narrative) if item.level == 2]
    shown = {
        "rounds": str(len(found) or ""),
        "latest": words(sections[-1])[:200] if sections else "",
    }
    run.state = run.state._replace(extra=(*run.state.extra, *shown.items()))
    ended = found if run.state.life == "finished" else found[:-1]
    for item in ended:
        if item.result is None and not item.is_empty:
            fix = (
                "Add its result; `runclerk run note --result` does so for the last round. "
                "This blocks nothing."
            )
            run.report("round-without-result", NARRATIVE, f"round {item.number} has no result", fix)
    _check_history(run, found)


def _check_history(run: RunContext, found: list[rounds.Round]) -> None:
    """Report the rounds that were edited after they had their result.

    Such a round may grow, but what it said must stay.
    """
    created = dict(run.state.extra)["created"]
    metadata = run.open_folder.metadata.get("rounds") or {}
    known = {}
    if metadata.get("created") == created and not run.mode.fix:
        known = dict(metadata.get("closed", {}))
    if not found and not metadata:
        return
    if not (
        run.mode.fix
        or run.has_waited(run.mtime_of(NARRATIVE) or 0, min(1, run.settings.progress_quiet))
    ):
        return  # An editor may be halfway through saving it.
    first = {str(item.number): item for item in reversed(found)}
    edited = [
        number
        for number, (size, sha) in known.items()
        if number not in first or first[number].digest(limit=size)[1] != sha
    ]
    for number in edited:
        message = f"round {number} was edited after it had its result"
        fix = (
            "Put its text back and add the correction to the current round, "
            "or accept it with `doctor --fix`."
        )
        run.report("history-rewritten", NARRATIVE, message, fix)
    for item in found:
        number = str(item.number)
        if item.result is not None and number not in edited:
            # An open last line may yet turn into a machine line, and be moved.
            known[number] = list(first[number].digest(end=first[number].text.rfind(b"\n") + 1))
    run.remember(rounds={"created": created, "closed": known} if known else None)
