"""Checks what agents write against the published JSON Schemas."""

import json
import os
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jsonschema import Draft202012Validator


@cache
def _validator(name: str) -> "Draft202012Validator":
    # Slow to import, and a pass with no changes needs none.
    from jsonschema import Draft202012Validator

    with open(os.path.join(os.path.dirname(__file__), f"{name}.schema.json"), "rb") as file:
        return Draft202012Validator(json.load(file))


def first_violation(name: str, document: object) -> tuple[str, str] | None:
    """Return the first field that breaks schema `name`, and how; None for a valid document."""
    error = next(_validator(name).iter_errors(document), None)
    if error is None:
        return None
    # An optional field fails as "neither X nor null"; X's reason is the useful one.
    while error.context:
        error = error.context[0]
    shown = repr(error.instance)
    message = error.message.replace(shown, shown[:60] + "…") if len(shown) > 60 else error.message
    return ".".join(map(str, error.absolute_path)), message[:300]
