"""OpenSpec. A project may define schemas of its own, which keep a change's tasks in other files."""

from typing import Any

from runclerk.layouts.custom import Custom
from runclerk.layouts.places import Look
from runclerk.layouts.progress import tasks
from runclerk.layouts.specs import SPECS
from runclerk.layouts.state_fields import field_at
from runclerk.model.context import PassContext
from runclerk.model.run import Run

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


class OpenSpec(Custom):
    spec = SPECS["openspec"]

    def __init__(self) -> None:
        super().__init__()
        self._globs: dict[str, str] = {}
        """The task files of each of the project's own schemas."""
        self._usual_schema = ""

    def survey(self, context: PassContext, look: Look) -> list[str]:
        globs = {}
        for name in look("schemas"):
            look(f"schemas/{name}")  # So that an edit of the schema is noticed.
            globs[name] = _tasks_glob(context.load_table(f"schemas/{name}/schema.yaml"))
        self._globs = {name: glob for name, glob in globs.items() if isinstance(glob, str)}
        configs = (context.load_table(name).get("schema") for name in _CONFIGS if self._globs)
        self._usual_schema = str(next(filter(None, configs), "spec-driven"))
        return super().survey(context, look)

    def notices(self, folder: str, name: str) -> bool:
        return name in (*_CONFIGS, "schema.yaml")

    def context(self) -> object:
        return self._globs, self._usual_schema

    def progress(self, run: Run, document: Any) -> tasks.Progress | None:
        schema = self._globs and (
            run.load_table(".openspec.yaml").get("schema") or self._usual_schema
        )
        glob = self._globs.get(str(schema))
        if glob:
            from pathspec import GitIgnoreSpec

            paths = GitIgnoreSpec.from_lines([f"/{glob}"]).match_files(run.listing.files)
            counts = [tasks.count_boxes(run.text(str(path)), self.spec) for path in paths]
            if counts:
                return sum(done for done, _ in counts), sum(total for _, total in counts)
        return super().progress(run, document)
