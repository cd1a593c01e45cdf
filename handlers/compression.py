"""The compression job: gzips old output, and unpacks it when a finished run is reopened."""

import os
from collections.abc import Iterator
from functools import partial

from runclerk.git import npm_ignore, operations, visibility
from runclerk.layouts.base import Layout
from runclerk.model.context import RunContext
from runclerk.model.manifest_format import original_of
from runclerk.schemas import text
from runclerk.schemas.errors import Busy, Problem, Withheld
from runclerk.storage.digests import Checkpoint
from runclerk.storage.folder import MTIME_NS, SIZE
from runclerk.storage.system.leases import open_for_writing
from runclerk.storage.writes import compressed, links
from runclerk.storage.writes.compressed import Packed

SMALLEST = 1024


def _outputs(run: RunContext, layout: Layout) -> Iterator[str]:
    """Return the run's output files that are large enough to compress and are not spared."""
    files = run.listing.files
    patterns = run.settings.output_patterns
    spared = {run.manifest_name}
    count = layout.spec.keep_newest_outputs
    if count:
        oldest_first = sorted(
            filter(layout.is_output, files), key=lambda path: (files[path][MTIME_NS], path)
        )
        spared.update(oldest_first[-count:])
    is_output = partial(layout.matches_output, patterns=patterns) if patterns else layout.is_output
    return (
        path
        for path in files
        if files[path][SIZE] >= SMALLEST and path not in spared and is_output(path)
    )


def compress_output(run: RunContext, layout: Layout) -> None:
    """Compress the output that is due, and record when more will be.

    Every pass works out when the output is due. Only a pass that the schedule or `sync` began
    compresses it.
    """
    life = run.state.life
    settings = run.settings
    if not settings.compress or not (
        life == "finished" or (settings.compress_active and life != "broken")
    ):
        return
    # With `compress_active` each file's own last change counts. Otherwise the run's does.
    outputs = _outputs(run, layout)
    due_at = run.last_change + settings.compress_after
    if run.now < due_at and not settings.compress_active:
        run.compress_at = due_at if any(outputs) else None
        return
    changed = {}
    for path in outputs:
        mtime = run.mtime_of(path) if settings.compress_active else None
        changed[path] = mtime or run.last_change
    due = sorted(
        path for path, when in changed.items() if run.now >= when + settings.compress_after
    )
    if due:
        with run.guard("compress its output"):
            run.made.update(_compress_due(run, due))
    if changed:
        run.compress_at = min(changed.values()) + settings.compress_after


def _compress_due(run: RunContext, due: list[str]) -> dict[str, str]:
    """Compress the due files that may be compressed now, and return the digest of each `.gz`."""
    paths = free_to_compress(run, due)
    with_gz = [
        path for path in paths if run.folder.stat(f"{path}.gz") and not run.mode.skip_hashing
    ]
    for path in with_gz:
        try:
            compressed.refuse_other_gz(run.folder, path, run.checkpoint)
        except Problem as problem:
            run.findings.append(problem.finding)
            paths.remove(path)
    if not run.mode.compress or not paths:
        return {}
    # An active run may never be quiet, nor have every digest, so there only the due files need
    # theirs.
    is_active = run.state.life != "finished"
    if (
        run.settings.manifest
        and run.manifest is None
        and not (is_active and run.digests.keys() >= set(paths))
    ):
        run.hold("its output is compressed once its manifest is complete")
        return {}
    quiet = run.short_wait
    if not (
        is_active or run.has_waited(run.last_entry, quiet, "its output is compressed after quiet")
    ):
        return {}
    # Checked early as well, since packing is slow and git's answers below must hold.
    operations.require_idle(run)
    paths = free_to_compress(run, paths)
    held = open_for_writing(run.folder, paths, lease=run.open_folder.lease)
    free = [path for path in paths if path not in held]
    written = _compress_files(run, free) if free else {}
    if held:
        run.retry_soon(f"a process has {min(held)} open for writing")
    return written


def _compress_files(run: RunContext, paths: list[str]) -> dict[str, str]:
    """Compress the files in parallel, and return the digest of each `.gz`."""
    from runclerk.storage.system.threads import in_threads

    reason = f"the run has been finished and quiet for {text.duration(run.now - run.last_change)}"
    if run.settings.compress_active:
        reason = f"the file has been quiet for over {text.duration(run.settings.compress_after)}"
    if run.mode.dry_run:
        for path in paths:
            run.perform(
                "compress",
                f"compressed {path}",
                reason,
                lambda: None,
                path,
                "checked",
                kind="compressed",
                facts={"file": path},
            )
        return {}
    staged: list[Packed] = []
    written = {}

    def pack(path: str, checkpoint: Checkpoint) -> Packed | Exception:
        try:
            packed = compressed.pack(
                run.open_folder, path, run.listing.files[path], run.digests.get(path), checkpoint
            )
        except (OSError, Problem, Busy) as error:
            return error
        staged.append(packed)
        return packed

    try:
        for path, packed in zip(paths, in_threads(pack, paths, run.checkpoint), strict=True):
            with run.guard("compress it", path):
                if isinstance(packed, Exception):
                    raise packed
                detail = (
                    f"compressed {path} from {text.size(packed.file.size)} "
                    f"to {text.size(packed.gz_size)}"
                )
                run.perform(
                    "compress",
                    detail,
                    reason,
                    partial(_install, run, packed),
                    path,
                    "checked",
                    kind="compressed",
                    facts={"file": path},
                )
                written[f"{path}.gz"] = packed.file.gz_sha
    finally:
        for packed in staged:
            compressed.discard(run.open_folder, packed)
    return written


def _install(run: RunContext, packed: Packed) -> None:
    path, *facts = packed.file
    run.open_folder.remember(
        compressed={**run.open_folder.metadata.get("compressed", {}), path: facts}
    )
    compressed.install(run.open_folder, packed)


def originals(run: RunContext) -> dict[str, tuple[str, int]]:
    """Return the digest and size of each original whose `.gz` runclerk made and is still there."""
    noted = run.open_folder.metadata.get("compressed", {})
    found = {
        path: (sha, size)
        for path, (sha, size, gz_sha) in noted.items()
        if run.digests.get(f"{path}.gz", gz_sha) == gz_sha
    }
    if run.manifest:
        for row in run.manifest["artifacts"]:
            if isinstance(row, dict) and "original" in row and "path" in row:
                original = original_of(row)
                if original:
                    found[original["path"]] = original["sha"], original["size"]
    return {path: facts for path, facts in found.items() if f"{path}.gz" in run.listing.files}


def unpack_output(run: RunContext, layout: Layout) -> None:
    """Unpack the output of a run that is active again, once it is back in its live place."""
    if run.settings.compress_active or (layout.spec.observed and not run.settings.compress):
        return
    packed = originals(run)
    is_back = run.state.life != "broken" and not layout.in_completed(run.relative)
    if (
        not packed
        or not is_back
        or not (run.state.life == "active" or (run.state.life == "unknown" and run.mode.force_move))
    ):
        return
    for path, (sha, _) in packed.items():
        with run.guard("unpack it", f"{path}.gz"):
            status = run.folder.stat(f"{path}.gz")
            link = links.leading_to(run.open_folder.sidecar, status) if status else None
            if link:
                raise Withheld(f"{path}.gz is not unpacked: the link {link} leads to it")
            gz = run.folder.path_of(f"{path}.gz")
            if visibility.tracked(run, gz):
                raise Withheld(f"{path}.gz is not unpacked: git tracks it")
            visibility.require_same_for_sibling(
                run, gz, run.folder.path_of(path), f"{path}.gz is not unpacked"
            )
            write = partial(compressed.restore, run.open_folder, path, sha, run.checkpoint)
            run.perform(
                "restore", f"unpacked {path}.gz", "the run is active again", write, path, "checked"
            )
            run.made[path] = sha


def _reason(run: RunContext, path: str, status: os.stat_result) -> str | None:
    """Return why a file may not be compressed, or None if it may."""
    if status.st_mode & 0o111 and not run.open_folder.sidecar.invents_modes():
        return "it is executable"
    if status.st_nlink > 1:
        return "it has another hard link"
    if visibility.tracked(run, run.folder.path_of(path)):
        return "git tracks it"
    if "compress" not in run.checkout.opted_in and visibility.is_in_jujutsu(
        run.folder.path_of(path)
    ):
        return "Jujutsu may track it; set compress = true to allow that"
    link = links.leading_to(run.open_folder.sidecar, status)
    return link and f"the link {link} leads to it"


def free_to_compress(run: RunContext, paths: list[str]) -> list[str]:
    """Return the files that may be compressed, and note in `run.stays` why the others may not."""
    by_reason: dict[str | None, list[str]] = {}
    for path in paths:
        status = run.folder.stat(path)
        if status:
            by_reason.setdefault(_reason(run, path, status), []).append(path)
    candidates = by_reason.pop(None, [])
    for reason, (first, *others) in by_reason.items():
        message = f"{first} is not compressed: {reason}"
        if others:
            message += f" (and so for {len(others):,} more)"
        run.stays.append(message)
    free = []
    refusals = []
    for path in candidates:
        log = run.folder.path_of(path)
        try:
            refusal = f"{path} is not compressed"
            visibility.require_same_for_sibling(run, log, f"{log}.gz", refusal)
            npm_ignore.require_still_ignored(run.top.path, {log: f"{log}.gz"}, refusal)
            free.append(path)
        except Withheld as withheld:
            refusals.append(str(withheld))
            run.ignore_lines += withheld.lines
    run.stays += refusals[:1]
    return free
