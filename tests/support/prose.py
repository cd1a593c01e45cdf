"""Texts that share few words, and a `sync` in the test's own process."""

import time
from random import Random

from runclerk.commands.session import Session
from runclerk.engine.batch import sweep
from runclerk.model.mode import Mode
from support import DAY


def prose(seed, lines=30):
    chance = Random(seed)
    words = (" ".join(f"w{chance.randrange(9999)}" for _ in range(12)) for _ in range(lines))
    return "# Plan\n" + "".join(f"- {line}\n" for line in words)


def sync(clerk, workspace, days_ahead=0):
    """Sync one workspace, with the clock moved on, and return its findings."""
    with Session(clerk.places) as session:
        session.environment.clock = lambda: time.time() + days_ahead * DAY
        (opened,) = session.workspaces([str(workspace)])
        with session.owning(opened):
            sweep(opened, Mode(skip_waits=True))
        return opened.findings()
