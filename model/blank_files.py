"""Decides whether runclerk may write over a manifest or an overview that it cannot read as one."""

import os
import re

from runclerk.model import waits
from runclerk.model.reader import Reader
from runclerk.schemas.errors import Busy
from runclerk.storage.folder import Content, Folder, changed_at
from runclerk.storage.system.leases import open_for_writing

_HEAD = 1 << 16
_MANIFEST = re.compile(rb'\{.*?"artifacts"\s*:\s*\[\s*\{.*?"path"', re.DOTALL)


def may_fill(reader: Reader, name: str, blank: Content) -> bool:
    """Return whether a blank file has been blank long enough to be written over.

    A power cut leaves a file blank for good, and an agent that is about to write it anew only for a
    moment. Raise Busy if a process has it open for writing.
    """
    if open_for_writing(reader.folder, [name], lease=reader.open_folder.lease):
        raise Busy(f"{name} is empty, and a process has it open for writing")
    grace = waits.HALF_WRITTEN if reader.mode.live else waits.HALF_WRITTEN_IN_SYNC
    if reader.mode.dry_run or reader.has_waited(
        changed_at(blank.status), grace, f"{name} may be half written"
    ):
        return True
    reader.soon(changed_at(blank.status) + grace)
    return False


def is_other_json(folder: Folder, name: str) -> bool:
    """Return whether a file begins like JSON, but not like a manifest.

    This is for a file that is past the limits of parsing.
    """
    with folder.open_file(name) as descriptor:
        head = os.pread(descriptor, _HEAD, 0)
    head = head.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    return head.startswith((b"[", b"{")) and not _MANIFEST.match(head)
