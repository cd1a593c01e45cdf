"""Plans how `eject` undoes what runclerk wrote in the files of Octopus."""

from typing import TYPE_CHECKING

from runclerk.git import repositories
from runclerk.storage.writes.sidecar import fingerprint

if TYPE_CHECKING:
    from runclerk.commands.eject.plan import Plan


def add_steps(plan: "Plan") -> None:
    """Add the steps that remove runclerk's `.gitignore` and its uncommitted bundles."""
    plan.undo_write(".gitignore")
    own = set()
    for relative in plan.runs:
        with plan.open_folder(relative) as open_folder:
            own |= set(open_folder.metadata.get("bundles", ()))
    repository = repositories.repository_of(plan.top.path)
    tracked = repository.tracked_under(plan.top.path_of("archive")) if repository else set()
    logged = {each["facts"]["to"] for each in plan.evidence.of_kind("bundled")}
    for path in (f"archive/{name}" for name in plan.top.names("archive")):
        seen, bundle = plan.look(path)
        if bundle and fingerprint(bundle.data) in own and plan.top.path_of(path) not in tracked:
            plan.remove(seen, "a bundle of a run that is still there")
            plan.note_use(path, bundle.status.st_mtime - 0.1)
        elif bundle and (fingerprint(bundle.data) in own or path in logged):
            plan.leave(path, "this bundle has been committed or changed, or has outlived its run")
