"""Reads and writes runclerk's one marked block in a repository's `info/exclude`.

Everything outside the block is the user's. All worktrees read the same file, so each workspace has
sections of its own, and a path that holds user data in one worktree is shown in all.
"""

import json
import os
import re
import stat
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from runclerk.schemas.errors import Busy, Problem
from runclerk.storage.flush import flush
from runclerk.storage.folder import (
    OPEN_SAFELY,
    Content,
    Folder,
    Stamp,
    read_all,
    stamp_of,
    write_all,
)
from runclerk.storage.system import locks
from runclerk.storage.system.leases import has_writer
from runclerk.storage.writes import appends
from runclerk.storage.writes.renames import exchange, fix_exchanges, rename, rename_new

BLOCK_VERSION = 1
_NAME = "exclude"
_DRAFT = "exclude.runclerk-draft"
"""The new content. It is only ever runclerk's, and may be half written."""
_ASIDE = "exclude.runclerk-aside"
"""The file that is exchanged with the exclude file. It is whole, and may hold anyone's lines."""
_BEGIN, _END = "# >>> runclerk, format {}: edits in this block are overwritten{}", "# <<< runclerk"
_NEW_FILE = " (it began this file)"
_NEW_LINE = " (it ended the line above)"
_BLOCK = re.compile(
    rb"^# >>> runclerk, format (\d+):([^\r\n]*)\r?\n"
    rb"((?:(?!# >>> runclerk).*\n)*?)# <<< runclerk\r?$\n?",
    re.MULTILINE,
)
_HEADING = re.compile(r'# (hidden|shown|kept) in ("(?:[^"\\]|\\.)*")(?: of worktree (".*"))?')
_LOCK_TIMEOUT = 10.0
_WRITER_TIMEOUT = 1.0


class Owner(NamedTuple):
    """The workspace that a section of the block belongs to."""

    common_folder: str
    worktree: str
    """Empty for the main checkout."""
    workspace: str
    """Relative to the checkout, so that the repository may move."""


class Rules(NamedTuple):
    """One workspace's rules, in gitignore syntax.

    In `hidden`, a `*` stands for a whole folder name.
    """

    hidden: frozenset[str] = frozenset()
    """Files that runclerk can make again."""
    shown: frozenset[str] = frozenset()
    """Files of the same names that hold user data."""
    kept: frozenset[str] = frozenset()
    """Links left at old paths, and release 0.1.0's rules for a user's moved, ignored files."""


Sections = dict[tuple[str, str], Rules]
"""The rules in the block, by worktree and workspace."""


class _File(NamedTuple):
    before: bytes
    sections: Sections
    after: bytes
    note: str
    """What had to be added around the block, so that it can be taken out again exactly."""


def _parse(data: bytes | None, path: str) -> _File:
    """Split the file into the block and the text around it. `data` is None if there is no file."""
    block = _BLOCK.search(data or b"")
    if not block:
        note = _NEW_FILE if data is None else _NEW_LINE if data and not data.endswith(b"\n") else ""
        return _File((data or b"") + b"\n" * (note == _NEW_LINE), {}, b"", note)
    if int(block[1]) != BLOCK_VERSION:
        raise Problem(
            "git-failed", path, "a newer runclerk wrote the rules here", "Upgrade runclerk."
        )
    found: dict[tuple[str, str], dict[str, set[str]]] = {}
    kind = ""
    rules = set[str]()
    for line in map(os.fsdecode, block[3].splitlines()):
        heading = _HEADING.fullmatch(line)
        if heading:
            kind = heading[1]
            owner = (json.loads(heading[3] or '""'), json.loads(heading[2]))
            rules = found.setdefault(owner, {}).setdefault(kind, set())
        elif line.lstrip("#!").startswith("/"):
            rules.add(line if kind == "kept" else line.lstrip("#!"))
    sections = {
        owner: Rules(**{kind: frozenset(kinds[kind]) for kind in kinds})
        for owner, kinds in found.items()
    }
    note = next((note for note in (_NEW_FILE, _NEW_LINE) if block[2].endswith(note.encode())), "")
    return _File(block.string[: block.start()], sections, block.string[block.end() :], note)


def covers(rule: str, path_rule: str) -> bool:
    """Return whether a rule of `Rules.hidden` matches the one path that another rule names."""
    parts = rule.split("/")
    names = path_rule.split("/")
    return len(parts) == len(names) and all(
        part in ("*", name) for part, name in zip(parts, names, strict=True)
    )


def _lines(sections: Sections) -> Iterator[str]:
    """Yield the lines inside the block.

    The last rule that matches decides, so the kinds come in a fixed order. A rule with no effect is
    written as a comment.
    """
    shown = {rule for rules in sections.values() for rule in rules.shown}
    wide = {rule for rules in sections.values() for rule in rules.hidden if "/*/" in rule}
    prefixes: dict[str, Callable[[str], str]] = {
        "hidden": lambda rule: "#" * (rule in shown),
        "shown": lambda rule: "!" if any(covers(each, rule) for each in wide) else "#",
        "kept": lambda rule: "",
    }
    for kind, prefix in prefixes.items():
        for (worktree, workspace), section in sorted(sections.items()):
            rules = getattr(section, kind)
            if rules:
                yield (
                    f"# {kind} in {json.dumps(workspace)}"
                    + f" of worktree {json.dumps(worktree)}" * bool(worktree)
                )
                yield from (
                    prefix(rule) + rule
                    for rule in sorted(rules, key=lambda rule: (rule[0] == "!", rule))
                )


def _render(file: _File) -> bytes | None:
    """Return the file's new content, or None if the file is to be removed."""
    if any(rules.hidden or rules.kept for rules in file.sections.values()):
        lines = [_BEGIN.format(BLOCK_VERSION, file.note), *_lines(file.sections), _END, ""]
        return file.before + os.fsencode("\n".join(lines)) + file.after
    if file.note == _NEW_LINE and not file.after:
        return file.before.removesuffix(b"\n")
    return file.before + file.after or (None if file.note == _NEW_FILE else b"")


def _path(common_folder: str) -> str:
    return f"{common_folder}/info/{_NAME}"


@lru_cache(maxsize=64)
def _read(common_folder: str, stamp: Stamp | None) -> _File:
    with Folder.open(common_folder) as folder:
        return _parse(stamp and folder.read_bytes(f"info/{_NAME}"), _path(common_folder))


def _current(common_folder: str) -> _File:
    try:
        return _read(common_folder, stamp_of(os.lstat(_path(common_folder))))
    except FileNotFoundError:
        return _read(common_folder, None)


def rules_of(owner: Owner) -> Rules:
    """Return one workspace's rules as they are on disk."""
    return _current(owner.common_folder).sections.get(owner[1:], Rules())


def all_rules(common_folder: str) -> list[Rules]:
    """Return the rules of every workspace, in all worktrees."""
    return list(_current(common_folder).sections.values())


def workspaces_in(common_folder: str, worktree: str) -> list[str]:
    """Return the workspaces of one worktree that have rules in the block."""
    return [workspace for name, workspace in _current(common_folder).sections if name == worktree]


def users_text(common_folder: str) -> bytes:
    """Return the text outside the block, or nothing if the exclude file is a link."""
    if os.path.islink(_path(common_folder)):
        return b""
    file = _current(common_folder)
    return file.before + file.after


def is_unfinished(common_folder: str) -> bool:
    """Return whether a write was cut short. The next `update` completes it."""
    with suppress(OSError):
        return any(
            name.startswith((_DRAFT, _ASIDE)) for name in os.listdir(f"{common_folder}/info")
        )
    return False


def add(owner: Owner, new: Rules) -> None:
    """Add rules for a workspace. A path is either hidden or shown, and the new rule wins."""

    def change(old: Rules) -> Rules:
        return Rules(
            old.hidden - new.shown | new.hidden,
            old.shown - new.hidden | new.shown,
            old.kept | new.kept,
        )

    update(owner, change)


def remove(owner: Owner) -> None:
    """Remove one workspace's rules.

    Once the last workspace's rules are gone, the file is byte for byte as it would have been
    without runclerk.
    """
    update(owner, lambda old: Rules())


def update(
    owner: Owner, change: Callable[[Rules], Rules], old_lines: Collection[bytes] = ()
) -> None:
    """Change one workspace's rules, and drop those of worktrees that have gone.

    The file is written only if it has to be. `old_lines` are removed from around the block: the
    first release wrote its rules there.
    """

    def without_old_lines(text: bytes) -> bytes:
        return b"".join(
            line for line in text.splitlines(keepends=True) if line.rstrip(b"\r\n") not in old_lines
        )

    def changed(file: _File) -> _File:
        if old_lines:
            file = file._replace(
                before=without_old_lines(file.before), after=without_old_lines(file.after)
            )
        sections = {**file.sections, owner[1:]: change(file.sections.get(owner[1:], Rules()))}
        folder = f"{owner.common_folder}/worktrees"
        alive = {
            key: rules
            for key, rules in sections.items()
            if not key[0] or os.path.isdir(f"{folder}/{key[0]}")
        }
        is_needed = any(rules.hidden or rules.kept for rules in alive.values())
        return file._replace(
            sections={key: rules for key, rules in alive.items() if any(rules) and is_needed}
        )

    if changed(file := _current(owner.common_folder)) == file and not is_unfinished(
        owner.common_folder
    ):
        return
    with Folder.open(owner.common_folder) as common, common.child("info", create=True) as info:
        if not locks.take(info.descriptor, _LOCK_TIMEOUT):
            raise Busy("another runclerk is writing git's exclude file")
        info.remove(_DRAFT)
        fix_exchanges(info, _ASIDE)
        if info.stat(_ASIDE):
            _merge_aside(info)
        for _ in range(5):
            seen = info.read(_NAME)
            data = _render(changed(_parse(seen and seen.data, info.path_of(_NAME))))
            if data == (seen and seen.data) or _replace(info, seen, data):
                return
    raise Busy("git's exclude file is being written by someone else")


def _replace(info: Folder, seen: Content | None, data: bytes | None) -> bool:
    """Replace the exclude file with `data`, or remove it if `data` is None.

    Return False if someone rewrote the file meanwhile, or holds it open. Lines that were only
    appended are carried over.
    """
    draft = os.open(
        _DRAFT, os.O_WRONLY | os.O_CREAT | os.O_EXCL | OPEN_SAFELY, 0o666, dir_fd=info.descriptor
    )
    try:
        write_all(draft, data or b"")
        info.hand_to_owner(_DRAFT)
        if seen:
            os.fchmod(draft, stat.S_IMODE(seen.status.st_mode))
        flush(draft)
        if seen is None:
            with suppress(FileExistsError):
                rename_new(info, _DRAFT, info, _NAME)
                return True
            return False
        rename(info, _DRAFT, info, _ASIDE)
    finally:
        os.close(draft)
        info.remove(_DRAFT)
    try:
        exchange(info, _ASIDE, info, _NAME)
    except FileNotFoundError:
        info.remove(_ASIDE)
        return False
    displaced = _once_closed(info, _ASIDE)
    if displaced is None or not displaced.startswith(seen.data):
        exchange(info, _ASIDE, info, _NAME)
        _merge_aside(info, data or b"")
        return False
    appended = displaced[len(seen.data) :]
    if appended:
        appends.append_lines(info, _NAME, appended)
    elif data is None and not appends.end_of(info, _NAME):
        info.remove(_NAME)
    info.remove(_ASIDE)
    return True


def _merge_aside(info: Folder, written: bytes = b"") -> None:
    """Append the lines that only the set-aside file has to the exclude file, then remove it.

    Lines in `written` are runclerk's own, and are not carried over.
    """
    data = _once_closed(info, _ASIDE)
    if data is None:
        raise Busy("git's exclude file is being written by someone else")
    file = _parse(data, info.path_of(_ASIDE))
    known = {*info.read_bytes(_NAME).splitlines(), *written.splitlines()}
    missing = [
        line + b"\n" for line in (file.before + file.after).splitlines() if line not in known
    ]
    if missing:
        appends.append_lines(info, _NAME, b"".join(missing))
    info.remove(_ASIDE)


def _once_closed(folder: Folder, name: str) -> bytes | None:
    """Return the file's content once no writer has it open, or None if one keeps it open."""
    with folder.open_file(name) as descriptor:
        deadline = time.monotonic() + _WRITER_TIMEOUT
        # An open() that found the file under its old name may still be under way.
        time.sleep(0.002)
        while has_writer(descriptor):
            if time.monotonic() > deadline:
                return None
            time.sleep(0.002)
        return read_all(descriptor)
