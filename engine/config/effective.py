"""Works out the settings in force for a workspace, and which of the user's its layout refuses."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from runclerk.layouts.base import Layout
from runclerk.schemas.errors import Finding
from runclerk.schemas.layout_spec import JOBS
from runclerk.schemas.settings import Settings
from runclerk.storage.system import mounts


def _asked_for(layout: Layout, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the user's options, with those that they imply.

    Where compression is off only because the layout is observed, `compress_active` turns it on.
    """
    implied = {"compress": True} if layout.spec.observed and options.get("compress_active") else {}
    return {**implied, **options}


def settings_for(layout: Layout, options: Mapping[str, Any], base: Settings) -> Settings:
    """Return `base` with the layout's defaults and the user's options, less the refused jobs."""
    values = {**layout.defaults(), **_asked_for(layout, options)}
    values.update({job: False for job in JOBS if layout.spec.refusal(job)})
    if layout.spec.observed:  # A quiet run there is idle, and only its tool can finish it.
        values["stale_after"] = layout.defaults()["stale_after"]
    return replace(base, **values)


def settings_wanted(layout: Layout, options: Mapping[str, Any], mount: str) -> Settings:
    """Return the settings that are asked for. The mount gives the defaults of two of them."""
    base = Settings(lease=mounts.has_true_leases(mount), poll=mounts.hides_writers(mount))
    return settings_for(layout, options, base)


def settings_in_force(layout: Layout, options: Mapping[str, Any], mount: str) -> Settings:
    """Return the wanted settings, less the jobs that are unsafe on this mount.

    Those jobs could lose the lines of a writer that the mount hides.
    """
    settings = settings_wanted(layout, options, mount)
    if settings.assume_local_writers or not mounts.hides_writers(mount):
        return settings
    return replace(settings, events=False, relocate=False, compress=False, roll_stream_log=False)


def allowed_jobs(layout: Layout, *, writes: bool) -> frozenset[str] | None:
    """Return the jobs that `perform` lets write in an observed workspace.

    Return None for any other workspace, where all jobs may write.
    """
    if not layout.spec.observed:
        return None
    # `restore` unpacks what `compress` packed, and `repair` fixes what the others wrote.
    return frozenset((*layout.spec.harmless, "restore", "repair") if writes else ())


def refusals(
    layout: Layout, path: str, options: Mapping[str, Any], defaults: Mapping[str, Any]
) -> Iterator[Finding]:
    """Yield a finding for each job that a root turns on and its layout refuses.

    What `[defaults]` turns on applies only where it can, so it gives no finding.
    """
    asked = _asked_for(layout, options)
    everywhere = _asked_for(layout, defaults)
    for job in JOBS:
        if not asked.get(job) or everywhere.get(job):
            continue
        reason = layout.spec.refusal(job)
        if reason:
            message = f"{job} stays off in this {layout.shown_name} workspace: {reason}"
            fix = (
                "Take it out of this root's settings, or move it to [defaults], "
                "which applies only where it can."
            )
            yield Finding("job-refused", path, message, fix)
