"""What a job hands back to the pipeline, for the jobs after it and for the run's record."""

from collections.abc import Mapping
from typing import NamedTuple


class JobResult(NamedTuple):
    narrative: bytes | None = None
    """The narrative without its machine lines."""
    written: Mapping[str, str] = {}
    """The digests of files that the job wrote, which need not be read again."""
    compress_at: float | None = None
    """From when the run has output to compress."""
    moved_to: str | None = None
    """The run's new place. No later job runs in this pass."""
