"""Checks the settings file. Its keys and their defaults come from `Settings` and `LayoutSpec`."""

import dataclasses
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    WrapValidator,
    create_model,
    model_validator,
)

from runclerk.schemas.cron import next_time
from runclerk.schemas.hook import EVENTS, TIME_LIMIT
from runclerk.schemas.layout_spec import JOBS, LayoutSpec
from runclerk.schemas.patterns import (
    EventPattern,
    FieldPath,
    FileName,
    FolderGlob,
    KeyPattern,
    ListField,
    OutputGlob,
    OutputGlobs,
    PlaceGlob,
    RelativePath,
    Sign,
    StatusPath,
    TaskPattern,
)
from runclerk.schemas.settings import DURATIONS, Settings
from runclerk.schemas.text import parse_duration, suggestion

GRAMMARS = ("ralph", "key-value", "session-log")


def _seconds(value: object) -> float:
    return parse_duration(str(value))


def _seconds_or_off(value: object) -> float:
    return 0 if str(value).lower() in ("off", "never", "false") else _seconds(value)


def _bytes(value: object) -> int:
    with suppress(ValidationError):
        size = TypeAdapter(ByteSize).validate_python(str(value))
        # The pattern is needed because pydantic would read "1,5GB" as 1.
        if 0 < size < 1 << 62 and re.fullmatch(r"[\d.]+ *[a-zA-Z]*", str(value)):
            return int(size)
    raise ValueError(f'{value!r} is not a size; write one such as "500MB" or "2GiB"')


def _one_of(*choices: str) -> BeforeValidator:
    def check(value: object) -> str:
        word = str(value).strip().lower()
        if word not in choices:
            raise ValueError(f"{value!r} is not allowed; {suggestion(word, choices)}")
        return word

    return BeforeValidator(check)


def _schedule(value: str) -> str:
    next_time(value, 0)
    return value


def _ignore_rule(value: str) -> str:
    from pathspec import GitIgnoreSpec

    GitIgnoreSpec.from_lines([value])
    return value


def _command(value: object) -> object:
    words = []
    if isinstance(value, list) and all(isinstance(word, str) for word in value):
        words = value
    if not (words and words[0]) or "\0" in "".join(words):
        raise ValueError(
            'it takes a program and its arguments, as in ["notify-send", "Done"]; no shell reads it'
        )
    return value


Duration = Annotated[float, BeforeValidator(_seconds, json_schema_input_type=str)]
Period = Annotated[float, BeforeValidator(_seconds_or_off, json_schema_input_type=str)]
Size = Annotated[int, BeforeValidator(_bytes, json_schema_input_type=str | int)]
Words = tuple[Annotated[str, BeforeValidator(str)], ...]
Job = Annotated[str, _one_of(*JOBS)]
_ONE_OR_MORE = WrapValidator(
    lambda value, check: check([value])[0] if isinstance(value, str) else check(value),
    json_schema_input_type=str | list[str],
)
_ONE_OR_LIST = BeforeValidator(
    lambda value: [value] if isinstance(value, str) else value,
    json_schema_input_type=str | list[str],
)
_NEEDS = (
    ("sign_fields", "state_file"),
    ("tasks_field", "state_file"),
    ("task_pattern", "tasks_file"),
    ("tasks_in_fences", "tasks_file"),
    ("optional_sections", "tasks_file"),
    ("task_sections", "tasks_file"),
    ("task_keys", "tasks_field"),
    ("title_prefixes", "title_file"),
    ("placeholder_titles", "title_file"),
    ("task_files", "done_files"),
    ("done_files", "task_files"),
    ("harmless", "observed"),
    ("overview_folder", "observed"),
    ("run_files", "observed"),
)


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        for key in table:
            if key in cls.model_fields:
                continue
            if key in RootOptions.model_fields:
                raise ValueError(f'"{key}" belongs under [defaults] or in a [[roots]] entry')
            hint = suggestion(key, cls.model_fields, "the manual's page on settings lists the keys")
            raise ValueError(f'unknown key "{key}"; {hint}')
        return table


def _fields_of(
    source: type, checks: dict[str, Any]
) -> Iterator[tuple[dataclasses.Field[Any], Any]]:
    """Yield each field of a dataclass with its type in `checks`, or else its own type."""
    for field in dataclasses.fields(source):
        yield field, checks.get(field.name, field.type)


_SETTING_CHECKS = {
    **dict.fromkeys(DURATIONS, Duration),
    "rescan_every": Period,
    "stall_after": Period,
    "stale_after": Period,
    "finish_after": Period,
    "compress_schedule": Annotated[str, AfterValidator(_schedule)],
    "output_patterns": tuple[OutputGlob, ...],
    "ignore": tuple[Annotated[str, AfterValidator(_ignore_rule)], ...],
    "language": Annotated[str, _one_of("en", "zh")],
    "event_grammars": tuple[Annotated[str, _one_of(*GRAMMARS)], ...],
    "event_patterns": tuple[EventPattern, ...],
    "history_max": Size,
}
_OPTION_FIELDS: dict[str, Any] = {
    field.name: (check | None, None) for field, check in _fields_of(Settings, _SETTING_CHECKS)
}
if TYPE_CHECKING:
    Options = _Table
else:
    Options = create_model("Options", __base__=_Table, **_OPTION_FIELDS)

OptionValues = Annotated[
    Options, AfterValidator(lambda options: options.model_dump(exclude_none=True))
]


class RootOptions(Options):
    """With the keys of the search, which a layout's own defaults cannot have."""

    exclude: tuple[Annotated[str, AfterValidator(_ignore_rule)], ...] | None = None
    worktrees: bool | None = None


class RootEntry(RootOptions):
    path: str
    layout: str = "auto"


_LAYOUT_CHECKS = {
    "runs": Annotated[tuple[FolderGlob, ...], Field(min_length=1), _ONE_OR_MORE],
    "workspace": Annotated[tuple[PlaceGlob, ...], _ONE_OR_MORE] | None,
    "state_file": FileName | None,
    "state_field": StatusPath,
    "title_field": FieldPath,
    "reason_field": FieldPath,
    "finished_values": Words,
    "active_values": Words,
    "marker_file": FileName | None,
    "completed_folder": FileName | None,
    "output_patterns": OutputGlobs,
    "signs": tuple[Annotated[tuple[Sign, ...], _ONE_OR_MORE], ...],
    "sign_fields": tuple[FieldPath, ...],
    "precursors": tuple[FileName, ...],
    "archived": tuple[FolderGlob, ...],
    "not_runs": tuple[FolderGlob, ...],
    "run_files": tuple[FileName, ...],
    "run_signs": tuple[FileName, ...],
    "narrative": FileName,
    "plan_file": FileName,
    "state_files": tuple[RelativePath, ...],
    "event_logs": tuple[RelativePath, ...],
    "never_compress": tuple[RelativePath, ...],
    "keep_newest_outputs": Annotated[int, Field(ge=0)],
    "running_values": Words,
    "blocked_values": Words,
    "failed_values": Words,
    "title_file": FileName | None,
    "tasks_file": FileName | None,
    "task_pattern": Annotated[tuple[TaskPattern, ...], _ONE_OR_MORE],
    "task_sections": dict[str, TaskPattern],
    "tasks_field": Annotated[tuple[ListField, ...], _ONE_OR_MORE] | None,
    "task_keys": KeyPattern | None,
    "stopped_values": Words,
    "task_files": tuple[RelativePath, ...],
    "done_files": tuple[RelativePath, ...],
    "defaults": OptionValues,
    "harmless": tuple[Job, ...],
    "refusals": dict[Job, str],
    "overview_folder": FileName,
}


def _default_of(field: dataclasses.Field[Any]) -> Any:
    if field.default_factory is dataclasses.MISSING:
        return field.default
    return Field(default_factory=field.default_factory)


_LAYOUT_FIELDS: dict[str, Any] = {
    field.name: (check, _default_of(field))
    for field, check in _fields_of(LayoutSpec, _LAYOUT_CHECKS)
    if field.name != "name"
}
if TYPE_CHECKING:
    _LayoutKeys = _Table
else:
    _LayoutKeys = create_model("LayoutKeys", __base__=_Table, **_LAYOUT_FIELDS)


class LayoutEntry(_LayoutKeys):
    """A `[layouts.NAME]` table."""

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        spec = LayoutSpec("", **dict(self))
        state_suffixes = (".json", ".yaml", ".yml", ".toml")
        if spec.state_file and not spec.state_file.lower().endswith(state_suffixes):
            raise ValueError("state_file must end in .json, .yaml, .yml or .toml")
        has_no_folders = "." in spec.run_globs or spec.file_globs
        if spec.completed_folder and (has_no_folders or spec.completed_folder == "."):
            raise ValueError("completed_folder needs runs that are folders inside the workspace")
        for key, needed in _NEEDS:
            # A run that is a single file is its own state, title and tasks file.
            is_given = getattr(spec, needed) or (spec.file_globs and needed.endswith("_file"))
            if getattr(spec, key) != getattr(LayoutSpec(""), key) and not is_given:
                raise ValueError(f"{key} does nothing without {needed}")
        if sum(map(bool, (spec.tasks_file, spec.tasks_field, spec.task_files))) > 1:
            raise ValueError(
                "progress has one source; keep one of tasks_file, tasks_field and task_files"
            )
        if any("/" in name for name in spec.run_files):
            raise ValueError("run_files takes names of files that lie directly in the run's folder")
        if spec.run_files:
            for key in ("state_file", "marker_file", "title_file", "tasks_file"):
                if getattr(spec, key) not in (None, *spec.run_files):
                    raise ValueError(f"{key} is never seen unless run_files lists it")
        has_other_runs = len(spec.run_globs) > 1 or spec.archived
        if "." in spec.run_globs and not spec.run_files and has_other_runs:
            raise ValueError('the run "." would hold the other runs; name its files with run_files')
        for job in JOBS:
            reason = spec.refusal(job) if spec.defaults.get(job) else None
            if reason:
                raise ValueError(f"defaults.{job} cannot be on: {reason}")
        return self


class HookEntry(_Table):
    on: Annotated[
        tuple[Annotated[str, _one_of(*EVENTS)], ...], Field(min_length=1), _ONE_OR_LIST
    ] = EVENTS
    run: Annotated[tuple[str, ...], BeforeValidator(_command)]
    timeout: Annotated[Duration, Field(gt=0)] = Field(default_factory=lambda: TIME_LIMIT)


class SettingsFile(_Table):
    """runclerk's config.toml."""

    version: Literal[1] = 1
    defaults: RootOptions | None = None
    roots: tuple[RootEntry, ...] = ()
    layouts: dict[str, LayoutEntry] = {}
    hooks: tuple[HookEntry, ...] = ()
