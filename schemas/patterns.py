"""Checks for the paths, globs and patterns in the settings.

One that could match nothing is refused.
"""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator


def _pattern(value: str) -> str:
    try:
        compiled = re.compile(value)
    except re.error as error:
        raise ValueError(f"{value!r} is not a regular expression: {error}") from None
    if compiled.search(""):
        raise ValueError(f"{value!r} matches empty text, so it would take prose for events")
    return value


def _inside(value: str) -> str:
    """Return the path in its normal form. Raise ValueError if it leaves its folder."""
    parts = [part for part in value.split("/") if part not in ("", ".")]
    if not value or value.startswith("/") or ".." in parts:
        raise ValueError(f"{value!r} must be a relative path that stays inside its folder")
    return "/".join(parts) or "."


def _no_list(value: object) -> object:
    if isinstance(value, list):
        raise ValueError("this key takes one name, not a list")
    return value


def _file_name(value: str) -> str:
    if "*" in value:
        raise ValueError(f"{value!r} would match nothing: this key takes one name, not a pattern")
    return _inside(value)


def _place_glob(value: str) -> str:
    if "**" in value:
        raise ValueError(
            'it takes one * for each level, as in "jobs/*/runs/*"; ** is not supported'
        )
    return _inside(value)


def _folder_glob(value: str) -> str:
    name = _inside(value).rpartition("/")[2]
    if name in (".git", "node_modules", "__pycache__", ".venv", ".runclerk"):
        raise ValueError(f"{value!r} would match nothing: {name} is never a run")
    return _place_glob(value)


def _output_glob(value: str) -> str:
    if value.endswith((".md", ".gz")) or value.startswith(".state/"):
        raise ValueError(
            f"{value!r} would match nothing: Markdown, .gz files and .state/ are never compressed"
        )
    if value.endswith("/"):
        raise ValueError(
            f'{value!r} would match nothing, since only files are matched; write "{value}*"'
        )
    return _inside(value)


def _some_output_globs(values: tuple[str, ...]) -> tuple[str, ...]:
    """Return the usable globs of a layout's list.

    The list is refused only if none of it can match, so that settings that worked still load.
    """
    usable = []
    refusals = []
    for value in values:
        try:
            usable.append(_output_glob(value))
        except ValueError as error:
            refusals.append(error)
    if refusals and not usable:
        raise refusals[0]
    return tuple(usable)


def _sign(value: str) -> str:
    _file_name(re.sub(r"^(\.\./)+", "", value))
    return value


def _field_path(value: str) -> str:
    if re.search(r"\*|\[\d*\]", value) or "" in value.split("."):
        advice = (
            'name one field, as in "result.state", '
            'or count a list with tasks_field = "stories.*.done"'
        )
        raise ValueError(f"{value!r} would match nothing; {advice}")
    return value


def _list_field(value: str) -> str:
    if not re.fullmatch(r"(([^.*\[\]]+|\*)\.)*\*(\.[^.*\[\]]+)*", value):
        raise ValueError(
            f'{value!r} would match nothing; write a list, a * and a field, as in "stories.*.done"'
        )
    return value


def _task_pattern(value: str) -> str:
    if "mark" not in re.compile(_pattern(value)).groupindex:
        raise ValueError(
            f"{value!r} would find no task done: "
            "it needs a group (?P<mark>...) for what is in the box"
        )
    return value


RelativePath = Annotated[str, AfterValidator(_inside)]
FileName = Annotated[str, BeforeValidator(_no_list), AfterValidator(_file_name)]
PlaceGlob = Annotated[str, AfterValidator(_place_glob)]
FolderGlob = Annotated[str, AfterValidator(_folder_glob)]
OutputGlob = Annotated[str, AfterValidator(_output_glob)]
OutputGlobs = Annotated[tuple[str, ...], AfterValidator(_some_output_globs)]
EventPattern = Annotated[str, AfterValidator(_pattern)]
KeyPattern = Annotated[str, AfterValidator(_pattern)]
ListField = Annotated[str, AfterValidator(_list_field)]
TaskPattern = Annotated[str, AfterValidator(_task_pattern)]
Sign = Annotated[str, AfterValidator(_sign)]
FieldPath = Annotated[str, AfterValidator(_field_path)]
StatusPath = Annotated[
    str | Literal[False], AfterValidator(lambda path: path is not False and _field_path(path))
]
