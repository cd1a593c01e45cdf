"""Plans how `eject` undoes what runclerk wrote in the files of Ultimate Harness."""

import json
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from runclerk.layouts.state_fields import field_at
from runclerk.layouts.tools.harness.audit_log import AUDIT_LOG
from runclerk.layouts.tools.harness.mission_files import RESULT
from runclerk.storage import documents
from runclerk.storage.writes import rewrite
from runclerk.storage.writes.change import Change

if TYPE_CHECKING:
    from runclerk.commands.eject.plan import Plan

_OWN_AUDIT_LINE = b'{"event":"runclerk.'


def add_steps(plan: "Plan") -> None:
    """Add the steps that undo the generated files and remove runclerk's audit lines."""
    verdicts = {}
    for mission in plan.top.subfolders("missions"):
        for name in ("runs/index.json", "latest.json", RESULT):
            path = f"missions/{mission}/{name}"
            with plan.guard(path), suppress(ValueError):
                data = plan.undo_write(path)
                if data and name == RESULT:
                    verdicts[path] = field_at(documents.parse(path, data), ["verdict"])

    def is_spent(line: bytes) -> bool:
        """Return whether this is a line of runclerk's that can be removed.

        A verdict is user data, and its line may be the only copy.
        """
        with suppress(ValueError):
            if not line.startswith(_OWN_AUDIT_LINE):
                return False
            event = json.loads(line)
            if "verdict" not in event:
                return True
            restored = json.loads(json.dumps(verdicts.get(event.get("path")), default=str))
            return bool(restored == event["verdict"])
        return False

    seen, log = plan.look(AUDIT_LOG)
    rest = b""
    if log:
        rest = b"".join(line for line in log.data.splitlines(keepends=True) if not is_spent(line))
    if _OWN_AUDIT_LINE in rest:
        plan.leave(AUDIT_LOG, "a line of runclerk's in it holds the only copy of a verdict")
    if log and rest != log.data:
        plan.note_use(AUDIT_LOG, plan.context.now)
        if not rest and plan.evidence.made(AUDIT_LOG, plan.context.now):
            plan.remove(seen, "it holds only runclerk's lines")
        else:
            plan.mtimes[AUDIT_LOG] = plan.evidence.mtime_without_runclerk(
                AUDIT_LOG, log.status.st_mtime_ns
            )
            write = partial(
                rewrite.rewrite, plan.context.open_folder, Change(AUDIT_LOG, log.data, rest)
            )
            plan.rewrite(AUDIT_LOG, "without runclerk's lines", write)
