"""Models of the files in a run.

`publish.py` turns them into the JSON Schemas that check those files. The Octopus models follow that
tool's layout document: its own schemas are not public.
"""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

Digest = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
Timestamp = Annotated[
    str, Field(pattern=r"^\d{4}-\d\d-\d\d[Tt ]\d\d:\d\d:\d\d(\.\d+)?([Zz]|[+-]\d\d:\d\d)$")
]
Count = Annotated[int, Field(ge=0)]


class _Open(BaseModel):
    model_config = ConfigDict(extra="allow")


class Original(_Open):
    """What a compressed file was before."""

    path: str
    sha: Digest
    size: Count


class Artifact(_Open):
    path: str
    type: str | None = None
    schema_: str | None = Field(None, alias="schema")
    tier: int | None = None
    stage: str | None = None
    produced_by: str | None = None
    sha: Digest | None = None
    tier2_ref: str | None = None
    size: Count | None = None
    original: Original | None = None
    previous_sha: Digest | None = None


class Manifest(_Open):
    """A run's index.json."""

    schema_version: Literal[1]
    slug: str
    artifacts: list[Artifact]


class PlainRun(_Open):
    """run.json in the plain layout."""

    status: str | None = None
    state: str | None = None
    title: Any = None
    phase: Any = None


class RalphRun(_Open):
    """The fields of Ralph's .state/run.json that runclerk reads."""

    schema_version: Annotated[str, Field(pattern=r"^jj-flow/ralph-run/1\.\d+$")] | None = None
    status: Literal[
        "IN_PROGRESS", "READY_FOR_USER_TEST", "BLOCKED", "PAUSED", "COMPLETED", "ABANDONED"
    ]
    title: str | None = None
    phase: str | None = None
    gate_set: str | None = None
    updated_at: str | None = None
    archive_history: list[Any] | None = None


class Ticket(_Open):
    owner: str
    repo: str
    number: int


class Epic(_Open):
    number: int


class OctopusMeta(_Open):
    """An Octopus run's meta.json."""

    schema_version: Literal[1]
    slug: str
    state: Literal["active", "archived"]
    ticket: Ticket | None = None
    branch: str | None = None
    worktree: str | None = None
    parent_epic: Epic | None = None
    created_at: Timestamp | None = None
    updated_at: Timestamp | None = None
    closed_at: Timestamp | None = None
    close_commit_sha: str | None = None


class OctopusArtifact(BaseModel):
    model_config = ConfigDict(extra="forbid")

    path: str
    type: Literal[
        "meta", "index", "design", "plan", "review-findings", "review-status", "review-synthesis",
        "synthesis-prompt", "precondition-gate", "working-notes", "analysis", "browser-evidence",
        "other",
    ]  # fmt: skip
    schema_: str | None = Field(alias="schema")
    tier: Literal[1]
    stage: str | None = Field(description="The layout document leaves this list open.")
    produced_by: Literal[
        "Producer", "Reviewer", "Verifier", "Tool", "Coordinator", "Analyst", "Architect",
        "Planner", "Developer", "Synthesizer", "Orchestrator", "Remediator", "Auditor",
    ] | None  # fmt: skip
    sha: Digest | None
    tier2_ref: str | None
    size: Count | None = Field(None, description="Only on a compressed file, in a closed run.")
    original: Original | None = Field(None, description="Only in a closed run.")
    previous_sha: Digest | None = Field(None, description="Only in a closed run.")


class OctopusIndex(_Open):
    """An Octopus run's index.json."""

    schema_version: Literal[1]
    slug: str
    artifacts: list[OctopusArtifact]


class ReviewRound(_Open):
    round: int
    overall_verdict: str | None = None
    blockers: Count | None = None
    majors: Count | None = None
    minors: Count | None = None


class OctopusReviewStatus(_Open):
    """reviews/<stage>/status.json in an Octopus run."""

    history: list[ReviewRound] = []
    converged: bool | None = None


class ReviewHistory(_Open):
    stage: str
    rounds: Count
    final_verdict: str | None
    per_round: list[ReviewRound]


class OctopusBundle(_Open):
    """archive/<slug>.json, the record of a closed Octopus run."""

    schema_version: Literal[1]
    meta: OctopusMeta
    index: Manifest
    working_notes: str | None = None
    review_history: list[ReviewHistory] = []


HarnessStatus = Literal["running", "passed", "failed", "blocked", "cancelled", "timeout"]


class HarnessResult(_Open):
    """The fields of Ultimate Harness's runtime-result.yaml that runclerk reads."""

    schema_version: Literal["uh.runtime-result.v0"] | None = None
    status: HarnessStatus | Literal["planned"]
    runtime: str | None = None
    started_at: str | None = None
    finished_at: str | None = None


class HarnessSession(_Open):
    """The fields of Ultimate Harness's runtime-session.yaml that runclerk reads."""

    schema_version: Literal["uh.runtime-session.v0"] | None = None
    status: str
    runtime: str | None = None
    started_at: str | None = None


class _HarnessRun(BaseModel):
    # The tool refuses unknown keys and nulls alike, so optional keys are absent or of their type.
    model_config = ConfigDict(extra="forbid")

    run_id: str
    started_at: str
    finished_at: str = Field(default_factory=str)
    status: HarnessStatus


class HarnessRunRow(_HarnessRun):
    runtime: str = Field(default_factory=str)
    archived: bool = Field(default_factory=bool)
    replay_of: str = Field(default_factory=str)


class HarnessRunsIndex(BaseModel):
    """A mission's runs/index.json."""

    model_config = ConfigDict(extra="forbid")

    schema_version: Literal["uh.runs-index.v0"]
    runs: list[HarnessRunRow]


class HarnessLatest(_HarnessRun):
    """A mission's latest.json."""

    schema_version: Literal["uh.latest-run.v0"]
