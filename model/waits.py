"""How long runclerk waits for quiet, apart from the waits that settings give. Times are in seconds.

Each wait guards a race of its own. The grace periods of single writes are in `storage/writes/`,
beside the steps that they protect.
"""

HALF_WRITTEN = 2.0
"""A file that is blank or does not parse may be in the middle of a save for this long."""

HALF_WRITTEN_IN_SYNC = 0.5
"""The wait of `sync` for a blank manifest or overview. A person is waiting too."""

SAVE_IN_PROGRESS = 0.1
"""A file that shrank this recently is probably being saved, so the history takes no version yet."""

EMPTY_FILE = 0.02
"""A new file is empty for a moment before its first write, so it gets no row yet."""

DELETION = 0.5
"""An `rm -r` may be under way, and fails if a manifest appears or vanishes in front of it."""

BUSY_RUN = 5.0
"""A run that is never quiet gets a pass this often."""

FILES_PER_BUSY_RUN_WAIT = 5000
"""In a run with more files than this, that wait grows in proportion."""

MISSING_MANIFEST = 60.0
"""The longest wait for a manifest that a copy in progress may still bring."""

BUSY_NARRATIVE_FACTOR = 10
"""A narrative that is never quiet is cleaned after this many times `progress_quiet`."""

AGENT_TURN = 600.0
"""Machine lines wait this long for an agent's turn to end. An edit may be anchored on one."""

AGENT_SAVES_MANIFEST = 5.0
"""An agent may take this long from reading a manifest to saving it, and lose no row."""

AGENT_SAVES_MANIFEST_IN_SYNC = 0.3
"""As `AGENT_SAVES_MANIFEST`, during `sync`."""

NEW_WORKSPACE = 1.0
"""A workspace that has just appeared may still be being copied or checked out."""

BUSY_NEW_WORKSPACE = 6.0
"""The longest such wait, as an agent may never stop. A copier, checkout or deletion extends it."""

FRESH_GIT_LOCK = 2.0
"""A git lock that is younger than this belongs to a command that is still running."""

TOOL_FINISHES = 60.0
"""A tool or a copy has this long to end, where `relocate_after` would be too long to wait."""

WRITTEN_TOGETHER = 0.5
"""A checkout or a copy may write a run's files this far apart, and in any order."""

RUNS_COPIED_TOGETHER = 10.0
"""A copy of a workspace may make its first two runs this far apart."""
