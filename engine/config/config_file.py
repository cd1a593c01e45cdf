"""Reads the settings file, and edits its list of roots."""

import marshal
import os
from collections.abc import Collection, Sequence
from dataclasses import astuple
from itertools import takewhile
from typing import Any, NamedTuple

from runclerk.engine.config.exclusion import excluder, pattern_for
from runclerk.layouts import projects, registry
from runclerk.schemas.errors import UsageError
from runclerk.schemas.hook import Hook
from runclerk.schemas.layout_spec import LayoutSpec
from runclerk.schemas.text import suggestion
from runclerk.storage import decoding, documents
from runclerk.storage.folder import is_within
from runclerk.storage.state.app_paths import AppPaths, write_own_file
from runclerk.storage.state.cache import Cache
from runclerk.storage.system import locks
from runclerk.storage.system.spelling import real_path


def absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


class Root(NamedTuple):
    """A folder in which runclerk looks for workspaces, with its options."""

    path: str
    layout: str
    options: dict[str, Any]
    """What the user has set for it, in `[defaults]` or its own entry."""
    exclude: tuple[str, ...] = ()
    worktrees: bool = True
    exclude_base: str = ""
    """The configured root around this one, from which the `exclude` patterns start."""


def _root(path: str, layout: str, *tables: dict[str, Any]) -> Root:
    """Build a root from `[defaults]` and then its own entry. Their `exclude` lists add up."""
    options = {key: value for table in tables for key, value in table.items() if key != "exclude"}
    exclude = tuple(pattern for table in tables for pattern in table.get("exclude", ()))
    return Root(path, layout, options, exclude, options.pop("worktrees", True))


class Config(NamedTuple):
    """The contents of the settings file."""

    defaults: dict[str, Any]
    roots: tuple[Root, ...] = ()
    custom: tuple[LayoutSpec, ...] = ()
    hooks: tuple[Hook, ...] = ()

    def check_layout(self, name: str) -> str:
        """Return a layout's name in its proper spelling. Raise UsageError if it is unknown."""
        names = ["auto", *registry.layouts(self.custom)]
        for known in names:
            if known.lower() == name.strip().lower():
                return known
        raise UsageError(f'unknown layout "{name}"; {suggestion(name, names)}')

    def root_for(self, path: str, layout: str | None = None) -> Root:
        """Make a root for a path that was not read from the settings.

        It takes the options of the innermost configured root around it.
        """
        real = real_path(path)
        around = []
        for configured in self.roots:
            place = real_path(configured.path)
            if is_within(real, place):
                around.append((place, configured))
        fallback = "", _root("", "auto", self.defaults)
        place, root = max(around, key=lambda pair: len(pair[0]), default=fallback)
        if layout:
            chosen = self.check_layout(layout)
        elif place == real:
            chosen = root.layout
        else:
            chosen = "auto"
        return root._replace(path=path, layout=chosen, exclude_base="" if place == real else place)

    def given_roots(self, paths: Sequence[str], layout: str | None = None) -> list[Root]:
        """Return roots for paths from the command line. Raise UsageError if one is no folder."""
        for path in map(absolute, paths):
            if not os.path.isdir(path):
                cause = "is not a folder" if os.path.exists(path) else "does not exist"
                raise UsageError(
                    f"{path} {cause}; give a workspace, or a project folder that holds one"
                )
        return [self.root_for(absolute(path), layout) for path in paths]


def _read(places: AppPaths) -> bytes:
    try:
        with open(places.settings, "rb") as file:
            return file.read()
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise UsageError(f"{places.settings}: cannot read the settings: {error.strerror}") from None


def load(places: AppPaths, cache: Cache | None = None) -> Config:
    """Read the settings file, and raise UsageError if it is faulty.

    Validating costs a third of a second in imports, so `cache` may answer for a file that it has
    seen.
    """
    data = _read(places)
    if cache is None or not data:
        return _parse(places.settings, data)
    source = data, os.path.expanduser("~"), Config._fields
    cached = cache.get("", "settings", "")
    if cached and cached[0] == source:
        _, defaults, roots, custom, hooks = cached
        layouts = tuple(LayoutSpec(*shape) for shape in custom)
        return Config(
            defaults, tuple(Root(*root) for root in roots), layouts, tuple(map(Hook._make, hooks))
        )
    config = _parse(places.settings, data)
    plain = source, config.defaults, [*map(tuple, config.roots)], [*map(astuple, config.custom)]
    cache.put("", "settings", "", marshal.dumps((*plain, [*map(tuple, config.hooks)])))
    return config


def _parse(path: str, data: bytes) -> Config:
    if not data.strip():
        return Config({})
    from pydantic import ValidationError

    from runclerk.schemas.config_model import SettingsFile

    try:
        model = SettingsFile.model_validate(documents.parse("settings.toml", data))
    except ValidationError as error:
        first = error.errors()[0]
        key = "".join(
            f"[{part}]" if isinstance(part, int) else f".{part}" for part in first["loc"]
        ).lstrip(".")
        message = first["msg"].removeprefix("Value error, ").replace("a valid tuple", "a list")
        where = f"{key}: " if key else ""
        raise UsageError(f"{path}: {where}{message}") from None
    except UnicodeDecodeError:
        raise UsageError(
            f"{path}: this is not UTF-8, which TOML requires; save it as UTF-8"
        ) from None
    except ValueError as error:
        raise UsageError(f"{path}: this is not valid TOML: {error}") from None
    for name in model.layouts.keys() & registry.reserved_names():
        raise UsageError(f'{path}: layouts.{name}: "{name}" is built in; choose another name')
    defaults = model.defaults.model_dump(exclude_none=True) if model.defaults else {}
    config = Config(
        defaults,
        (),
        tuple(LayoutSpec(name, **dict(entry)) for name, entry in model.layouts.items()),
    )
    roots = []
    for index, entry in enumerate(model.roots):
        if not os.path.isabs(os.path.expanduser(entry.path)) or "\0" in entry.path:
            raise UsageError(f'{path}: roots[{index}].path: "{entry.path}" must begin with / or ~')
        try:
            layout = config.check_layout(entry.layout)
        except UsageError as error:
            raise UsageError(f"{path}: roots[{index}].layout: {error}") from None
        options = entry.model_dump(exclude_none=True, exclude={"path", "layout"})
        roots.append(_root(absolute(entry.path), layout, defaults, options))
    hooks = (
        Hook(hook.on, (os.path.expanduser(hook.run[0]), *hook.run[1:]), hook.timeout)
        for hook in model.hooks
    )
    return config._replace(roots=tuple(roots), hooks=tuple(hooks))


def edit_roots(
    places: AppPaths,
    path: str,
    *,
    present: bool,
    layout: str | None = None,
    jobs: Collection[str] = (),
) -> bool:
    """Add or remove a root, keeping comments, and turn `jobs` on for it.

    Return whether the file changed.
    """
    with locks.exclusive(os.path.dirname(os.path.realpath(places.settings))):
        return _edit_roots(places, path, present, layout, jobs)


def exclude_project(places: AppPaths, project: str, *, everywhere: bool = False) -> list[str]:
    """Add a folder to the `exclude` of each root around it, and return the roots that changed.

    Comments and all else in the file stay. `everywhere` adds it to the `exclude` of `[defaults]`,
    for a root from the command line. A daemon has to be asked to reload.
    """
    import tomlkit

    with locks.exclusive(os.path.dirname(os.path.realpath(places.settings))):
        data = _read(places)
        project = real_path(project)
        source = decoding.decode(data)
        changed = []
        roots = _parse(places.settings, data).roots
        document: Any = tomlkit.parse(source.replace("\r\n", "\n"))
        # A worktree may lie outside the root.
        worktree = projects.worktree_around(project)
        main = worktree[1] if worktree else project
        for root, entry in zip(roots, document.get("roots", ()), strict=True):
            base = real_path(root.path)
            reaches = base != project and (is_within(project, base) or is_within(main, base))
            if reaches and not excluder(base, root.exclude)(project):
                entry.setdefault("exclude", []).append(pattern_for(project, base))
                changed.append(root.path)
        if everywhere:
            # Seen from elsewhere, the pattern is its whole path.
            whole = pattern_for(project, f"{project}/none")
            document.setdefault("defaults", tomlkit.table()).setdefault("exclude", []).append(whole)
        if changed or everywhere:
            _save(places, source, tomlkit.dumps(document))
        return changed


def _edit_roots(
    places: AppPaths, path: str, present: bool, layout: str | None, jobs: Collection[str]
) -> bool:
    import tomlkit

    data = _read(places)
    config = _parse(places.settings, data)
    layout = layout and config.check_layout(layout)
    if any("\ud800" <= character <= "\udfff" for character in path):
        raise UsageError(
            f"{path} is not valid UTF-8, so the settings cannot hold it; add a link to it instead"
        )
    matches = [
        index for index, root in enumerate(config.roots) if real_path(root.path) == real_path(path)
    ]
    source = decoding.decode(data)
    document: Any = tomlkit.parse(source.replace("\r\n", "\n"))
    comments: list[str] = []
    if not present:
        for index in reversed(matches):
            # The parser files every comment down to the next table under this entry. They are put
            # back below.
            lines = document["roots"][index].as_string().splitlines(keepends=True)
            comments[:0] = [line for line in lines if line.lstrip().startswith("#")]
            del document["roots"][index]
        if matches and not document["roots"]:
            # Left as `roots = []`, it would clash with a [[roots]] added by hand.
            del document["roots"]
    elif not matches:
        inline = isinstance(document.get("roots"), tomlkit.items.Array)
        entry = tomlkit.inline_table() if inline else tomlkit.table()
        entry.update({"path": path, **({"layout": layout} if layout else {})})
        entry.update(_options_around(config, document, path) | dict.fromkeys(jobs, True))
        document.setdefault("roots", tomlkit.aot()).append(entry)
    else:
        document["roots"][matches[0]].update({"layout": layout} if layout else {})
        document["roots"][matches[0]].update(dict.fromkeys(jobs, True))
    text = tomlkit.dumps(document)
    if comments:
        pairs = zip(text.splitlines(keepends=True), source.splitlines(), strict=False)
        unchanged = takewhile(lambda pair: pair[0].rstrip("\n") == pair[1], pairs)
        cut = sum(len(new) for new, _ in unchanged)
        if text[:cut].endswith("[[roots]]\n"):
            cut -= len("[[roots]]\n")
        text = text[:cut] + "".join(line.rstrip("\n") + "\n" for line in comments) + text[cut:]
    return _save(places, source, text)


def _options_around(config: Config, document: Any, path: str) -> dict[str, Any]:
    """Return the options of the root around a new one.

    An inner root's settings win, so the new root starts with a copy of these.
    """
    around = config.root_for(path).exclude_base
    for root, entry in zip(config.roots, document.get("roots", ()), strict=True):
        if real_path(root.path) == around:
            return {
                key: value
                for key, value in entry.unwrap().items()
                if key not in ("path", "layout", "exclude")
            }
    return {}


def _save(places: AppPaths, source: str, text: str) -> bool:
    text = text.replace("\n", "\r\n") if "\r\n" in source else text
    if text == source:
        return False
    _parse(places.settings, text.encode())
    write_own_file(places.settings, text.encode())
    return True
