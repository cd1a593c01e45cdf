"""Undoes what runclerk wrote in the files of Ralph, Ultimate Harness, Octopus and DevLoop."""

import json
import os
from contextlib import suppress
from functools import partial

from runclerk.commands.eject.plan import Plan, Stage
from runclerk.git import repositories
from runclerk.layouts.base import field_at
from runclerk.layouts.tools.devloop import project_logs
from runclerk.layouts.tools.harness.audit_log import AUDIT_LOG
from runclerk.layouts.tools.harness.mission_files import RESULT
from runclerk.layouts.tools.ralph import path_hints
from runclerk.schemas.errors import Busy
from runclerk.storage import documents
from runclerk.storage.folder import NARRATIVE_LIMIT, is_inside
from runclerk.storage.writes import compressed, deletion, rewrite, undo
from runclerk.storage.writes.change import Change
from runclerk.storage.writes.sidecar import fingerprint

_WRITE_TAKES = 2.0
_OWN_AUDIT_LINE = b'{"event":"runclerk.'


def plan_tool_files(plan: Plan) -> None:
    planners = {"ralph": _ralph, "harness": _harness, "octopus": _octopus, "devloop": _devloop}
    if planner := planners.get(plan.layout.shown_name):
        with plan.guard("."):
            planner(plan)


def _plan_original(plan: Plan, path: str) -> bytes | None:
    """Undo runclerk's write to a file of the workspace, if nobody has written since. Returns what it will hold."""
    seen, content = plan.look(path)
    original = undo.original(plan.context.site, path)
    logged = [each for each in plan.evidence.actions if each["detail"] == f"wrote {path}"]
    if content is None or (original and original.data == content.data) or not (original or logged):
        return content and content.data
    if original and fingerprint(content.data) in original.written:
        if original.data is None:
            plan.remove(seen, "runclerk made it")
        else:
            plan.restore(path, content, original.data, original.mtime_ns, "as it was before runclerk's repair")
        return original.data
    if original or not 0 <= content.status.st_mtime - logged[-1]["time"] < _WRITE_TAKES:
        plan.leave(path, "runclerk wrote it, but someone has changed it since")
    elif len(logged) == 1 and logged[0]["reason"] != "it was behind":
        plan.remove(seen, "runclerk made it")
        return None
    else:
        plan.leave(path, "an earlier runclerk brought it up to date, and kept no copy")
    return content.data


def _ralph(plan: Plan) -> None:
    for relative, home in plan.homes.items():
        with plan.guard(relative), suppress(ValueError):
            _plan_hints(plan, relative, home)
    for action in plan.evidence.actions:
        if action["detail"].startswith("opened round"):
            plan.leave(action["path"], f"runclerk {action['detail']} in it, which an agent may have filled")
        elif action["detail"] == "updated its table":
            plan.leave(action["path"], "its table of rounds stays as runclerk last wrote it")


def _plan_hints(plan: Plan, relative: str, home: str) -> None:
    path, detail = f"{relative}/{path_hints.STATE}", f"its paths name {home}"
    with plan.site(relative) as site:
        content, original = plan.top.read(path), undo.original(site, path_hints.STATE)
        is_noted = "home" in site.memo.get("move", {})
    if content is None or relative not in plan.runs or (original.data == content.data if original else is_noted):
        return
    if original and original.data and fingerprint(content.data) in original.written:
        plan.restore(path, content, original.data, original.mtime_ns, detail)
        return
    values = path_hints.corrections(document := documents.parse(path, content.data), home)
    if original and original.data:
        before = documents.parse(path, original.data)
        written = path_hints.corrections(before, relative)
        values |= {keys: field_at(before, keys) for keys in written if field_at(document, keys) == written[keys]}
    if (data := documents.edit_json(content.data, values)) != content.data:
        plan.restore(path, content, data, content.status.st_mtime_ns, detail)


def _harness(plan: Plan) -> None:
    verdicts = {}
    for mission in plan.top.subfolders("missions"):
        for name in ("runs/index.json", "latest.json", RESULT):
            with plan.guard(path := f"missions/{mission}/{name}"), suppress(ValueError):
                if (data := _plan_original(plan, path)) and name == RESULT:
                    verdicts[path] = field_at(documents.parse(path, data), ["verdict"])

    def is_spent(line: bytes) -> bool:
        """A verdict is someone's words, and its line may be the only copy."""
        with suppress(ValueError):
            if line.startswith(_OWN_AUDIT_LINE) and "verdict" in (event := json.loads(line)):
                return bool(json.loads(json.dumps(verdicts.get(event.get("path")), default=str)) == event["verdict"])
            return line.startswith(_OWN_AUDIT_LINE)
        return False

    seen, log = plan.look(AUDIT_LOG)
    rest = b"".join(line for line in log.data.splitlines(keepends=True) if not is_spent(line)) if log else b""
    if _OWN_AUDIT_LINE in rest:
        plan.leave(AUDIT_LOG, "a line of runclerk's in it holds the only copy of a verdict")
    if log and rest != log.data:
        plan.note_use(AUDIT_LOG, plan.context.now)
        if not rest and plan.evidence.made(AUDIT_LOG, plan.context.now):
            plan.remove(seen, "it holds only runclerk's lines")
        else:
            plan.mtimes[AUDIT_LOG] = plan.evidence.mtime_without_runclerk(AUDIT_LOG, log.status.st_mtime_ns)
            write = partial(rewrite.rewrite, plan.context.site, Change(AUDIT_LOG, log.data, rest))
            plan.add(Stage.RESTORE, AUDIT_LOG, "without runclerk's lines", write)


def _octopus(plan: Plan) -> None:
    _plan_original(plan, ".gitignore")
    own = set()
    for relative in plan.runs:
        with plan.site(relative) as site:
            own |= set(site.memo.get("bundles", ()))
    repository = repositories.repository_of(plan.top.path)
    tracked = repository.tracked_under(plan.top.path_of("archive")) if repository else set()
    logged = {each["detail"] for each in plan.evidence.actions if each["job"] == "bundle"}
    for path in (f"archive/{name}" for name in plan.top.names("archive")):
        seen, bundle = plan.look(path)
        if bundle and fingerprint(bundle.data) in own and plan.top.path_of(path) not in tracked:
            plan.remove(seen, "a bundle of a run that is still there")
            plan.note_use(path, bundle.status.st_mtime - 0.1)
        elif bundle and (fingerprint(bundle.data) in own or f"wrote {path}" in logged):
            plan.leave(path, "this bundle has been committed or changed, or has outlived its run")


def _devloop(plan: Plan) -> None:
    """Newest first, since each goes in front of what stream.log holds."""
    top, stream = plan.top, project_logs.STREAM
    order = sorted(filter(is_inside, plan.evidence.rolled), key=lambda name: (name[:21], len(name), name), reverse=True)
    parts = [path for name in order if top.has_file(path := name if top.stat(name) else f"{name}.gz")]
    live = top.stat(stream)
    if parts and live and not live.st_size and (newest := top.stat(parts[0])):
        plan.mtimes[stream] = newest.st_mtime_ns
    for path in parts:
        plan.add(Stage.UNPACK, path, f"back into {stream}", partial(_unroll, plan, path, parts[: parts.index(path)]))
    if any(each["job"] == "prune" and each["path"].startswith(stream) for each in plan.evidence.actions):
        plan.leave(stream, "it lacks the days that roll_stream_log has deleted")


def _unroll(plan: Plan, path: str, newer: list[str]) -> None:
    top, site, stream = plan.top, plan.context.site, project_logs.STREAM
    if any(map(top.stat, newer)):
        raise Busy("a later day has to go back first")
    seen, data = deletion.look(top, path), bytearray()
    for chunk in compressed.unpacked(top, path) if path.endswith(".gz") else top.chunks(path):
        data += chunk
        if len(data) > NARRATIVE_LIMIT:
            raise Busy(f"it is too large to be put back into {stream}; join the two by hand")
    if site.memo.get("unrolled") != path:
        with top.open_file(stream, os.O_RDONLY | os.O_CREAT):
            pass
        current = rewrite.read_whole(site, stream)
        rewrite.rewrite(site, Change(stream, current, bytes(data) + current, memo={"unrolled": path}))
    if not rewrite.read_whole(site, stream).startswith(data):
        site.remember(unrolled=None)
        raise Busy(f"{stream} is being written anew")
    deletion.delete(site, seen)
