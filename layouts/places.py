"""Where a layout's spec says that its workspaces and runs lie."""

from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import NamedTuple

from runclerk.schemas.errors import Busy, Problem
from runclerk.schemas.layout_spec import LayoutSpec, matches_files
from runclerk.storage import documents
from runclerk.storage.folder import Folder, joined
from runclerk.storage.listing import IGNORED_FOLDERS

Look = Callable[[str], list[str]]
"""Lists a folder's subfolders, and watches it from then on."""


def name_matches(name: str, pattern: str) -> bool:
    """Return whether a name matches a glob. As in a shell, `*` skips hidden names.

    A name without wildcards matches in any letter case, as it would on a Mac's disk.
    """
    if not _is_glob(pattern):
        return name.lower() == pattern.lower()
    return fnmatchcase(name, pattern) and (pattern.startswith(".") or not name.startswith("."))


def path_matches(path: str, pattern: str) -> bool:
    """Return whether a path matches a glob level by level, so that no `*` spans a slash."""
    parts = path.split("/")
    wanted = pattern.split("/")
    return len(parts) == len(wanted) and all(map(name_matches, parts, wanted))


def glob_folders(subfolders: Look, pattern: str) -> list[str]:
    """Return the folders that match a glob, level by level.

    As in a shell, `*` skips hidden names.
    """
    found = ["."]
    if pattern == ".":
        return found
    for part in pattern.split("/"):
        found = [
            joined(parent, name)
            for parent in found
            for name in subfolders(parent)
            if name_matches(name, part)
        ]
    return found


def _is_glob(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern or "[" in pattern


def _ends_in(path: str, pattern: str) -> bool:
    return path_matches("/".join(path.split("/")[-pattern.count("/") - 1 :]), pattern)


def is_at(path: str, place: str) -> bool:
    """Return whether the end of a path matches the glob `place`.

    Any path would end in a bare `*`, so that does not count.
    """
    return place.rpartition("/")[2] != "*" and _ends_in(path, place)


def find_workspaces(root: Folder, spec: LayoutSpec) -> list[str]:
    """Return the relative paths of the spec's workspaces in a root.

    The root may be a project, the workspace itself, or a folder on the way from one to the other.
    """
    found = []
    for place in spec.places:
        parts = place.split("/")
        for count in range(len(parts) + 1):
            passed = "/".join(parts[:count])
            rest = "/".join(parts[count:]) or "."
            if passed and not is_at(root.path, passed):
                continue
            if _is_glob(rest):
                folders = glob_folders(root.subfolders, rest)
            else:
                folders = [rest] if _has_folder(root, rest) else []
            signed = [folder for folder in folders if has_signs(root, folder, spec)]
            if signed:
                found += signed
                break
    return list(dict.fromkeys(found))


def _has_folder(root: Folder, path: str) -> bool:
    try:
        return root.has_folder(path)
    except PermissionError:
        return False


def has_signs(root: Folder, folder: str, spec: LayoutSpec) -> bool:
    """Return whether a folder in the right place has the signs of the spec's workspace.

    Only `sign_fields` makes this read a file.
    """
    groups = [(sign,) if isinstance(sign, str) else sign for sign in spec.signs] or [()]
    try:
        if (
            spec.run_files
            and "." in spec.run_globs
            and not root.has_file(root.spelled(joined(folder, spec.run_files[0])))
        ):
            return False
        if spec.run_files and _is_archived_run(root, folder, spec):
            return False
        paths = ([joined(folder, sign) for sign in group] for group in groups)
        if not any(all(root.stat(root.spelled(path)) for path in group) for group in paths):
            return False
        if not (spec.sign_fields and spec.state_file):
            return True
        data = root.read_bytes(root.spelled(joined(folder, spec.state_file)))
    except (PermissionError, ValueError, Problem, Busy):
        return False
    try:
        document = documents.parse(spec.state_file, data)
    except (ValueError, Problem):
        # A run whose agent broke the file must raise a finding, and not vanish.
        return all(name.encode() in data for name in spec.sign_fields)
    return isinstance(document, dict) and all(name in document for name in spec.sign_fields)


def _is_archived_run(root: Folder, folder: str, spec: LayoutSpec) -> bool:
    """Return whether the folder is an archived run of a workspace above it.

    Such a run has the same files as the workspace that it lies in.
    """
    depths = (
        pattern.count("/") + 1
        for pattern in spec.archived
        if _ends_in(root.path_of(folder), pattern)
    )
    return any(root.has_file(joined(folder, "../" * depth + spec.run_files[0])) for depth in depths)


class _Glob(NamedTuple):
    """A pattern for runs, split into its group, its folder and the run's name.

    `jobs/*/runs/r-*` has the group `jobs/*`, which holds the live folder `runs` and the completed
    one.
    """

    group: tuple[str, ...]
    folder: str
    name: str

    @property
    def container(self) -> str:
        return "/".join([*self.group, *([self.folder] if self.folder else [])]) or "."


def _split(pattern: str, *, grouped: bool = False) -> _Glob:
    *parents, name = pattern.split("/")
    depth = max((index + 1 for index, part in enumerate(parents) if _is_glob(part)), default=0)
    depth = max(0, len(parents) - 1) if grouped else depth
    return _Glob(tuple(parents[:depth]), "/".join(parents[depth:]), name)


class RunPlaces:
    """Says where runs lie, from a spec's `runs`, `completed_folder`, `archived` and `not_runs`."""

    def __init__(self, spec: LayoutSpec, *, grouped: bool = False) -> None:
        self._spec = spec
        self._live = [
            _split(pattern, grouped=grouped) for pattern in spec.run_globs if pattern != "."
        ]
        completed = [
            glob._replace(folder=spec.completed_folder)
            for glob in self._live
            if spec.completed_folder
        ]
        self._globs = list(dict.fromkeys([*self._live, *completed, *map(_split, spec.archived)]))
        self._containers = list(dict.fromkeys(glob.container for glob in self._globs))
        self.groups: frozenset[str] = frozenset()
        """The folders that would be runs by their names, but only group other runs."""
        self._file_globs = tuple(pattern.lower() for pattern in spec.file_globs)
        self._spellings: dict[str, str] = {}
        """How the disk spells each container, by its name in lower case. Both end in a slash."""
        self._prefixes: dict[tuple[str, str | None], str] = {}
        self._rules: dict[str, tuple[list[str], list[str]]] = {}

    def containers(self, look: Look) -> list[str]:
        """Return the folders that hold runs.

        A folder that the spec names without wildcards counts even while it is absent, since a run
        may have come from there.
        """
        containers = []
        for pattern in self._containers:
            containers += glob_folders(look, pattern) or ([] if _is_glob(pattern) else [pattern])
        # Of two spellings, the one in lower case comes last, and wins.
        spellings = {f"{path.lower()}/": f"{path}/" for path in sorted(containers)}
        if spellings != self._spellings:
            self._spellings = spellings
            self._prefixes = {}
        return containers

    def is_run_name(self, container: str, name: str) -> bool:
        if joined(container, name) in self.groups:
            return False
        if container not in self._rules:
            self._rules[container] = self._rules_for(container)
        wanted, barred = self._rules[container]
        return (
            any(name_matches(name, pattern) for pattern in wanted)
            and not any(fnmatchcase(name.lower(), pattern.lower()) for pattern in barred)
            and name not in IGNORED_FOLDERS
        )

    def is_run_file(self, relative: str) -> bool:
        """Return whether a file at this path is a run by itself."""
        if not self._file_globs:
            return False
        path = relative.lower()
        return any(path_matches(path, pattern) for pattern in self._file_globs) and not any(
            path_matches(path, pattern.lower()) for pattern in self._spec.not_runs
        )

    def is_in_group(self, relative: str) -> bool:
        return bool(self.groups) and relative.rpartition("/")[0] in self.groups

    def _rules_for(self, container: str) -> tuple[list[str], list[str]]:
        """Return the patterns that a run's name in this folder must match, and must not match.

        The second list is for folders that lead to other runs, or that are not runs.
        """
        above = [] if container == "." else container.split("/")
        wanted = [glob.name for glob in self._globs if path_matches(container, glob.container)]
        others = [
            *(pattern for pattern in self._containers if pattern != "."),
            *self._spec.not_runs,
        ]
        barred = [
            parts[len(above)]
            for parts in (pattern.split("/") for pattern in others)
            if len(parts) > len(above) and all(map(name_matches, above, parts))
        ]
        # A group, or a folder that a layout's code added, holds runs of any name.
        return [name for name in wanted or ["*"] if not matches_files(name)], barred

    def is_archived(self, relative: str) -> bool:
        patterns = self._spec.archived
        if not patterns:
            return False
        while self.is_in_group(relative):
            relative = relative.rpartition("/")[0]
        return any(path_matches(relative, pattern) for pattern in patterns)

    def is_container(self, relative: str) -> bool:
        """Return whether this is a folder that holds runs."""
        return any(path_matches(relative, pattern) for pattern in self._containers)

    def leads_to_runs(self, relative: str) -> bool:
        """Return whether this folder is a run, lies in one, or holds some."""
        parts = relative.split("/")
        patterns = (joined(glob.container, glob.name).split("/") for glob in self._globs)
        return any(
            len(parts) >= len(pattern) - 1 and all(map(name_matches, parts, pattern))
            for pattern in patterns
        )

    def key(self, relative: str) -> str:
        """Return what a run's live path and its completed path have in common."""
        spec = self._spec
        if self.is_in_group(relative):
            return relative
        # Only a run that runclerk may move has two places. Elsewhere, runs with one name are
        # unrelated.
        is_movable = spec.completed_folder and not self.is_archived(relative)
        has_one_place = len(spec.run_globs) == 1 and not spec.archived
        return self.moved(relative, "") if is_movable or has_one_place else relative

    def moved(self, relative: str, folder: str | None) -> str:
        """Return the run's path in another folder of its group; with None, in its live one."""
        parent, _, name = relative.rpartition("/")
        if (parent, folder) not in self._prefixes:
            self._prefixes[parent, folder] = self._prefix(parent, folder)
        return self._prefixes[parent, folder] + name

    def as_spelled(self, prefix: str) -> str:
        """Return a container's path, which ends in a slash, in the disk's letter case."""
        spelled = self._spellings.get(prefix.lower(), prefix)
        # On a disk that tells letter cases apart, two groups may differ in nothing else.
        return spelled if spelled.startswith(prefix[:-1].rpartition("/")[0]) else prefix

    def _prefix(self, parent: str, folder: str | None) -> str:
        parts = parent.split("/") if parent else []
        fitting = (
            glob
            for glob in self._live
            if len(parts) >= len(glob.group) and all(map(name_matches, parts, glob.group))
        )
        glob = next(fitting, _Glob((), "", ""))
        names = [*parts[: len(glob.group)], glob.folder if folder is None else folder]
        prefix = "".join(f"{name}/" for name in names if name)
        is_same = prefix.lower() == f"{parent.lower()}/"
        if names[-1] and is_same:
            return f"{parent}/"
        return self.as_spelled(prefix) if names[-1] else prefix
