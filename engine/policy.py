"""Which settings are in force for a workspace, and which of the user's its layout refuses."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from runclerk.layouts.base import Layout
from runclerk.schemas.errors import Finding
from runclerk.schemas.layout_spec import JOBS
from runclerk.schemas.policy import Policy


def _asked_for(layout: Layout, options: Mapping[str, Any]) -> dict[str, Any]:
    """Where compression is off only because the layout is observed, `compress_active` turns it on."""
    implied = {"compress": True} if layout.spec.observed and options.get("compress_active") else {}
    return {**implied, **options}


def policy_for(layout: Layout, options: Mapping[str, Any], base: Policy) -> Policy:
    values = {**layout.defaults(), **_asked_for(layout, options)}
    values.update({job: False for job in JOBS if layout.spec.refusal(job)})
    if layout.spec.observed:  # A quiet run there is idle, and only its tool can finish it.
        values["stale_after"] = layout.defaults()["stale_after"]
    return replace(base, **values)


def refusals(layout: Layout, path: str, options: Mapping[str, Any], defaults: Mapping[str, Any]) -> Iterator[Finding]:
    """What `[defaults]` turns on is for wherever it can be had, so only a root's own setting is a finding."""
    asked, everywhere = _asked_for(layout, options), _asked_for(layout, defaults)
    for job in JOBS:
        if asked.get(job) and not everywhere.get(job) and (reason := layout.spec.refusal(job)):
            message = f"{job} stays off in this {layout.shown_name} workspace: {reason}"
            fix = "Take it out of this root's settings, or move it to [defaults], which applies only where it can."
            yield Finding("job-refused", path, message, fix)
