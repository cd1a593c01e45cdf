"""A daemon at rest keeps no more memory than it needs."""

import gc
import os

from support import write

from runclerk.daemon import memory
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
