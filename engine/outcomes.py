"""Stores the results of passes.

Records go into the run table and the cache, and actions and transitions into the activity log.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from runclerk.engine import copies
from runclerk.engine.activity import Verdict
from runclerk.engine.contexts import read_run
from runclerk.engine.hooks.calls import Change
from runclerk.engine.record import CACHE_KIND, Outcome, Record
from runclerk.engine.run_table import Applied
from runclerk.engine.workspace import Workspace
from runclerk.git import authorship
from runclerk.model.mode import Mode
from runclerk.model.state import WORKING_FOR
from runclerk.schemas.errors import RunclerkError
from runclerk.schemas.hook import EVENTS
from runclerk.schemas.transition import Transition
from runclerk.storage.folder import MIB, Stamp
from runclerk.storage.state import activity
from runclerk.storage.state.activity import Action

_LARGEST_COMPARED = 64 * MIB
"""Reading a larger run would delay its hook, so each of its copies calls the hook."""


def load_records(workspace: Workspace) -> None:
    """Fill the workspace's run table from the cache."""
    cached = workspace.environment.cache.all(workspace.address, CACHE_KIND)
    workspace.table.load({relative: Record.unpack(values) for relative, values in cached.items()})


def cached_digests(workspace: Workspace, key: str) -> dict[str, tuple[Stamp, str]]:
    return workspace.environment.cache.get(workspace.address, "digests", key) or {}


def apply_outcomes(workspace: Workspace, outcomes: Iterable[Outcome], mode: Mode) -> Applied:
    """Store outcomes in the table, the activity log and the cache; in a dry run, the table only."""
    changed = [outcome for outcome in outcomes if not outcome.unchanged]
    cache = workspace.environment.cache
    if mode.dry_run:
        return workspace.table.apply(changed, workspace.clock(), dry_run=True)
    with workspace.table.reporting():
        applied = workspace.table.apply(changed, workspace.clock(), dry_run=False)
        transitions = [
            *applied.transitions,
            *(each for outcome in changed for each in outcome.transitions),
        ]
        log_activity(
            workspace, [action for outcome in changed for action in outcome.actions], transitions
        )
    # Cache them last, since a run whose record is cached gets no pass after a kill.
    for outcome in changed:
        key = workspace.layout.key(outcome.relative)
        cache.put(
            workspace.address,
            CACHE_KIND,
            outcome.relative,
            outcome.record and outcome.record.pack(),
        )
        if outcome.digests or not workspace.table.has_key(key):
            cache.put(workspace.address, "digests", key, outcome.digests)
    return applied


def log_activity(
    workspace: Workspace, actions: Sequence[Action], transitions: Sequence[Transition] = ()
) -> None:
    """Log actions and transitions, and call the hooks for the transitions.

    Each passes through here once, whichever process saw it.
    """
    environment = workspace.environment
    activity.record(environment.places, [*actions, *transitions])
    if transitions and environment.config.hooks:
        environment.hooks.fire([_change(workspace, transition) for transition in transitions])


def _hook_event(transition: Transition, verdict: Verdict) -> str | None:
    """Return the hook event that a run's transition amounts to, or None if there is none."""
    if transition.transition == "appeared":  # It may need the user from its first moment.
        is_news = 0 <= transition.time - verdict.since < WORKING_FOR
        return verdict.stage if is_news and verdict.stage in ("blocked", "stalled") else None
    return transition.transition if transition.transition in EVENTS else None


def _change(workspace: Workspace, transition: Transition) -> Change:
    relative = transition.path[len(workspace.top.path) + 1 :] or "."
    record = workspace.table.records.get(relative, Record())
    run = record.summary
    verdict = Verdict(*record.verdict)
    name = (*workspace.shared_name, transition.key)
    if run is None:
        return Change(transition, None, "", "", workspace.project, name)
    transition = transition._replace(status=run.status, title=run.title)
    event = _hook_event(transition, verdict)
    why = record.overwrite if event == "overwritten" else verdict.why
    change = Change(transition, event, run.id, why, workspace.project, name)
    agent = workspace.agent_of(relative)
    if agent and agent.why == why:  # No checkout brings that, and no copy shares it.
        return change

    def is_from_git() -> bool:
        with suppress(OSError, RunclerkError), read_run(workspace, relative, Mode()) as opened:
            return authorship.run_written_by_git(opened) is not None
        return False

    def content_digest() -> str:
        is_small = run.size <= _LARGEST_COMPARED
        digest = copies.content_digest(workspace, relative) if is_small else None
        return digest.hex() if digest else ""

    return change._replace(is_from_git=is_from_git, content_digest=content_digest)
