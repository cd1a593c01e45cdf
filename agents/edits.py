"""Collects the paths that an agent has written to."""

import os
import re

MOST_PATHS = 200
_LONGEST_PATH = 1024
_LONGEST_COMMAND = 4000
_WORD = r"""(?:"([^"$\n]+)"|'([^'\n]+)'|([^\s"'$;&|<>()]+))"""
_REDIRECTION = re.compile(rf"(?:(?<![-=<>])>>?|\btee(?: +-a)? )[ \t]*{_WORD}")
_IN_PLACE = re.compile(rf"\bsed +-i.* {_WORD}\s*$")
_CHANGE_OF_FOLDER = re.compile(rf"[\s(]*cd +{_WORD}")
_HERE_DOCUMENT = re.compile(r"""<<-? *['"]?(\w+)['"]?([^\n]*).*?(?:\n\s*\1\b|\Z)""", re.DOTALL)
_PATCHED = re.compile(r"^\*\*\* (?:Add|Update) File: (.+)$", re.MULTILINE)


class Edits:
    """The last files that were written, each once. A relative path starts from `folder`."""

    def __init__(self) -> None:
        self.folder = "/"
        self.timestamp = ""
        """When the next paths were written, for edits that do not come in order."""
        self._paths: dict[str, str] = {}
        self._newest_first: tuple[str, ...] = ()

    @property
    def newest_first(self) -> tuple[str, ...]:
        if not self._newest_first:
            oldest_first = sorted(self._paths, key=self._paths.__getitem__)
            self._newest_first = tuple(reversed(oldest_first))
        return self._newest_first

    def add(self, path: object) -> None:
        """Note a path. Anything that is not one is passed over."""
        if not isinstance(path, str) or "\0" in path or len(path) > _LONGEST_PATH:
            return
        path = os.path.normpath(os.path.join(self.folder, path))
        self._paths[path] = max(self._paths.pop(path, ""), self.timestamp)
        if len(self._paths) > MOST_PATHS:
            del self._paths[min(self._paths, key=self._paths.__getitem__)]
        self._newest_first = ()

    def add_command(self, command: object) -> None:
        """Note the files that a shell command writes with `>`, `>>`, `tee` or `sed -i`."""
        if not isinstance(command, str):
            return
        folder = ""
        for part in re.split(r"&&|; |\n", _HERE_DOCUMENT.sub(r"\2", command[:_LONGEST_COMMAND])):
            entered = _CHANGE_OF_FOLDER.match(part)
            if entered:
                folder = os.path.join(folder, "".join(entered.groups("")))
            for spellings in _REDIRECTION.findall(part) + _IN_PLACE.findall(part):
                self.add(os.path.join(folder, "".join(spellings)))

    def add_patch(self, patch: object) -> None:
        if isinstance(patch, str):
            for path in _PATCHED.findall(patch):
                self.add(path)
