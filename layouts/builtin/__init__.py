"""The specs of the built-in layouts: one TOML file each, named after its layout.

They are not validated here, since that takes pydantic, which is slow to import. The tests do it.
"""

import os
import tomllib
from typing import Any

from runclerk.schemas.layout_spec import LayoutSpec
from runclerk.schemas.text import parse_duration

FOLDER = os.path.dirname(__file__)


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def _load(name: str) -> LayoutSpec:
    with open(f"{FOLDER}/{name}.toml", "rb") as file:
        table = tomllib.load(file)
    defaults = {
        key: parse_duration(value) if key.endswith(("_after", "_quiet", "_every")) else _frozen(value)
        for key, value in table.pop("defaults", {}).items()
    }
    return LayoutSpec(name, **{key: _frozen(value) for key, value in table.items()}, defaults=defaults)


SPECS = {name[:-5]: _load(name[:-5]) for name in sorted(os.listdir(FOLDER)) if name.endswith(".toml")}
