"""A daemon at rest keeps no more memory than it needs."""

import gc
import os
import shutil
from contextlib import closing

from support import QUICK, make_run, wait_for, write

from runclerk.daemon import memory
from runclerk.daemon.queue import Lane
from runclerk.daemon.service import Daemon
from runclerk.engine.config.config_file import Root
from runclerk.engine.discovery.inspection import Inspection
from runclerk.engine.discovery.search import RootSearch
from runclerk.layouts import registry


def test_memory_is_given_back_once_after_each_spell_of_work(monkeypatch):
    trimmer, trimmed_at = memory.MemoryTrimmer(), []
    for tick, tasks_done in enumerate([0, 0, 5, 9, 9, 9, 10, 10, 10]):
        monkeypatch.setattr(memory, "_malloc_trim", lambda _, tick=tick: trimmed_at.append(tick))
        trimmer.tick(tasks_done)
    assert trimmed_at == [4, 7]


def test_the_search_keeps_nothing_for_each_run_of_a_root_that_is_a_workspace(tmp_path):
    path = os.path.realpath(tmp_path / "work")
    for number in range(5):
        write(tmp_path / f"work/run-{number}/run.json", "{}")
    search = RootSearch(Root(path, "auto", {}), path, registry.recogniser("auto", ()), tracks=True)
    assert search.run().is_closed
    gc.collect()
    kept = (each for each in gc.get_objects() if isinstance(each, Inspection))
    assert not [each for each in kept if f"{path}/run-0" in each.stamps]


def test_a_run_that_has_gone_leaves_no_timer_and_no_state_in_memory(clerk, workspace):
    for name in ("stays", "goes"):
        make_run(workspace / name)
    clerk.configure([workspace], **QUICK)
    with closing(Daemon(clerk.places)) as daemon:
        daemon.prepare()
        daemon.start()
        (live,) = daemon.workspaces.live.values()
        known = live.workspace.table._tracker

        def remembered():
            timers = [task.name for task in list(daemon.queue._due[Lane.TIMER])]
            return [*timers, *known._known].count("goes")

        wait_for(lambda: not live.scanning and remembered() == 2)
        shutil.rmtree(workspace / "goes")
        wait_for(lambda: remembered() == 0)
