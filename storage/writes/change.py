"""A planned rewrite of a file that others append to, and the effects that go with it."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from runclerk.storage.pieces import Data, each
from runclerk.storage.system.identity import Identity
from runclerk.storage.writes import appends
from runclerk.storage.writes.journal import JournaledFolder
from runclerk.storage.writes.sidecar import fingerprint


@dataclass(frozen=True)
class Change:
    """A plan to turn `old`, the start of the file, into `new`.

    What has been appended since stays behind it.
    """

    path: str
    old: bytes
    new: bytes
    log_path: str = ""
    log: Data = b""
    """Lines that reach `log_path` exactly when the rewrite happens."""
    metadata: dict[str, Any] = field(default_factory=dict)
    whole: bool = False
    """The change holds only if nothing has been appended."""
    mtime_ns: int = 0
    """The file keeps its own mtime, unless this is later."""

    def fits(self, content: bytes) -> bool:
        """Return whether the change still applies to a file with this content."""
        return content == self.old if self.whole else content.startswith(self.old)

    def effects(self, open_folder: JournaledFolder, identity: Identity) -> dict[str, Any]:
        """Return what the journal must know to carry out the rest of this change."""
        version = {"sha": fingerprint(self.new), "size": len(self.new), "identity": identity}
        return {
            "log_path": self.log_path,
            "log_offset": appends.end_of(open_folder.folder, self.log_path) if self.log else 0,
            "memo": {
                **self.metadata,
                "written": {**open_folder.metadata.get("written", {}), self.path: version},
            },
        }


def apply_effects(
    open_folder: JournaledFolder, effects: dict[str, Any], log: Data, *, again: bool
) -> None:
    """Append a change's log lines and store its metadata.

    With `again`, as in a recovery, lines that were appended before are not repeated.
    """
    if log and again:
        appends.complete_append(
            open_folder.folder, effects["log_path"], b"".join(each(log)), effects["log_offset"]
        )
    elif log:
        appends.append_lines(open_folder.folder, effects["log_path"], log)
    # With the lines logged, the rewrite must go on; the metadata is only advice.
    with suppress(OSError):
        open_folder.remember(**effects["memo"])


def nothing_logged(open_folder: JournaledFolder, effects: dict[str, Any]) -> bool:
    """Return whether the log has not grown, so that a failed change can simply be abandoned."""
    path = effects["log_path"]
    return (
        not path
        or not open_folder.folder.has_file(path)
        or appends.end_of(open_folder.folder, path) <= effects["log_offset"]
    )
