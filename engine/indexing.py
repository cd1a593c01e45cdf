"""The first job of a pass: hashes the files whose stamps are new, and updates the manifest."""

import marshal
from collections.abc import Iterable

from runclerk.engine.outcomes import cached_digests
from runclerk.engine.run_index import RunIndex, is_worth_indexing
from runclerk.engine.workspace import Workspace
from runclerk.handlers.manifest import job as manifest
from runclerk.model import waits
from runclerk.model.context import RunContext
from runclerk.storage.digests import trusted_at
from runclerk.storage.folder import CTIME_NS, SIZE, Stamp
from runclerk.storage.system.identity import born_at

_GROWING_RETRY = 0.5
_CHANGED_RETRY = 0.05
_WITHOUT_REFERENCES = 2
"""The last marshal version that does not look for shared objects, which takes half its time."""


class Indexer:
    """Keeps a run's digests and manifest current during one pass."""

    def __init__(
        self,
        workspace: Workspace,
        run: RunContext,
        index: RunIndex | None,
        scanned_at: float,
        *,
        after_failure: bool,
    ) -> None:
        self._workspace = workspace
        self._run = run
        self._after_failure = after_failure
        self.index = index
        """While there is one, only its pending files are looked at."""
        self.scanned_at = scanned_at
        """A time from before the listing was made."""
        self.incomplete = False
        """Whether a file lacks a digest, so that the signature does not vouch for the manifest."""
        self._cached: dict[str, tuple[Stamp, str]] | None = None
        self._known = index.digests if index else {}

    def update(self, *, may_create: bool) -> None:
        """Hash what changed and update the manifest.

        This is called again after each job that wrote.
        """
        run = self._run
        layout = self._workspace.layout
        index = self.index
        self.index = None
        run.manifest = None
        run.findings += run.listing.unseen.values()
        if any(finding.code != "too-deep" for finding in run.listing.unseen.values()):
            run.trouble = "error"
        # A strict manifest is the owning tool's file, and is left alone while that tool's state is
        # faulty.
        is_theirs = run.state.life == "broken" and not layout.rows_have_size
        if run.mode.skip_hashing or not run.settings.manifest or is_theirs:
            return
        if not may_create and run.manifest_name not in run.listing.files:
            self.incomplete = True
            return
        with run.guard("update it", run.manifest_name):
            self.index = self._update_pending(index) if index else self._update_all()

    def _update_all(self) -> RunIndex | None:
        run = self._run
        workspace = self._workspace
        loaded = manifest.load(run)
        if self._cached is None:
            self._cached = cached_digests(workspace, workspace.layout.key(run.relative))
            self._known = self._known or self._cached
        earlier = self._known
        self._known = self._hash(run.listing.files)
        updated = manifest.update_manifest(
            run, workspace.layout, loaded, workspace.displaced, earlier
        )
        run.manifest = updated.document if updated.complete else None
        stamp = run.listing.files.get(run.manifest_name)
        is_large = run.mode.live and is_worth_indexing(len(run.listing.files), run.state.life)
        is_simple = updated.without_findings and not (run.duplicates or run.listing.unseen)
        if not (stamp and is_large and is_simple and workspace.can_index(run.relative)):
            return None
        if stamp != run.own_manifest and self._is_recent(stamp):
            return None
        rendered = manifest.RenderedManifest(
            run.manifest_name, updated.document, updated.irreplaceable, run.manifest_is_generated
        )
        pending = self._without_digest(run.listing.files)
        return RunIndex(
            run.listing,
            self._known,
            rendered,
            run.state.life,
            workspace.index_tag(run.open_folder),
            pending,
        )

    def _update_pending(self, index: RunIndex) -> RunIndex | None:
        run = self._run
        workspace = self._workspace
        paths = index.pending
        files = {path: run.listing.files[path] for path in paths if path in run.listing.files}
        hashed = self._hash(files)
        sound = manifest.update_rows(
            run, workspace.layout, index.manifest, paths, workspace.displaced, self._known
        )
        for path in paths:
            self._known.pop(path, None)
        self._known.update(hashed)
        index.pending = self._without_digest(files)
        return index if sound else None

    def _without_digest(self, paths: Iterable[str]) -> set[str]:
        missing = {path for path in paths if not self._known.get(path, ((), ""))[1]}
        return missing - {self._run.manifest_name}

    def digests_to_cache(self) -> bytes | None:
        """Return the marshalled digests if a whole scan changed them, or else None.

        Only a whole scan saves them, since the cost of that grows with the run.
        """
        is_new = self._cached is not None and self._known and self._known != self._cached
        return marshal.dumps(self._known, _WITHOUT_REFERENCES) if is_new else None

    def _hash(self, files: dict[str, Stamp]) -> dict[str, tuple[Stamp, str]]:
        """Fill `run.digests`, and return the stamps and digests that may be cached.

        An empty digest in the result is one that must not be trusted.
        """
        run = self._run
        hasher = self._workspace.hasher
        known = {}
        wanted = {}
        run.digests = {}
        for path, stamp in files.items():
            entry = self._known.get(path)
            if entry and entry[0] == stamp and entry[1]:
                known[path] = entry
                run.digests[path] = entry[1]
            elif path == run.manifest_name:
                continue
            elif path in run.made:
                run.digests[path] = run.made.pop(path)
                known[path] = stamp, ""
            elif left := self._too_young(path, stamp, is_new=entry is None):
                self.put_off(left)
            elif (hashed := run.hashed.get(path)) and hashed[0] == stamp:
                known[path] = (stamp, "" if self._is_recent(stamp) else hashed[1])
                run.digests[path] = hashed[1]
            else:
                wanted[path] = stamp
        if not wanted:
            return known
        for path, digest in hasher.hash_files(run.folder, wanted, run.checkpoint).items():
            if isinstance(digest, str):
                run.digests[path] = digest
                known[path] = wanted[path], "" if self._is_recent(wanted[path]) else digest
            elif digest is not None:
                run.fail(digest, "read it", path, reading=True)
            elif hasher.is_hashing(run.folder, path):
                self.incomplete = True
            else:
                self.put_off(
                    _GROWING_RETRY if hasher.is_growing(run.folder, path) else _CHANGED_RETRY
                )
        return known

    def _too_young(self, path: str, stamp: Stamp, *, is_new: bool) -> float:
        """Return the seconds until a file has lived long enough to get a row. A lock never does.

        Only the daemon waits, and not after a failed write. That leaves a new, empty log, and
        coming back for it would undo the back-off.
        """
        run = self._run
        if not run.mode.live:
            return 0
        age = abs(self.scanned_at - stamp[CTIME_NS] / 1e9)
        if run.trouble or self._after_failure:
            return 0
        if is_new and age < run.settings.manifest_quiet:
            lived = self.scanned_at - born_at(run.folder, path)
            if -1 < lived < run.settings.manifest_quiet:
                return run.settings.manifest_quiet - lived
        return waits.EMPTY_FILE if stamp[SIZE] == 0 and age < waits.EMPTY_FILE else 0

    def put_off(self, seconds: float) -> None:
        """Mark the digests as incomplete, and ask for another pass in `seconds`."""
        self.incomplete = True
        self._run.soon(self._run.now + seconds)

    def _is_recent(self, stamp: Stamp) -> bool:
        # A ctime far ahead is another machine's clock, and waiting for it would never end.
        return self.scanned_at < trusted_at(stamp) < self.scanned_at + 5

    def recheck_recent(self) -> None:
        """Ask for another pass if a file changed very recently.

        A second write so soon could leave it with the same stamp.
        """
        run = self._run
        long_ago = (self.scanned_at - 5) * 1e9
        times = [
            trusted_at(stamp)
            for path, stamp in run.listing.files.items()
            if stamp[CTIME_NS] > long_ago
            and self._is_recent(stamp)
            and stamp != run.own_manifest
            and not self._workspace.hasher.is_growing(run.folder, path)
        ]
        if times:
            run.soon(run.now + max(times) - self.scanned_at)
