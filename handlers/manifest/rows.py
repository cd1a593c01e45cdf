"""Works out a manifest's rows from the old rows and the files, keeping whatever agents have set."""

from functools import cached_property
from typing import Any

from runclerk.git import authorship, operations, reflog, repositories
from runclerk.handlers.manifest.secret_files import is_secret
from runclerk.layouts.base import Layout
from runclerk.model.context import RunContext
from runclerk.model.manifest_format import Row, blank_row, original_of, values_beyond
from runclerk.model.run import Run
from runclerk.schemas.text import counted
from runclerk.schemas.validation import first_violation
from runclerk.storage.folder import CTIME_NS, INODE, MTIME_NS, SIZE, Stamp, is_inside
from runclerk.storage.writes import rewrite_in_place

_MOST_FINDINGS = 20


def _blank(run: Run, layout: Layout, path: str) -> Row:
    return blank_row(layout, run.relative, path)


def _path_of(row: Any) -> str | None:
    path = row.get("path") if isinstance(row, dict) else None
    return path.removeprefix("./") if isinstance(path, str) else None


def merge_rows(
    run: Run, layout: Layout, rows: list[Any], late: list[Any]
) -> tuple[dict[str, Row], list[Any]]:
    """Return the merged rows by path, and the rows that have no usable path.

    `late` rows come from a displaced manifest.
    """
    by_path: dict[str, Row] = {}
    unusable = []
    files = run.listing.files
    for row in rows:
        path = _path_of(row)
        if path is None or (path not in files and not is_inside(path)):
            unusable.append(row)
        elif path in by_path:  # An agent registered a file that runclerk had registered already.
            by_path[path] = {**by_path[path], **values_beyond(row, _blank(run, layout, path))}
        else:
            by_path[path] = row
    for row in late:
        path = _path_of(row)
        if path is None or not is_inside(path):
            if row not in unusable:
                unusable.append(row)
            continue
        blank = _blank(run, layout, path)
        theirs = values_beyond(row, blank)
        if path in by_path:  # What an agent has set since is newer.
            by_path[path] = {**by_path[path], **theirs, **values_beyond(by_path[path], blank)}
        elif theirs or not row.get("sha"):
            by_path[path] = row
    return by_path, unusable


class Rows:
    """Builds a run's new manifest rows, and records what changed."""

    def __init__(
        self, run: RunContext, layout: Layout, known: dict[str, tuple[Stamp, str]]
    ) -> None:
        self._run = run
        self._layout = layout
        self._known = known
        self._finished = run.state.life == "finished" or (
            run.state.life != "active" and layout.in_completed(run.relative)
        )
        self._sealed = run.state.life == "finished" and layout.in_completed(run.relative)
        self._changes: dict[str, list[str]] = {"indexed": [], "re-indexed": [], "unindexed": []}
        self._reported: dict[str, int] = {}
        self.rows: list[Any] = []
        self.complete = not run.listing.unseen
        """Whether every file has its row and digest."""
        self.irreplaceable = False
        """Whether the rows hold anything that the files could not give again."""

    @property
    def has_findings(self) -> bool:
        return bool(self._reported)

    def build(
        self, old_rows: tuple[dict[str, Row], list[Any]], only: set[str] | None = None
    ) -> None:
        """Work out `self.rows` from the old rows and the files, and report findings.

        With `only`, build just the rows of those paths.
        """
        run = self._run
        old, unusable = old_rows
        listed = run.listing.files
        wanted = listed.keys() if only is None else {path for path in only if path in listed}
        files = wanted - {run.manifest_name}
        files = {path for path in files if not is_secret(path, run.settings.ignore)}
        gone = {path: row for path, row in old.items() if path not in files}
        if any(path[-3:] == ".gz" for path in (*files, *gone)):
            self._follow_compression(old, gone)
        if gone:
            self._follow_renames(old, gone, files)
        rows = {}
        covered = self._layout.files_without_rows(run)
        for path in files:
            if path in covered and path in run.digests and not self._keeps_row(path, old.get(path)):
                if path in old:
                    self._changes["unindexed"].append(path)
            elif path in run.digests:
                rows[path] = self._present(path, old.get(path))
            else:
                self.complete = False
                if path in old:
                    rows[path] = old[path]
        taken = self._taken_by_git(gone) if gone and self._finished else set()
        for path, row in sorted(gone.items()):
            remaining = self._absent(path, row, by_git=path in taken)
            if remaining:
                rows[path] = remaining
            else:
                self._changes["unindexed"].append(path)
        for row in unusable:
            message = (
                f"a row has no usable path ({str(_path_of(row) or row)[:80]}); "
                "it is kept, and nothing is read"
            )
            self._report(
                "bad-row",
                run.manifest_name,
                message,
                "Give it a path inside the run, or remove it.",
            )
        self.irreplaceable |= bool(unusable)
        self.rows = [*(rows[path] for path in sorted(rows)), *unusable]
        for code, count in self._reported.items():
            if count > _MOST_FINDINGS:
                message = f"{count - _MOST_FINDINGS} more rows have this finding"
                run.report(
                    code, run.manifest_name, message, "Run `runclerk verify` to see them all."
                )

    def _keeps_row(self, path: str, row: Row | None) -> bool:
        """Return whether a file that needs no row keeps the one it has.

        A finished run's rows are its record.
        """
        blank = _blank(self._run, self._layout, path)
        return row is not None and (
            self._finished or "original" in row or bool(values_beyond(row, blank))
        )

    def _report(self, code: str, path: str, message: str, fix: str) -> None:
        self._reported[code] = self._reported.get(code, 0) + 1
        if self._reported[code] <= _MOST_FINDINGS:
            self._run.report(code, path, message, fix)

    def _follow_compression(self, old: dict[str, Row], gone: dict[str, Row]) -> None:
        """Pass a row from a file to its `.gz`, and back when that is unpacked."""
        run = self._run
        for path, row in list(gone.items()):
            original = original_of(row)
            if original and original["path"] in run.digests:
                plain = {key: value for key, value in gone.pop(path).items() if key != "original"}
                # After a crash both files may have been listed, and the original given a blank row.
                newer = values_beyond(
                    old.get(original["path"], {}), _blank(run, self._layout, original["path"])
                )
                old[original["path"]] = {**plain, **newer, "sha": original["sha"]}
                self._changes["re-indexed"].append(original["path"])
        for path, (sha, size, gz_sha) in run.open_folder.metadata.get("compressed", {}).items():
            gz = f"{path}.gz"
            if run.digests.get(gz) == gz_sha and (
                path not in run.listing.files or (gz in old and "original" in old[gz])
            ):
                row = {**old.get(gz, {}), **gone.pop(path, {}), "path": gz, "sha": gz_sha}
                if gz not in old or "original" not in old[gz]:
                    self._changes["re-indexed"].append(gz)
                old[gz] = {**row, "original": {"path": path, "sha": sha, "size": size}}

    def _follow_renames(self, old: dict[str, Row], gone: dict[str, Row], files: set[str]) -> None:
        """Pass the row of a vanished file to the file that has its digest under a new name."""
        run = self._run
        vanished: dict[str, list[str]] = {}
        for path, row in gone.items():
            if isinstance(row.get("sha"), str) and not self._unseen(path):
                vanished.setdefault(row["sha"], []).append(path)
        inodes = {self._known[path][0][INODE]: path for path in gone if path in self._known}
        for path in sorted(files & run.digests.keys()):
            candidates = vanished.get(run.digests[path])
            if not candidates:
                continue
            source = inodes.get(run.listing.files[path][INODE])
            if source not in candidates:
                name = path.rpartition("/")[2]
                alike = [other for other in candidates if other.rpartition("/")[2] == name]
                # All empty files are equal, so for them a digest proves nothing.
                sure = path not in old and (
                    alike or (len(candidates) == 1 and run.listing.files[path][SIZE])
                )
                source = (alike or candidates)[0] if sure else None
            if source:
                candidates.remove(source)
                row = gone.pop(source)
                theirs = values_beyond(row, _blank(run, self._layout, source))
                own = values_beyond(old.get(path, {}), _blank(run, self._layout, path))
                old[path] = {
                    **theirs,
                    **own,
                    **{key: row[key] for key in row.keys() & {"sha", "previous_sha"}},
                }
                self._changes["re-indexed"].append(path)

    def _present(self, path: str, old: Row | None) -> Row:
        """Return the row for a file that exists and has a digest."""
        run = self._run
        layout = self._layout
        blank = _blank(run, layout, path)
        sha = blank["sha"] = run.digests[path]
        if layout.rows_have_size:
            blank["size"] = run.listing.files[path][SIZE]
        if old is None:
            self._changes["indexed"].append(path)
        if old is None or old == blank:
            return blank
        self._check_agents_values(path, old, blank)
        if not self._finished and not values_beyond(old, blank):
            old = {**old, **layout.default_row(run.relative, path)}
        row = {**blank, **old, "path": path, "sha": sha, "size": run.listing.files[path][SIZE]}
        if old.get("sha") != sha:
            self._changes["re-indexed"].append(path)
            row.pop("original", None)
            if self._sealed and isinstance(old.get("sha"), str) and self._is_tampering(path, sha):
                row.setdefault("previous_sha", old["sha"])
        self.irreplaceable |= "original" in row
        if not layout.rows_have_size and "original" not in row:
            del row["size"]
        if "previous_sha" in row:
            self._judge_change(path, row)
        return row

    def _check_agents_values(self, path: str, row: Row, blank: Row) -> None:
        """Report a row in which an agent's values break the layout's schema."""
        theirs = values_beyond(row, blank)
        if theirs:
            self.irreplaceable = True
            document = {"schema_version": 1, "slug": "", "artifacts": [{**blank, **theirs}]}
            violation = first_violation(self._layout.row_schema, document)
            if violation:
                field = violation[0].removeprefix("artifacts.0").lstrip(".")
                message = f"the row for {path}: {f'field {field}: ' if field else ''}{violation[1]}"
                self._report(
                    "bad-row",
                    self._run.manifest_name,
                    message,
                    "Correct the row; runclerk keeps it as it is.",
                )

    def _is_tampering(self, path: str, sha: str) -> bool:
        """Return whether a file's change came after the finish, and not from runclerk or git."""
        run = self._run
        metadata = self._run.open_folder.metadata
        version = metadata.get("written", {}).get(path, {})
        own = (
            not version.get("foreign") and version.get("sha"),
            path == run.narrative_name and metadata.get("merged_sha"),
        )
        # A change from before the finish may be seen only now, if the tool moved the run while
        # nobody watched.
        after_finish = run.listing.files[path][CTIME_NS] / 1e9 >= (run.state.declared_at or 0)
        # A failed write may have left the narrative half rewritten.
        half_rewritten = path == run.narrative_name and run.open_folder.sequences(
            rewrite_in_place.KIND
        )
        is_exempt = sha in own or half_rewritten or self._layout.is_state(path)
        return after_finish and not is_exempt and not self._is_checked_out

    @cached_property
    def _is_checked_out(self) -> bool:
        """Return whether git has just written the run.

        Another commit's version of the run is not tampering.
        """
        operations.require_idle(self._run, self._run.manifest_name)
        return bool(authorship.run_written_by_git(self._run))

    def _judge_change(self, path: str, row: Row) -> None:
        """Accept or report a change to a file of a finished run."""
        run = self._run
        if run.mode.fix or run.state.life == "active" or row["previous_sha"] == row["sha"]:
            del row["previous_sha"]
            self._changes["re-indexed"].append(path)
        else:
            self.irreplaceable = True
            fix = "Put it back, reopen the run, or accept the change with `runclerk doctor --fix`."
            self._report("changed-after-finish", path, "it changed after its run had finished", fix)

    def _unseen(self, path: str) -> bool:
        return any(path.startswith(prefix) for prefix in self._run.listing.unseen)

    def _taken_by_git(self, gone: dict[str, Row]) -> set[str]:
        """Return the paths in `gone` whose files git removed.

        A checkout that only deletes files leaves no newer file for `_is_checked_out` to go by.
        """
        run = self._run
        repository = repositories.repository_of(run.folder.path)
        manifest = run.listing.files.get(run.manifest_name)
        if not (repository and repository.index_stamp and manifest):
            return set()
        operations.require_idle(run, run.manifest_name)
        paths = {run.folder.path_of(path): path for path in gone}
        return {
            paths[path]
            for path in reflog.taken_away(repository, list(paths), manifest[MTIME_NS] / 1e9)
        }

    def _absent(self, path: str, old: Row, *, by_git: bool) -> Row | None:
        """Return the row for a path that is not a listed file, or None to drop it."""
        run = self._run
        layout = self._layout
        if self._unseen(path):
            return old
        blank = _blank(run, layout, path)
        appeared = isinstance(old.get("sha"), str) and ("size" in old or not layout.rows_have_size)
        # What exists unlisted is the manifest itself, an ignored file, a link or a folder.
        exists = run.folder.stat(path) is not None
        exists = exists or is_secret(path, run.settings.ignore)
        is_plain = appeared and not values_beyond(old, blank) and path != run.manifest_name
        if is_plain and (exists or not self._finished or by_git or self._is_checked_out):
            return None
        self.irreplaceable = True
        self._check_agents_values(path, old, blank)
        row = {**blank, **old, "path": path}
        if exists or not appeared:
            row["sha"] = None
            row.pop("previous_sha", None)
            row.pop("size", None)
            if layout.rows_have_size:
                row["size"] = None
        if exists or path == run.manifest_name:
            return row
        if run.mode.fix:
            return None
        message = (
            "it is in the manifest, but has gone"
            if appeared
            else "it is in the manifest, but has never appeared"
        )
        self._report(
            "missing",
            path,
            message,
            "Bring the file back, or drop its row with `runclerk doctor --fix`.",
        )
        return row

    def describe(self) -> str:
        """Return a short summary of the changes, for the log."""
        parts = []
        for verb, paths in self._changes.items():
            if paths:
                count = len(set(paths))
                what = paths[0] if count == 1 else counted(count, "file")
                parts.append(f"{verb} {what}")
        return ", ".join(parts) or "merged an agent's rows"
