"""OpenSpec. A project may define schemas of its own, which keep a change's tasks in other files."""

import os
from contextlib import suppress
from typing import Any

from runclerk.layouts.custom import Custom
from runclerk.layouts.places import Look
from runclerk.layouts.progress import tasks
from runclerk.layouts.specs import SPECS
from runclerk.layouts.state_fields import field_at
from runclerk.model.context import PassContext
from runclerk.model.run import Run
from runclerk.schemas.errors import RunclerkError
from runclerk.storage import documents
from runclerk.storage.folder import Folder

_CONFIGS = ("config.yaml", "config.yml")


def _tasks_glob(schema: dict[str, Any]) -> object:
    """Return the glob of the artifact that `apply` tracks, or else of the one named `tasks`."""
    tracked = field_at(schema, ("apply", "tracks"))
    artifacts = schema.get("artifacts")
    key, value = ("generates", tracked) if tracked else ("id", "tasks")
    if isinstance(artifacts, list):
        for artifact in artifacts:
            if field_at(artifact, [key]) == value:
                return artifact.get("generates")
    return None


def _users_globs() -> dict[str, object]:
    """Return the task files of the schemas that the user has installed for all projects."""
    data_home = os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
    globs = {}
    with suppress(OSError), Folder.open(os.path.realpath(f"{data_home}/openspec/schemas")) as top:
        for name in top.subfolders():
            with suppress(OSError, ValueError, RunclerkError):
                schema = documents.parse("schema.yaml", top.read_bytes(f"{name}/schema.yaml"))
                globs[name] = _tasks_glob(schema) if isinstance(schema, dict) else None
    return globs


class OpenSpec(Custom):
    spec = SPECS["openspec"]

    def __init__(self) -> None:
        super().__init__()
        self._globs: dict[str, str] = {}
        """The task files of each of the project's own schemas."""
        self._linked: set[str] = set()
        """The schemas that are links, which are not followed."""
        self._usual_schema = ""

    def survey(self, context: PassContext, look: Look) -> list[str]:
        globs = _users_globs()
        self._linked = set()
        for name in look("schemas"):
            look(f"schemas/{name}")  # So that an edit of the schema is noticed.
            path = f"schemas/{name}/schema.yaml"
            if os.path.islink(context.top.path_of(path)):  # It may lead out of the workspace.
                self._linked.add(name)
            else:
                globs[name] = _tasks_glob(context.load_table(path))
        self._globs = {name: glob for name, glob in globs.items() if isinstance(glob, str)}
        has_own = self._globs or self._linked
        configs = (context.load_table(name).get("schema") for name in _CONFIGS if has_own)
        self._usual_schema = str(next(filter(None, configs), "spec-driven"))
        return super().survey(context, look)

    def notices(self, folder: str, name: str) -> bool:
        return name in (*_CONFIGS, "schema.yaml")

    def context(self) -> object:
        return self._globs, sorted(self._linked), self._usual_schema

    def progress(self, run: Run, document: Any) -> tasks.Progress | None:
        schema = (self._globs or self._linked) and (
            run.load_table(".openspec.yaml").get("schema") or self._usual_schema
        )
        if str(schema) in self._linked and run.mtime_of(self.plan_file) is None:
            run.stays.append(f"its tasks are not counted, since its schema {schema} is a link")
        glob = self._globs.get(str(schema))
        if glob:
            from pathspec import GitIgnoreSpec

            paths = GitIgnoreSpec.from_lines([f"/{glob}"]).match_files(run.listing.files)
            counts = [tasks.count_boxes(run.markdown(str(path)), self.spec) for path in paths]
            if counts:
                return sum(done for done, _ in counts), sum(total for _, total in counts)
        return super().progress(run, document)
