"""The settings in force for one workspace."""

from dataclasses import dataclass, fields


@dataclass(frozen=True)
class Settings:
    """One workspace's settings. Durations are in seconds.

    These defaults are overlaid by the layout's, then by `[defaults]`, then by the root's.
    """

    progress_quiet: float = 10
    relocate_after: float = 60
    compress_after: float = 14 * 86400
    compress_schedule: str = "17 3 * * *"
    rescan_every: float = 600
    poll_every: float = 2
    stale_after: float = 7 * 86400
    ignore: tuple[str, ...] = ()
    language: str = "en"
    event_grammars: tuple[str, ...] = ("ralph", "key-value")
    event_patterns: tuple[str, ...] = ()
    lease: bool = True
    roll_stream_log: bool = False
    manifest: bool = True
    events: bool = True
    overview: bool = True
    relocate: bool = True
    compress: bool = True
    finish_after: float = 0
    compress_active: bool = False
    output_patterns: tuple[str, ...] = ()
    manifest_quiet: float = 0.5
    assume_local_writers: bool = False
    poll: bool = False
    hide_from_git: bool | None = None
    """None means yes, unless git tracks a manifest or overview of runclerk's in the workspace."""
    leave_link: bool = False
    relocate_failed_after: float | None = None
    """None means the same as `relocate_after`."""
    history: bool = True
    history_keep: float = 30 * 86400
    history_max: int = 500_000_000
    stall_after: float = 1200
    agents: bool = True


DURATIONS = frozenset(
    field.name for field in fields(Settings) if field.type in (float, float | None)
)
"""The settings that a file gives as a time, such as "14d"."""
