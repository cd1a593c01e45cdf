"""Unpacks output, and removes manifests and overviews or gives them back to whoever wrote them."""

import hashlib
import os
from collections import defaultdict
from functools import partial
from typing import Any

from runclerk.commands.eject.plan import Plan, Stage
from runclerk.git import repositories
from runclerk.model import generated, manifest_format
from runclerk.model.manifest_format import agents_values, original_of
from runclerk.storage.folder import is_inside, joined
from runclerk.storage.state import activity
from runclerk.storage.writes import compressed, links, replace, undo

_PLAIN_GZIP_HEADER = b"\x1f\x8b\x08\0\0\0\0\0"
"""The header of runclerk's own `.gz` files, which has no name and no time.

Where someone else's `.gz` has the same content, runclerk uses that in place of its own.
"""


def plan_files(plan: Plan) -> None:
    """Add the steps that unpack output, and that remove or restore manifests and overviews."""
    top = plan.top
    logged = defaultdict[str, list[str]](list)
    for run, path in plan.evidence.compressed:
        logged[plan.layout.key(run)].append(path)
    # A folder that is no run today may have been one under another layout.
    others = (
        joined(place, name)
        for place in {".", *plan.workspace.containers}
        for name in top.subfolders(place)
    )
    for relative in sorted({".", *plan.runs, *others}):
        with plan.guard(relative):
            if relative in plan.runs or os.access(top.path_of(relative), os.R_OK | os.X_OK):
                paths = logged[plan.layout.key(relative)] if relative in plan.runs else []
                _plan_folder(plan, relative, paths)
    for name in generated.OVERVIEWS:
        seen, content = plan.look(name)
        if content and generated.is_overview(content.data):
            plan.remove(seen, "an overview")


def _plan_folder(plan: Plan, relative: str, logged: list[str]) -> None:
    """Add the steps for one folder's event logs, manifests and compressed files.

    `logged` are the files that the activity log says were compressed. That log outlasts `git clean
    -x`.
    """
    packed = dict.fromkeys(logged, "")
    if relative in plan.runs:
        with plan.open_folder(relative) as open_folder:
            packed |= {
                path: facts[0] for path, facts in open_folder.metadata.get("compressed", {}).items()
            }
        _plan_event_logs(plan, relative)
    for name in generated.MANIFESTS:
        document = _plan_manifest(plan, relative, name)
        if document:
            originals = (
                original_of(row)
                for row in document["artifacts"]
                if isinstance(row, dict) and "path" in row
            )
            packed |= {original["path"]: original["sha"] for original in originals if original}
    for path, sha in sorted(packed.items()):
        place = os.path.normpath(f"{relative}/{path}")
        plan.packed.add(place)
        if is_inside(path) and plan.top.has_file(f"{place}.gz"):
            _plan_unpacking(plan, place, sha)


def _plan_unpacking(plan: Plan, path: str, sha: str) -> None:
    top = plan.top
    gz = f"{path}.gz"
    with top.open_file(gz) as descriptor:
        is_own = os.read(descriptor, len(_PLAIN_GZIP_HEADER)) == _PLAIN_GZIP_HEADER
        status = os.fstat(descriptor)
    if not sha:
        if not is_own:
            return
        digest = hashlib.sha256()
        for chunk in compressed.unpacked(top, gz):  # That checks gzip's own checksum.
            digest.update(chunk)
        sha = digest.hexdigest()
    link = links.leading_to(plan.workspace.sidecar, status)
    if link:
        plan.leave(gz, f"the link {link} leads to it")
    keep = bool(link) or not is_own
    if not (keep and top.stat(path)):
        write = partial(
            compressed.restore,
            plan.context.open_folder,
            path,
            sha,
            plan.context.checkpoint,
            keep_gz=keep,
        )
        plan.add(Stage.UNPACK, gz, f"to {os.path.basename(path)}", write)


def _plan_event_logs(plan: Plan, relative: str) -> None:
    with plan.open_folder(relative) as open_folder:
        has_moved_lines = (
            "lines_moved_at" in open_folder.metadata or "moved" in open_folder.metadata
        )
    if not has_moved_lines:
        return
    for log in plan.layout.event_logs:
        path = joined(relative, log)
        if plan.top.has_file(path):
            plan.leave(path, f"it holds the lines that were moved from {plan.layout.narrative}")
    for log in ("events.log", "events.jsonl"):
        seen, marker = plan.look(joined(relative, ".state/.gitignore"))
        if marker and marker.data == os.fsencode(f"!/{repositories.literal(log)}\n"):
            plan.remove(seen, f"the rule that kept git from ignoring {log}")


def _values(plan: Plan, relative: str, document: dict[str, Any]) -> list[Any]:
    """Return the user data in a manifest, whether or not runclerk has filled in the rest."""
    found: list[Any] = [
        item for item in document.items() if item[0] not in manifest_format.OWN_KEYS
    ]
    for row in document["artifacts"]:
        if not (isinstance(row, dict) and isinstance(row.get("path"), str)):
            found.append(row)
            continue
        path = (original_of(row) or row)["path"].removeprefix("./")
        found += [(path, *item) for item in agents_values(row, plan.layout, relative).items()]
        if not (isinstance(row.get("sha"), str) and plan.top.stat(joined(relative, row["path"]))):
            found.append(path)
    return found


def _plan_manifest(plan: Plan, relative: str, name: str) -> dict[str, Any] | None:
    path = joined(relative, name)
    seen, content = plan.look(path)
    document = content and manifest_format.parse(content.data)
    if not (content and document):
        return None
    with plan.open_folder(relative) as open_folder:
        original = undo.original(open_folder, name)
    is_own_text = manifest_format.is_as_rendered(document, content.data)
    theirs = manifest_format.parse(original.data) if original and original.data else None
    is_generated = generated.is_generated(plan.layout, path, content.data)
    if theirs:
        is_own = manifest_format.has_own_rows(theirs)
    else:
        is_own = is_own_text or manifest_format.has_own_rows(document)
    if is_generated and is_own and not _was_the_tools(plan, relative):
        plan.remove(seen, "a manifest")
        return document
    is_restored = bool(original and original.data == content.data)
    if original and original.data and theirs and is_own_text and not is_restored:
        known = _values(plan, relative, theirs) + [
            row.get("path") for row in theirs["artifacts"] if type(row) is dict
        ]
        is_restored = all(value in known for value in _values(plan, relative, document))
        if is_restored:
            plan.restore(
                path, content, original.data, original.mtime_ns, "as its writer last saved it"
            )
    if is_own or (theirs and not is_restored):
        plan.leave(
            path, "someone else began it" if is_generated else "it holds values that an agent set"
        )
    _plan_rows(plan, path, theirs if theirs and is_restored else document)
    return document


def _was_the_tools(plan: Plan, relative: str) -> bool:
    """Return whether the log shows that the run had a manifest before runclerk first wrote one.

    Octopus writes manifests too, and the first release kept no originals. A log that has dropped
    lines cannot show it, since the line that says "created" may be among them.
    """
    if plan.layout.rows_have_size or activity.has_dropped_lines(plan.workspace.environment.places):
        return False
    run = os.path.basename(relative)
    for action in plan.evidence.actions:
        if action["job"] == "manifest" and action["run"] == run:
            return bool(action["kind"] == "updated")
    return False


def _plan_rows(plan: Plan, path: str, document: dict[str, Any]) -> None:
    if any(
        isinstance(row, dict) and "path" in row and original_of(row)
        for row in document["artifacts"]
    ):
        plan.add(
            Stage.RESTORE,
            path,
            "its rows name the unpacked files",
            partial(_unpack_rows, plan, path),
        )


def _unpack_rows(plan: Plan, path: str) -> None:
    top = plan.top
    seen = plan.top.read(path, 1 << 30)
    if not seen:
        return
    document = manifest_format.parse(seen.data)
    if document:
        for row in document["artifacts"]:
            original = isinstance(row, dict) and "path" in row and original_of(row)
            if (
                original
                and is_inside(row["path"])
                and not top.stat(os.path.join(os.path.dirname(path), row["path"]))
            ):
                del row["original"]
                row.update({key: original[key] for key in ("path", "sha", "size") if key in row})
        replace.replace(
            plan.context.open_folder, path, seen, manifest_format.render(document), keep_mtime=True
        )
