"""Plans how `eject` undoes what runclerk wrote in the files of DevLoop."""

import os
from functools import partial
from typing import TYPE_CHECKING

from runclerk.layouts.tools.devloop import project_logs
from runclerk.schemas.errors import Busy
from runclerk.storage.folder import NARRATIVE_LIMIT, is_inside
from runclerk.storage.writes import compressed, deletion, rewrite
from runclerk.storage.writes.change import Change

if TYPE_CHECKING:
    from runclerk.commands.eject.plan import Plan


def add_steps(plan: "Plan") -> None:
    """Add the steps that put the rolled days back into stream.log.

    The newest comes first, since each goes in front of what stream.log holds.
    """
    top = plan.top
    stream = project_logs.STREAM
    order = sorted(
        filter(is_inside, plan.evidence.rolled),
        key=lambda name: (name[:21], len(name), name),
        reverse=True,
    )
    parts = []
    for name in order:
        path = name if top.stat(name) else f"{name}.gz"
        if top.has_file(path):
            parts.append(path)
    live = top.stat(stream)
    if parts and live and not live.st_size:
        newest = top.stat(parts[0])
        if newest:
            plan.mtimes[stream] = newest.st_mtime_ns
    for path in parts:
        plan.unpack(
            path, f"back into {stream}", partial(_unroll, plan, path, parts[: parts.index(path)])
        )
    if any(
        each["job"] == "prune" and each["path"].startswith(stream) for each in plan.evidence.actions
    ):
        plan.leave(stream, "it lacks the days that roll_stream_log has deleted")


def _unroll(plan: "Plan", path: str, newer: list[str]) -> None:
    top = plan.top
    open_folder = plan.context.open_folder
    stream = project_logs.STREAM
    if any(map(top.stat, newer)):
        raise Busy("a later day has to go back first")
    seen = deletion.look(top, path)
    data = bytearray()
    for chunk in compressed.unpacked(top, path) if path.endswith(".gz") else top.chunks(path):
        data += chunk
        if len(data) > NARRATIVE_LIMIT:
            raise Busy(f"it is too large to be put back into {stream}; join the two by hand")
    if open_folder.metadata.get("unrolled") != path:
        with top.open_file(stream, os.O_RDONLY | os.O_CREAT):
            pass
        current = rewrite.read_whole(open_folder, stream)
        rewrite.rewrite(
            open_folder, Change(stream, current, bytes(data) + current, metadata={"unrolled": path})
        )
    if not rewrite.read_whole(open_folder, stream).startswith(data):
        open_folder.remember(unrolled=None)
        raise Busy(f"{stream} is being written anew")
    deletion.delete(open_folder, seen)
