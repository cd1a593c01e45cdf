"""The one pass that brings a run up to date. Events, start-up, rescans, `sync` and dry runs all use it."""

import marshal
import time
from collections.abc import Iterator
from contextlib import contextmanager

from runclerk.engine.record import Outcome, Record
from runclerk.engine.retry import backoff, schedule_retry
from runclerk.engine.workspace import Workspace
from runclerk.handlers import compression, events, manifest, relocation
from runclerk.model import markdown
from runclerk.model.context import RunContext
from runclerk.model.mode import Mode
from runclerk.model.run import NARRATIVE, measure_quiet
from runclerk.model.state import Summary, words
from runclerk.schemas import text
from runclerk.schemas.errors import Cancelled, Finding, finding_for
from runclerk.storage import compressed, moves, recovery
from runclerk.storage.digests import Checkpoint, settles_at
from runclerk.storage.folder import ABSENT, Stamp, wrong_kind
from runclerk.storage.listing import Watch, scan

_EMPTY_FILE_GRACE = 0.02
_GROWING_RETRY = 0.5


def reconcile(
    workspace: Workspace, relative: str, mode: Mode, checkpoint: Checkpoint, watch: Watch | None = None
) -> Outcome:
    previous, now, scanned_at = workspace.records.get(relative, Record()), workspace.clock(), time.time()
    try:
        with workspace.top.child(relative) as folder:
            listing, twins = scan(folder, workspace.ignore, watch), workspace.twins(relative)
            site = workspace.site(folder, relative)
            journalled = bool(site.sequences())
            if (
                listing.signature((workspace.settings_digest, twins)) == previous.signature
                and not (journalled and not (mode.live and previous.wake))
                and _still_holds(previous, mode, now)
            ):
                return Outcome(relative, previous, unchanged=True)
            run = workspace.run_context(site, listing, twins, mode, checkpoint)
            run.journalled = journalled
            return _Pass(workspace, run, previous, scanned_at, watch).run()
    except OSError as error:
        if error.errno in ABSENT:
            return Outcome(relative, None)
        finding = finding_for(error, workspace.top.path_of(relative), "read this run")
    except Exception as error:
        import logging

        logging.getLogger("runclerk").exception("fault in %s", text.printable(workspace.top.path_of(relative)))
        message = f"runclerk failed on this run: {type(error).__name__}: {error}"
        finding = Finding("internal-error", workspace.top.path_of(relative), message, "Please report this.")
    failures = previous.failures + 1
    waiting, wake = (finding.message, None), now + backoff("error", failures)
    return Outcome(relative, Record(previous.summary, (finding,), waiting, wake=wake, failures=failures))


def _still_holds(record: Record, mode: Mode, now: float) -> bool:
    """Whether an unchanged run has nothing due."""
    times = [record.expires, record.compress_at if mode.compress else None, record.wake]
    if mode.fix or mode.force_move or (record.wake is not None and not mode.live):
        return False
    return all(when is None or now < when for when in times)


class _Pass:
    def __init__(
        self, workspace: Workspace, run: RunContext, previous: Record, scanned_at: float, watch: Watch | None
    ) -> None:
        self._workspace, self._layout, self._run, self._previous = workspace, workspace.layout, run, previous
        self._scanned_at, self._watch = scanned_at, watch
        self._long_ago = int((scanned_at - 5) * 1e9)
        self._cached: dict[str, tuple[Stamp, str]] | None = None
        self._known: dict[str, tuple[Stamp, str]] = {}
        self._incomplete = self._rescanned = False
        self._is_run = True
        self._follow: str | None = None
        run.dirty_since, run.had_manifest = previous.dirty_since, previous.had_manifest
        run.own_manifest = previous.own_manifest

    def run(self) -> Outcome:
        run = self._run
        try:
            self._jobs()
        except Cancelled:
            self._incomplete = True
            run.soon(run.now)
        if run.actions and not run.mode.dry_run:
            with run.guard("note what was done"):
                self._layout.note_actions(run)
        moved = self._follow is not None and run.top.stat(run.relative) is None
        digests = marshal.dumps(self._known) if self._known and self._known != self._cached else None
        return Outcome(
            run.relative, None if moved else self._record(), False, digests, tuple(run.actions), self._follow
        )

    def _jobs(self) -> None:
        run, layout = self._run, self._layout
        if run.journalled and not run.mode.dry_run:
            self._recover()
        self._read_state()
        if self._settle_twins() or not self._is_run or run.state.untouched:
            return
        self._index()
        with self._job("finish its move"):
            relocation.follow_up(run, layout)
        with self._job("move machine lines", NARRATIVE):
            # Reading a narrative that grows all the time is put off until it would be cleaned.
            if not self._workspace.hasher.is_growing(run.folder, NARRATIVE) or events.is_due(run, ""):
                events.clean(run, layout)
        if (run.journalled or any(action.job != "manifest" for action in run.actions)) and not run.mode.dry_run:
            with self._job("carry over late lines", NARRATIVE):
                events.carry_over(run)
        if run.state.life != "broken":
            with self._job("check it"):
                layout.run_chores(run)
        with self._job("move it"):
            self._follow = relocation.relocate(run, layout)
            run.wrote = False
        if self._follow is None:
            with self._job("unpack its output"):
                compression.restore(run, layout)
            with self._job("compress its output"):
                compression.compress(run, layout)

    @contextmanager
    def _job(self, doing: str, path: str = ".") -> Iterator[None]:
        """Run one job. If it wrote, even in part, the jobs after it see the run afresh."""
        run = self._run
        run.wrote = False
        with run.guard(doing, path):
            yield
        if run.wrote:
            self._rescan()
            self._index()

    def _rescan(self) -> None:
        run = self._run
        state_before = {path: stamp for path, stamp in run.listing.files.items() if self._layout.is_state(path)}
        self._scanned_at = time.time()
        run.listing = scan(run.folder, self._workspace.ignore, self._watch)
        measure_quiet(run, self._layout.is_event_log)
        self._rescanned = True
        if any(run.listing.files.get(path) != stamp for path, stamp in state_before.items()):
            self._read_state()

    def _recover(self) -> None:
        run, changed = self._run, False
        for step in (recovery.recover, compressed.settle, lambda site: moves.append_strays(site, NARRATIVE)):
            with run.guard("finish an interrupted write"):
                changed |= step(run.site)
        if changed or run.trouble == "error":
            self._rescan()

    def _read_state(self) -> None:
        run = self._run
        for path in run.listing.others:
            if path in (NARRATIVE, ".state") or self._layout.is_state(path):
                run.findings.append(
                    wrong_kind(run.folder.path_of(path), "folder" if path == ".state" else "file").finding
                )
        with run.guard("read its state"):
            state = self._layout.read(run)
            run.state, self._is_run = state or run.state, state is not None

    def _settle_twins(self) -> bool:
        """Report a collision, or merge a late writer's strays. True if this folder is only strays."""
        run, layout = self._run, self._layout
        if not run.twins:
            return False
        if layout.in_completed(run.relative):
            run.hold(f"{run.twins[0]} has the same id")
            return False
        home = next((twin for twin in run.twins if layout.in_completed(twin)), None)
        if home and (not self._is_run or (run.state.declared_at is None and run.state.life != "broken")):
            strays = True
            with run.guard("merge it into its run"):
                with self._workspace.open_run(home, Mode(dry_run=True)) as other:
                    finished_at = other.state.declared_at
                strays = relocation.merge_strays(run, layout, home, finished_at)
            if strays:
                self._is_run, self._follow = False, home if run.wrote else None
                return True
        relocation.report_collision(run, run.twins[0])
        return False

    def _index(self) -> None:
        run = self._run
        run.manifest = None
        run.findings += run.listing.unseen.values()
        if any(finding.code != "too-deep" for finding in run.listing.unseen.values()):
            run.trouble = "error"
        # A strict manifest is the owning tool's file, and is left alone while that tool's state is faulty.
        if (
            run.mode.skip_hashing
            or not run.policy.manifest
            or (run.state.life == "broken" and not self._layout.rows_have_size)
        ):
            return
        with run.guard("update it", run.manifest_name):
            loaded = manifest.load(run)
            if self._cached is None:
                self._known = self._cached = self._workspace.cached_digests(run.site.key)
            earlier = self._known
            self._hash()
            manifest.update(run, self._layout, loaded, self._workspace.displaced, earlier)

    def _hash(self) -> None:
        """Fill `run.digests`, reading only the files whose stamps are new."""
        run, hasher, known, wanted = self._run, self._workspace.hasher, {}, {}
        run.digests = {}
        for path, stamp in run.listing.files.items():
            entry = self._known.get(path)
            if entry and entry[0] == stamp and entry[1]:
                known[path], run.digests[path] = entry, entry[1]
            elif path == run.manifest_name:
                continue
            elif stamp[0] == 0 and self._awaits_first_write(stamp):
                self._put_off(_EMPTY_FILE_GRACE)
            elif path in run.made:
                known[path], run.digests[path] = (stamp, ""), run.made.pop(path)
            else:
                wanted[path] = stamp
        for path, digest in hasher.hash_files(run.folder, wanted, run.checkpoint).items() if wanted else ():
            if isinstance(digest, str):
                run.digests[path] = digest
                known[path] = wanted[path], "" if self._is_unsettled(wanted[path]) else digest
            elif digest is not None:
                run.fail(digest, "read it", path)
            elif hasher.is_hashing(run.folder, path):
                self._incomplete = True
            else:
                self._put_off(_GROWING_RETRY if hasher.is_growing(run.folder, path) else 0.05)
        self._known = known

    def _awaits_first_write(self, stamp: Stamp) -> bool:
        """Not after a failed write, which leaves a new log empty: coming back for that would undo the back-off."""
        is_new = abs(self._scanned_at - stamp[2] / 1e9) < _EMPTY_FILE_GRACE
        return is_new and self._run.mode.live and not (self._run.trouble or self._previous.failures)

    def _put_off(self, seconds: float) -> None:
        self._incomplete = True
        self._run.soon(self._run.now + seconds)

    def _is_unsettled(self, stamp: Stamp) -> bool:
        # A ctime far ahead is another machine's clock, and waiting for it would never end.
        return stamp[2] > self._long_ago and self._scanned_at < settles_at(stamp) < self._scanned_at + 5

    def _summary(self) -> Summary:
        run, state, before = self._run, self._run.state, self._previous.summary
        title, heading = (before.title, before.heading) if before else ("", "")
        extra = dict(state.extra)
        if run.narrative is not None or state.untouched:
            found = markdown.headings(run.narrative or b"")
            title = found[0].text if found else ""
            sections = [item for item in found if item.level == 2] or found[1:]
            heading = sections[-1].text if sections else ""
        elif before:
            extra = {**before.extra, **extra}
        files = run.listing.files
        packed = compression.originals(run) if any(path.endswith(".gz") for path in files) else {}
        return Summary(
            relative=run.relative,
            status=state.status,
            life=state.life,
            title=state.title or words(title),
            phase=state.phase,
            heading=words(heading),
            has_narrative=NARRATIVE in files,
            artifacts=len(files) - (run.manifest_name in files),
            last_change=run.last_change,
            saved=sum(size - files[f"{path}.gz"][0] for path, (_, size) in packed.items()),
            extra=extra,
        )

    def _record(self) -> Record:
        run, expires = self._run, None
        is_live = self._is_run and run.state.life in ("active", "unknown") and not run.state.untouched
        if is_live and run.policy.stale_after and not self._layout.in_completed(run.relative):
            expires = run.last_change + run.policy.stale_after
            if run.now >= expires:
                limit = text.duration(run.policy.stale_after)
                message = f"it is still {run.state.status}, but has been quiet for over {limit}"
                run.report("stale", ".", message, "Resume it, or finish it if it was killed or abandoned.")
                expires = None
        if run.state.life == "broken" and self._is_run:
            run.hold("its state file is faulty")
        hasher = self._workspace.hasher
        recent = [
            settles_at(stamp)
            for path, stamp in run.listing.files.items()
            if self._is_unsettled(stamp) and stamp != run.own_manifest and not hasher.is_growing(run.folder, path)
        ]
        # A failed attempt stirs the run too. Passes on that account would retry it with no back-off.
        stuck = run.trouble is not None and not run.actions
        if self._rescanned and not stuck:  # The earlier jobs did not see this listing, so another pass vouches for it.
            self._put_off(0.025)
        if recent and not stuck:  # A write in the same tick of the kernel's clock would not show in the signature.
            run.soon(run.now + max(recent) - self._scanned_at)
        failures = schedule_retry(run, self._previous.failures)
        return Record(
            summary=self._summary() if self._is_run else None,
            findings=tuple(dict.fromkeys(run.findings)),
            waiting=run.waiting,
            signature=b"" if self._incomplete else run.listing.signature((self._workspace.settings_digest, run.twins)),
            wake=run.wake,
            again=run.again,
            expires=expires,
            compress_at=run.compress_at,
            failures=failures,
            dirty_since=run.dirty_since,
            had_manifest=run.had_manifest or run.manifest_name in run.listing.files,
            own_manifest=run.own_manifest,
        )
