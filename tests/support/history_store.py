"""A history store, and ways to fill and read it."""

import hashlib
import os
import random
from contextlib import closing
from pathlib import Path

import pytest

from runclerk.history.store import database as databases
from runclerk.history.store import texts, trimming, versions
from runclerk.history.store.database import Database
from runclerk.history.store.versions import NewVersion, StoredRun, StoredWorkspace, Update, Version
from runclerk.storage.state.app_paths import AppPaths


def digest(data):
    return hashlib.sha256(data).digest()


def noise(seed, size=60_000):
    return random.Random(seed).randbytes(size)


@pytest.fixture
def store(monkeypatch):
    monkeypatch.setattr(databases, "_SETUP", databases._SETUP.replace("NORMAL", "OFF"))
    with closing(Database(AppPaths.find())) as opened:
        with opened.writing() as database:
            for address, keep in (("/w", 100), ("/v", 1000)):
                versions.save_workspace(
                    database, StoredWorkspace(address, address, "/", "plain", keep, "token")
                )
        yield opened


def run_at(relative, address="/w"):
    return StoredRun(
        None,
        address,
        relative,
        os.path.basename(relative),
        f"{address}{relative}",
        "running",
        "\ud800",
    )


def keep(store, data, now=0, *, run="one", address="/w", file="plan.md"):
    """As a pass does. Returns the run's id."""
    with store.writing() as database:
        kept = next(
            iter(versions.runs_like(database, run_at(run, address), [])), run_at(run, address)
        )
        last = versions.last_versions(database, kept.id).get(file)
        version = Version(
            file, last.number + 1 if last else 1, now, len(data), digest(data), 0o644, "stamp"
        )
        versions.save(
            database, [Update(kept, [NewVersion(version, data, last and last._replace(ended=now))])]
        )
        return versions.runs_like(database, kept, [])[0].id


def held(store, run):
    with store.reading() as database:
        return [
            texts.read(database, version.sha) for version in versions.all_versions(database, run)
        ]


def on_disk(store):
    return b"".join(path.read_bytes() for path in Path(store.folder).iterdir())


def trim(store, now, limit=None, address=None, spared=()):
    """Trim to the end, and return how many steps that took."""
    limits = {} if limit is None else {address: limit}
    return len(list(trimming.trim(store, now, limits, spared)))
