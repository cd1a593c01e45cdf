"""Stops `sync` at each of its steps in turn, and checks that the next one ends as if nothing had
happened.
"""

import json
import multiprocessing
import random
import re
import shutil
import signal
from functools import partial

from support import Clerk, files_in, leftovers, manifest_matches, snapshot

from torture import launcher

_OWN_FILES = ("index.json", "index.md", "events.log", "events.jsonl")
_MOMENT = re.compile(r"(?<=- )\S+(?= resume moved)|[\d-]{10}(?= · resume)".encode())
"""When a task was resumed, which differs from trial to trial, as do the digests of the files that
say so.
"""
_DIGEST = re.compile(rb"[0-9a-f]{64}")
_EVERY_STEP = ""
# To a kill, a flush changes nothing, and half-made files and folders in .runclerk/ are all alike.
_DISTINCT_STEPS = (
    r"^(?!fsync |(mkdir|open|write|torn-write|fchmod|utime) .*\.runclerk|unlink .*/staging/\w+$)"
)
_QUICK_KILLS, _QUICK_ERRORS = 6, 1
_AT_ONCE = 4


class Trial:
    def __init__(self, folder, case, *, hasty=True):
        self.hasty = hasty
        self.folder, self.case, self.workspace = folder, case, folder / "runs"
        self.clerk = Clerk(folder / "home")
        self.clerk.configure(lease=case.lease, relocate=True, stale_after="off")
        case.build(self.workspace, self.sync)

    def work(self, **plan):
        return self.sync(self.case.command and self.case.command(self.workspace), **plan)

    def sync(self, arguments=None, **plan):
        arguments = arguments or (
            "sync",
            self.workspace,
            "--now",
            "--json",
            "--layout",
            self.case.layout,
        )
        (self.clerk.home / "output").unlink(missing_ok=True)
        plan = {
            "under": str(self.workspace),
            "flags": self.case.flags,
            "durable": False,
            "hasty": self.hasty,
            **plan,
        }
        return launcher.wait(launcher.fork(self.clerk, *arguments, disk=self.case.disk, **plan))

    def outcome(self):
        """Every file after one more `sync`, with its mode and, unless it is runclerk's own, its
        mtime.
        """
        assert self.sync() == 0, self.clerk.output()
        report = json.loads(self.clerk.output())
        assert not report["findings"] and not report["waiting"], (
            report["findings"],
            report["waiting"],
        )
        assert not leftovers(self.workspace), f"temp files are left: {leftovers(self.workspace)}"
        found = {
            str(path.relative_to(self.workspace)): path.is_symlink()
            for path in self.workspace.rglob("*")
        }
        found.update({name: _facts(path) for name, path in files_in(self.workspace).items()})
        if self.case.disk == "fat":  # There, a mode is the mount's and not the file's.
            found = {name: facts and {**facts, "mode": None} for name, facts in found.items()}
        if self.case.touches:
            found[self.case.touches]["mtime"] = found["index.md"]["content"] = (
                None  # The overview shows it.
            )
        if folder := self.case.keeps_mtime:
            found[folder] = {"mtime": (self.workspace / folder).stat().st_mtime_ns}
        return {name: facts for name, facts in found.items() if not name.startswith(".runclerk")}


def _facts(path):
    status, content = path.stat(), _MOMENT.sub(b"", path.read_bytes())
    if path.name == "index.json":
        assert manifest_matches(path.parent), "the manifest does not match"
        content = _DIGEST.sub(b"", content)
    mtime = None if path.name in _OWN_FILES else status.st_mtime_ns
    return {"content": content, "mode": status.st_mode, "links": status.st_nlink, "mtime": mtime}


def _differences(found, wanted):
    for name in sorted(found.keys() | wanted.keys()):
        ours, theirs = found.get(name), wanted.get(name)
        if isinstance(ours, dict) and isinstance(theirs, dict):
            yield from (f"the {key} of {name}" for key in ours if ours[key] != theirs[key])
        elif ours != theirs:
            yield f"whether {name} exists"


def _references(folder, case, match):
    """The steps, the undisturbed outcome, and the outcomes with the meddling before and after the
    work.
    """
    trial = Trial(folder / "plain", case, hasty=False)
    assert trial.work() == 0, trial.clerk.output()
    assert case.is_done(trial.workspace), "one undisturbed sync did not do the work"
    assert Trial(folder / "traced", case).work(match=match, trace=folder / "trace") == 0
    steps = [line.split(" ", 1)[1] for line in (folder / "trace").read_text().splitlines()]
    if case.command:
        trial.sync()
    before = snapshot(trial.workspace)
    outcomes = {False: [trial.outcome()]}
    assert snapshot(trial.workspace) == before, "a second sync wrote something"
    if case.meddle:
        early = Trial(folder / "early", case)
        case.meddle(early.workspace)
        case.meddle(trial.workspace)
        outcomes[True] = [early.outcome(), trial.outcome()]
    if case.command:
        outcomes[False].append(Trial(folder / "undone", case).outcome())
    return steps, outcomes


def _attempt(folder, case, match, outcomes, nth, step, meddled, error):
    name = f"{nth}-{error or 'kill'}{'-meddled' * meddled}"
    killed = False
    try:
        trial = Trial(folder / name, case)
        # Timing can save a pass, and with it the last few steps. Only kills that happened are
        # counted.
        killed = trial.work(match=match, nth=nth, error=error) == -signal.SIGKILL
        assert (
            "Traceback" not in trial.clerk.output() and "internal-error" not in trial.clerk.output()
        ), trial.clerk.output()[-600:]
        if meddled:
            case.meddle(trial.workspace)
        found = trial.outcome()
        if error and step == f"utime {case.keeps_mtime}":  # The disk itself refused to put it back.
            found[case.keeps_mtime] = outcomes[meddled][0][case.keeps_mtime]
        differences = min(
            (list(_differences(found, wanted)) for wanted in outcomes[meddled]), key=len
        )
        assert not differences, f"it differs in {', '.join(differences)}"
    except Exception as fault:
        return killed, f"{name}, at {step}: {fault}"
    shutil.rmtree(trial.folder)
    return killed, None


def _work(attempt, trials, results):
    for trial in trials:
        results.put(attempt(*trial))


def every_step(folder, options, *, case):
    match = _DISTINCT_STEPS if options.quick else _EVERY_STEP
    steps, outcomes = _references(folder, case, match)
    numbered, chance = list(enumerate(steps, 1)), random.Random(options.seed)
    if options.quick:
        drawn = chance.sample(numbered, min(len(numbered), _QUICK_KILLS))
        chosen = [
            (nth, step) for nth, step in numbered if (nth, step) in drawn or step.startswith("torn")
        ]
        trials = [(nth, step, chance.choice(list(outcomes)), None) for nth, step in chosen]
        failing = chance.sample(numbered, min(len(numbered), _QUICK_ERRORS))
    else:
        trials = [
            (nth, step, meddled, None)
            for nth, step in numbered
            for meddled in (
                outcomes if re.search(_DISTINCT_STEPS, step) else [chance.choice(list(outcomes))]
            )
        ]
        failing = numbered
    trials += [(nth, step, chance.choice(list(outcomes)), "EIO") for nth, step in failing]
    context, attempt = (
        multiprocessing.get_context("fork"),
        partial(_attempt, folder, case, match, outcomes),
    )
    results = context.SimpleQueue()
    shares = [trials[index::_AT_ONCE] for index in range(_AT_ONCE)]
    workers = [context.Process(target=_work, args=(attempt, share, results)) for share in shares]
    for worker in workers:
        worker.start()
    endings = [results.get() for _ in trials]
    kills, faults = sum(killed for killed, _ in endings), [fault for _, fault in endings if fault]
    faults += [] if kills * 2 > len(trials) - len(failing) else ["most kills never happened"]
    for worker in workers:
        worker.join()
    torn = sum(step.startswith("torn") for step in steps)
    counts = f"{len(steps)} steps ({torn} torn writes), {kills} kills, {len(failing)} I/O errors"
    return f"{counts}, {len(faults)} wrong", faults
