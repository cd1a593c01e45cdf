"""Holds the history against what it had on the disk before the last power cut."""

import json
import os
from contextlib import closing

import host

from runclerk.history.store import texts, versions
from runclerk.history.store.database import Database
from runclerk.storage.state.app_paths import AppPaths

_RECEIPT = "history versions all"


def check(receipts):
    """Every version has to read back, and only those since the last check may have gone.

    Returns how many versions and bulk files there are.
    """
    with closing(Database(AppPaths.find())) as store:
        assert not store.damage_finding(), "the history was set aside as damaged"
        store.check(renew=False)
        with store.reading() as database:
            runs = versions.all_runs(database)
            kept = [
                (run, version)
                for run in runs
                for version in versions.all_versions(database, run.id)
            ]
            damaged = [
                (run.name, each.file)
                for run, each in kept
                if texts.read(database, each.sha) is None
            ]
    assert not damaged, f"these versions do not read back: {damaged}"
    assert len(kept) >= receipts.get(_RECEIPT, 0), (
        f"{len(kept)} of {receipts[_RECEIPT]} synced versions are left"
    )
    os.sync()
    host.say(f"SYNCED {json.dumps({_RECEIPT: len(kept)})}")
    return len(kept), sum(name.endswith(".bulk") for name in os.listdir(store.folder))
