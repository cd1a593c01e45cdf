"""The settings file. Keys that it leaves out are None here; `Policy` holds the defaults."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, model_validator

from runclerk.schemas.cron import next_time
from runclerk.schemas.text import nearest, parse_duration

GRAMMARS = ("ralph", "key-value", "session-log")


def _seconds(value: object) -> float:
    return parse_duration(str(value))


def _seconds_or_off(value: object) -> float:
    return 0 if str(value).lower() in ("off", "never", "false") else _seconds(value)


def _one_of(*choices: str) -> BeforeValidator:
    def check(value: object) -> str:
        word = str(value).strip().lower()
        if word not in choices:
            raise ValueError(f'{value!r} is not one of {", ".join(choices)}; did you mean "{nearest(word, choices)}"?')
        return word

    return BeforeValidator(check)


def _schedule(value: str) -> str:
    next_time(value, 0)
    return value


def _pattern(value: str) -> str:
    try:
        compiled = re.compile(value)
    except re.error as error:
        raise ValueError(f"{value!r} is not a regular expression: {error}") from None
    if compiled.search(""):
        raise ValueError(f"{value!r} matches empty text, so it would take prose for events")
    return value


def _ignore_rule(value: str) -> str:
    from pathspec import GitIgnoreSpec

    GitIgnoreSpec.from_lines([value])
    return value


def _inside(value: str) -> str:
    parts = [part for part in value.split("/") if part not in ("", ".")]
    if not value or value.startswith("/") or ".." in parts:
        raise ValueError(f"{value!r} must be a relative path that stays inside its folder")
    return "/".join(parts) or "."


Duration = Annotated[float, BeforeValidator(_seconds, json_schema_input_type=str)]
Period = Annotated[float, BeforeValidator(_seconds_or_off, json_schema_input_type=str)]
RelativePath = Annotated[str, AfterValidator(_inside)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: Any) -> Any:
        for key in table if isinstance(table, dict) else ():
            if key in cls.model_fields:
                continue
            if key in Options.model_fields:
                raise ValueError(f'"{key}" belongs under [defaults] or in a [[roots]] entry')
            raise ValueError(f'unknown key "{key}"; did you mean "{nearest(key, list(cls.model_fields))}"?')
        return table


class Options(_Table):
    progress_quiet: Duration | None = None
    relocate_after: Duration | None = None
    compress_after: Duration | None = None
    compress_schedule: Annotated[str, AfterValidator(_schedule)] | None = None
    rescan_every: Period | None = None
    poll_every: Duration | None = None
    stale_after: Period | None = None
    ignore: tuple[Annotated[str, AfterValidator(_ignore_rule)], ...] | None = None
    language: Annotated[str, _one_of("en", "zh")] | None = None
    event_grammars: tuple[Annotated[str, _one_of(*GRAMMARS)], ...] | None = None
    event_patterns: tuple[Annotated[str, AfterValidator(_pattern)], ...] | None = None
    lease: bool | None = None
    roll_stream_log: bool | None = None
    manifest: bool | None = None
    events: bool | None = None
    overview: bool | None = None
    relocate: bool | None = None
    compress: bool | None = None


class RootEntry(Options):
    path: str
    layout: str = "auto"


class LayoutEntry(_Table):
    runs: RelativePath = "*"
    workspace: RelativePath | None = None
    state_file: RelativePath | None = None
    state_field: str = "status"
    title_field: str = "title"
    finished_values: tuple[Annotated[str, BeforeValidator(str)], ...] = ()
    active_values: tuple[Annotated[str, BeforeValidator(str)], ...] = ()
    marker_file: RelativePath | None = None
    completed_folder: RelativePath | None = None
    output_patterns: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.state_file and not self.state_file.lower().endswith((".json", ".yaml", ".yml", ".toml")):
            raise ValueError("state_file must end in .json, .yaml, .yml or .toml")
        if "**" in self.runs:
            raise ValueError('runs takes one * for each level, as in "jobs/*/runs/*"; ** is not supported')
        if self.completed_folder and (self.runs == "." or self.completed_folder == "."):
            raise ValueError("completed_folder needs runs that are folders inside the workspace")
        return self


class SettingsFile(_Table):
    """runclerk's config.toml."""

    version: Literal[1] = 1
    defaults: Options | None = None
    roots: tuple[RootEntry, ...] = ()
    layouts: dict[str, LayoutEntry] = {}
