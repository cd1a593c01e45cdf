"""Agents that sync what they write, and then give the host a receipt for it.

A receipt maps "WORKSPACE KIND WRITER" to a count of lines or runs. Their content follows from that.
"""

import itertools
import json
import os
import threading
import time
import traceback
from contextlib import contextmanager

import host

LIVE = "live"
_PAIRS_AT_ONCE = 40  # More than a page, so that a rewrite can be torn.


def note(writer, number):
    return f"Note {number} of {writer}, in words that have to stay where they are.\n"


def event(writer, number):
    return f"- 2026-01-01T00:00:00Z step writer={writer} number={number}\n"


def output(name):
    return "".join(f"{name} {number * 2654435761 % 2**32:x}\n" for number in range(600))


def _sync(path):
    descriptor = os.open(path, os.O_RDONLY)
    os.fsync(descriptor)
    os.close(descriptor)


def _deliver(run, files, drafts=None):
    """A run arrives whole, so that whatever is wrong with it after a cut is not its
    writer's fault.
    """
    draft = (drafts or run.parent.parent) / f"draft-{run.parent.name}-{run.name}"
    draft.mkdir()
    for name, text in files.items():
        (draft / name).write_text(text)
        _sync(draft / name)
    _sync(draft)
    draft.rename(run)
    _sync(run.parent)


def make_workspace(workspace):
    workspace.mkdir()
    _deliver(workspace / LIVE, {"run.json": '{"status": "running"}', "progress.md": "# Live\n"})


def deliver_long_notes(workspace, tag):
    """Enough new Markdown for a bulk file in the history."""
    _deliver(
        workspace / LIVE / f"notes-{tag}",
        {"notes.md": f"The notes of boot {tag}.\n" * 30_000},
        workspace.parent,
    )


def _append(workspace, writer, held_for):
    for count in itertools.count(_PAIRS_AT_ONCE, _PAIRS_AT_ONCE):
        with open(workspace / LIVE / "progress.md", "ab", buffering=0) as file:
            time.sleep(held_for)
            numbers = range(count - _PAIRS_AT_ONCE, count)
            # The line end in front parts these lines from any that a cut left unfinished.
            file.write(
                (
                    "\n"
                    + "".join(note(writer, number) + event(writer, number) for number in numbers)
                ).encode()
            )
            os.fsync(file.fileno())
        yield count


def _finish_runs(workspace, writer):
    for number in itertools.count():
        name = f"{writer}-{number}"
        files = {
            "run.json": '{"status": "done"}',
            "progress.md": note(name, 0),
            "build.log": output(name),
        }
        _deliver(workspace / name, files)
        yield number + 1


@contextmanager
def working(workspaces, tag, receipts):
    """In each workspace, one writer appends, one holds the file open before it does, and one
    finishes runs.
    """
    stop, failures = threading.Event(), []

    def work(key, counts, pause):
        try:
            for receipts[key] in counts:
                host.say(f"SYNCED {json.dumps({key: receipts[key]})}")
                if stop.wait(pause):
                    return
        except Exception:
            failures.append(traceback.format_exc())

    crew = [
        threading.Thread(target=work, args=job, daemon=True)
        for place in workspaces
        for job in (
            (f"{place} lines quick{tag}", _append(place, f"quick{tag}", 0), 1.1),
            (f"{place} lines holder{tag}", _append(place, f"holder{tag}", 0.6), 3.1),
            (f"{place} runs run{tag}", _finish_runs(place, f"run{tag}"), 5),
        )
    ]
    for thread in crew:
        thread.start()
    yield
    stop.set()
    for thread in crew:
        thread.join()
    assert not failures, f"a writer failed: {failures[0]}"
