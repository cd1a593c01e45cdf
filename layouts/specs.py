"""The specs of the built-in layouts: one TOML file each, named after its layout.

They are not validated here, since that takes pydantic, which is slow to import. The tests do it.
"""

import os
import tomllib
from typing import Any

from runclerk.schemas.layout_spec import LayoutSpec
from runclerk.schemas.settings import DURATIONS
from runclerk.schemas.text import parse_duration

FOLDER = os.path.join(os.path.dirname(__file__), "tools")


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def _load(path: str) -> LayoutSpec:
    with open(path, "rb") as file:
        table = tomllib.load(file)
    defaults = {
        key: parse_duration(value) if key in DURATIONS else _frozen(value)
        for key, value in table.pop("defaults", {}).items()
    }
    name = os.path.basename(path).removesuffix(".toml")
    return LayoutSpec(
        name, **{key: _frozen(value) for key, value in table.items()}, defaults=defaults
    )


def _spec_files() -> list[str]:
    folders = [entry.path for entry in os.scandir(FOLDER) if entry.is_dir()]
    paths = [f"{folder}/{name}" for folder in folders for name in os.listdir(folder)]
    return sorted((path for path in paths if path.endswith(".toml")), key=os.path.basename)


SPECS = {spec.name: spec for spec in map(_load, _spec_files())}
