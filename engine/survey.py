"""Lists the folders of a workspace that may be runs, and drops the memos of runs that have long gone."""

import os
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from runclerk.engine.transitions import LONG_GONE
from runclerk.layouts.base import Layout
from runclerk.model.context import PassContext
from runclerk.storage.folder import ABSENT, joined
from runclerk.storage.listing import Watch


class Survey(NamedTuple):
    containers: frozenset[str]
    """The folders that hold runs."""
    structure: set[str]
    """Every folder that was looked into: a change in one of them may change which runs there are."""
    runs: dict[str, int]
    """Inodes by relative path."""


def list_runs(context: PassContext, layout: Layout, containers: Iterable[str], watch: Watch | None) -> Survey:
    """The given `containers` serve if the layout fails to name its own."""
    structure: set[str] = set()

    @cache
    def folders_in(relative: str) -> dict[str, int]:
        try:
            with context.top.child(relative) as folder:
                structure.add(relative)
                if watch:
                    watch(folder.descriptor, relative)
                with os.scandir(folder.descriptor) as entries:
                    return {entry.name: entry.inode() for entry in entries if entry.is_dir(follow_symlinks=False)}
        except OSError as error:
            if error.errno not in ABSENT:
                context.fail(error, "list it", relative)
            return {}

    folders_in(".")
    with context.guard("survey it"):
        containers = layout.survey(context, lambda relative: sorted(folders_in(relative)))
    runs = {
        joined(container, name): inode
        for container in containers
        for name, inode in folders_in(container).items()
        if layout.is_run_name(container, name)
    }
    if layout.is_single_run:
        runs["."] = context.site.inode
    return Survey(frozenset(containers), structure, runs)


def forget_gone_runs(context: PassContext, keys: Iterable[str]) -> None:
    """Remove each memo that has had no run for `LONG_GONE`; under `doctor --fix`, at once."""
    sidecar, noted = context.site.sidecar, context.site.memo.get("gone") or {}
    gone = {name: noted.get(name, context.now) for name in sidecar.memos_apart_from(keys)}
    for name, since in list(gone.items()):
        if context.mode.fix or context.now - since > LONG_GONE:
            sidecar.forget_named(name)
            del gone[name]
    context.remember(gone=gone or None)
