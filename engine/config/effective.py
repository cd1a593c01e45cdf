"""Which settings are in force for a workspace, and which of the user's its layout refuses."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from runclerk.layouts.base import Layout
from runclerk.schemas.errors import Finding
from runclerk.schemas.layout_spec import JOBS
from runclerk.schemas.settings import Settings
from runclerk.storage.system import mounts


def _asked_for(layout: Layout, options: Mapping[str, Any]) -> dict[str, Any]:
    """Where compression is off only because the layout is observed, `compress_active` turns it on."""
    implied = {"compress": True} if layout.spec.observed and options.get("compress_active") else {}
    return {**implied, **options}


def settings_for(layout: Layout, options: Mapping[str, Any], base: Settings) -> Settings:
    values = {**layout.defaults(), **_asked_for(layout, options)}
    values.update({job: False for job in JOBS if layout.spec.refusal(job)})
    if layout.spec.observed:  # A quiet run there is idle, and only its tool can finish it.
        values["stale_after"] = layout.defaults()["stale_after"]
    return replace(base, **values)


def settings_wanted(layout: Layout, options: Mapping[str, Any], mount: str) -> Settings:
    return settings_for(layout, options, Settings(lease=mounts.has_true_leases(mount)))


def settings_in_force(layout: Layout, options: Mapping[str, Any], mount: str) -> Settings:
    """What the settings ask for, less the jobs that could lose the lines of a writer that this mount hides."""
    settings = settings_wanted(layout, options, mount)
    if settings.assume_local_writers or not mounts.hides_writers(mount):
        return settings
    return replace(settings, events=False, relocate=False, compress=False, roll_stream_log=False)


def allowed_jobs(layout: Layout, *, writes: bool) -> frozenset[str] | None:
    """The jobs that `perform` lets write in an observed workspace; None for any other, where all may."""
    if not layout.spec.observed:
        return None
    # `restore` unpacks what `compress` packed, and `repair` mends what the others wrote.
    return frozenset((*layout.spec.harmless, "restore", "repair") if writes else ())


def refusals(
    layout: Layout, path: str, options: Mapping[str, Any], defaults: Mapping[str, Any]
) -> Iterator[Finding]:
    """What `[defaults]` turns on is for wherever it can be had, so only a root's own setting is a finding."""
    asked = _asked_for(layout, options)
    everywhere = _asked_for(layout, defaults)
    for job in JOBS:
        if asked.get(job) and not everywhere.get(job) and (reason := layout.spec.refusal(job)):
            message = f"{job} stays off in this {layout.shown_name} workspace: {reason}"
            fix = "Take it out of this root's settings, or move it to [defaults], which applies only where it can."
            yield Finding("job-refused", path, message, fix)
