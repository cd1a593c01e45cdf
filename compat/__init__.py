"""Keeps the Python names of release 0.1.0 working. table.py lists them; this file applies it as modules are imported.

`runclerk` is a namespace package and has no `__init__.py`, so each of its packages imports this one.
The old names exist only at run time, which is why mypy refuses them in runclerk's own source.
"""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from runclerk.compat.aliases import add_aliases
from runclerk.compat.table import KEYWORDS, MEMBERS, MODULES, NAMES

_WITH_ALIASES = {key.partition(":")[0] for key in (*NAMES, *MEMBERS, *KEYWORDS)}


class _MovedModuleLoader:
    def __init__(self, target: str) -> None:
        self._target = target

    def create_module(self, spec: ModuleSpec) -> None:
        self._module = import_module(f"runclerk.{self._target}")

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = self._module


class _AliasingLoader:
    """Loads a module as usual, then adds its old names."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec, self._loader = spec, spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert self._loader
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        add_aliases(module)


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        package, _, inner = name.partition(".")
        if package != "runclerk":
            return None
        if inner in MODULES:
            return ModuleSpec(name, _MovedModuleLoader(MODULES[inner]))  # type: ignore[arg-type]
        if inner in _WITH_ALIASES and (spec := PathFinder.find_spec(name, path)):
            spec.loader = _AliasingLoader(spec)  # type: ignore[assignment]
            return spec
        return None


sys.meta_path.insert(0, _Finder())
