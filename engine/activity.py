"""Decides a run's activity. `status`, `runs`, `wait`, the hooks and `ui` all ask here."""

from typing import NamedTuple

from runclerk.engine.known_agents import Agent
from runclerk.model.state import WORKING_FOR, Activity, Summary
from runclerk.schemas.text import duration
from runclerk.schemas.transition import Stage

_LAST_WRITES = 5.0
"""A write this long after an agent's death is someone else's, who has taken over."""


class Verdict(NamedTuple):
    activity: Activity
    why: str
    """One sentence, or nothing if there is no more to say."""
    since: float
    """When the cause of this activity arose."""

    @property
    def stage(self) -> Stage:
        """The activity, with no difference between `working` and `idle`."""
        return "active" if self.activity in ("working", "idle") else self.activity


def judge(run: Summary, agent: Agent | None, now: float) -> Verdict:
    """Return a run's activity, from its own files, its checkout and its agent."""
    if run.finished and run.condition != "blocked":
        activity: Activity = "failed" if run.condition == "failed" else "finished"
        return Verdict(activity, run.reason, run.last_write)
    if agent and agent.state == "asking":
        return Verdict("blocked", agent.why, agent.since)
    if run.condition == "blocked":
        return Verdict("blocked", run.reason or run.why or f"it says {run.status}", run.last_write)
    if agent and agent.keeps_run_working:
        return Verdict("working", agent.why if agent.state == "working" else "", agent.since)
    if agent and agent.state == "gone" and run.last_write < agent.since + _LAST_WRITES:
        return Verdict("stalled", agent.why, agent.since)
    if run.condition == "stopped":
        why = "; ".join(filter(None, (run.why, run.reason))) or f"it says {run.status}"
        return Verdict("stalled", why, run.last_write)
    if run.stalls_at is not None and now >= run.stalls_at:
        quiet = duration(now - run.last_write).split()[0]
        why = f"it says {run.status}, but has been quiet for {quiet}"
        return Verdict("stalled", why, run.stalls_at)
    if now - run.last_write < WORKING_FOR and not run.is_from_git:
        return Verdict("working", run.reason or run.why, run.last_write)
    ended = agent.why if agent and agent.state == "idle" else ""
    others = "only the rest of its checkout has changed lately" if run.is_checkout_busy else ""
    return Verdict("idle", run.reason or run.why or ended or others, run.last_write)


def standing(run: Summary, agent: Agent | None, verdict: Verdict) -> str:
    """Return a value that changes with a write to the run, a new activity or a new prompt."""
    prompt = agent.since if agent and agent.state == "asking" else 0
    return f"{verdict.activity} {run.last_write} {prompt}"


def is_dismissed(run: Summary, agent: Agent | None, verdict: Verdict) -> bool:
    return bool(run.dismissed) and run.dismissed == standing(run, agent, verdict)
