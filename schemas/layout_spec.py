"""A layout as data.

Each `layouts/tools/*/*.toml` is one, and so is each `[layouts.NAME]` table of the settings.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

JOBS = ("manifest", "events", "overview", "relocate", "compress")
_FILE_ENDINGS = (".md", ".markdown", ".mdx", ".txt", ".org", ".json", ".yaml", ".yml", ".toml")


def matches_files(pattern: str) -> bool:
    """Return whether a pattern for runs stands for files, and not for folders."""
    return pattern.lower().endswith(_FILE_ENDINGS)


@dataclass(frozen=True)
class LayoutSpec:
    """The keys that describe a layout. docs/layout-keys.md explains each one.

    The first eleven must stay in this order, for callers that rely on it.
    """

    name: str
    runs: str | tuple[str, ...] = "*"
    workspace: str | tuple[str, ...] | None = None
    state_file: str | None = None
    state_field: str | Literal[False] = "status"
    title_field: str = "title"
    finished_values: tuple[str, ...] = ()
    active_values: tuple[str, ...] = ()
    marker_file: str | None = None
    completed_folder: str | None = None
    output_patterns: tuple[str, ...] = ()

    # How a workspace is recognised
    signs: tuple[str | tuple[str, ...], ...] = ()
    """Paths from the workspace, one of which must exist. Of an inner list, all must."""
    sign_fields: tuple[str, ...] = ()
    precursors: tuple[str, ...] = ()
    """Folders of a project that come before the workspace does."""
    variant_of: str | None = None

    # Which runs there are
    archived: tuple[str, ...] = ()
    not_runs: tuple[str, ...] = ()
    run_files: tuple[str, ...] = ()
    run_signs: tuple[str, ...] = ()
    """Files, one of which a folder must have to be a run."""

    # A run's files
    narrative: str = "progress.md"
    plan_file: str = "task_plan.md"
    state_files: tuple[str, ...] = ()
    event_logs: tuple[str, ...] = (".state/events.log", ".state/events.jsonl")
    never_compress: tuple[str, ...] = ()
    keep_newest_outputs: int = 0

    # A run's state, title and progress
    running_values: tuple[str, ...] = ("running", "in_progress")
    blocked_values: tuple[str, ...] = ("blocked",)
    failed_values: tuple[str, ...] = ()
    stopped_values: tuple[str, ...] = ()
    """The values by which the tool says that it has stopped. With tasks open, that is a stall."""
    reason_field: str = "reason"
    title_file: str | None = None
    title_prefixes: tuple[str, ...] = ()
    placeholder_titles: tuple[str, ...] = ()
    tasks_file: str | None = None
    task_pattern: str | tuple[str, ...] = r"\s*(?:[-*+]|\d{1,9}[.)])\s+\[(?P<mark>[^\]])\](?![(\[])"
    tasks_in_fences: bool = False
    optional_sections: tuple[str, ...] = ()
    task_sections: Mapping[str, str] = field(default_factory=dict, hash=False)
    """By heading, the pattern for the tasks under it."""
    tasks_field: str | tuple[str, ...] | None = None
    task_keys: str | None = None
    task_files: tuple[str, ...] = ()
    done_files: tuple[str, ...] = ()

    # What runclerk may do
    defaults: Mapping[str, Any] = field(default_factory=dict, hash=False)
    observed: bool = False
    harmless: tuple[str, ...] = ()
    refusals: Mapping[str, str] = field(default_factory=dict, hash=False)
    overview_folder: str = "."
    archive_command: str | None = None

    def __post_init__(self) -> None:
        if self.file_globs:  # No job can work on a run that has no folder.
            object.__setattr__(self, "observed", True)

    @property
    def file_globs(self) -> tuple[str, ...]:
        """Return the patterns for runs that are single files."""
        return tuple(filter(matches_files, (*self.run_globs, *self.archived)))

    @property
    def places(self) -> tuple[str, ...]:
        """Return the globs for where the workspace lies in a project."""
        if isinstance(self.workspace, str):
            return (self.workspace,)
        return self.workspace or ()

    @property
    def run_globs(self) -> tuple[str, ...]:
        return (self.runs,) if isinstance(self.runs, str) else self.runs

    @property
    def top_names(self) -> tuple[str, ...]:
        """Return globs for the entries at a project's top that may lead to such a workspace.

        A project with no match has no such workspace. The result is empty if names cannot show
        that.
        """
        at_top = self.run_files[0] if self.run_files else "*"
        return tuple(at_top if place == "." else place.partition("/")[0] for place in self.places)

    def refusal(self, job: str) -> str | None:
        """Return why this job may not be turned on; None if it may."""
        if job in self.refusals:
            return self.refusals[job]
        if self.run_files:
            return "its run is only a few files in a folder that is not its own"
        if self.file_globs:
            return "its runs are single files"
        if self.observed and job not in self.harmless:
            return (
                "the tool keeps these folders itself, "
                "and the job has not been tested with that tool"
            )
        return None
