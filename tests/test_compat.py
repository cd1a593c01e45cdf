"""The Python names of the released commit keep working. tests/released/names.txt lists them."""

import dataclasses
import importlib
import subprocess
import sys
from unittest import mock

import pytest
from launchers import patched
from released import check_names
from support import DAY, QUICK, REPOSITORY, age, event, make_run, manifest_matches, rows, sha, wait_for, write

from runclerk.compat import table

HOW_TO_MEND = """
These names of the released commit no longer work. Add a row for each to compat/table.py:
    a module moved                      MODULES   "daemon.sweep": "engine.batch"
    a function, class or constant left  NAMES     "today's.module": {"old": "its.module:new"}
    a method, field or attribute left   MEMBERS   "today's.module:Class": {"old": "new"}, or {"old": "part.new"}
    a parameter was renamed             KEYWORDS  "today's.module:Class.method": {"old": "new"}
A new parameter or field goes last, with a default. If the old shape is gone, give the new code a new name, write the
old shape in compat/adapters.py, and point the row at "compat.adapters:name". Never edit names.txt.

"""


def test_each_released_name_is_there_and_takes_its_old_calls():
    if faults := check_names.faults():
        pytest.fail(HOW_TO_MEND + "\n".join(faults), pytrace=False)


def test_each_row_is_about_something_that_exists():
    targets = [target for row in table.NAMES.values() for target in row.values()]
    for name in (*table.MODULES.values(), *table.NAMES, *table.MEMBERS, *table.KEYWORDS, *targets):
        check_names.find(name)


def test_no_old_module_name_hides_a_real_module():
    paths = [REPOSITORY / old.replace(".", "/") for old in table.MODULES]
    assert [path for path in paths if path.with_suffix(".py").exists() or (path / "__init__.py").exists()] == []


@pytest.mark.parametrize(
    "before, after",
    [
        ("(a, b)", lambda b, a: 0),
        ("(a, b=)", lambda a, b: 0),
        ("(a)", lambda renamed: 0),
        ("(a, b=)", lambda a, new=0, b=0: 0),
        ("(a, *, b=)", lambda a: 0),
        ("(a, b)", lambda a, *, b: 0),
    ],
)
def test_the_check_refuses_a_changed_signature(before, after):
    with pytest.raises(TypeError):
        check_names.require_call_shapes(after, before)


def test_old_names_work_whichever_package_is_imported_first():
    packages = {name.partition(":")[0].partition(".")[0] for name in (*table.MODULES, *table.MODULES.values())}
    packages |= {name.partition(".")[0] for name in (*table.NAMES, *table.MEMBERS, *table.KEYWORDS)}
    code = f"""
import importlib, os, sys
for package in {sorted(packages)}:
    if os.fork() == 0:
        importlib.import_module("runclerk." + package)
        assert "runclerk.compat" in sys.modules, package + "/__init__.py must import runclerk.compat"
        assert "runclerk.compat.adapters" not in sys.modules
        os._exit(0)
    assert os.wait()[1] == 0
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_patch_of_an_old_name_reaches_the_code_that_runs(monkeypatch):
    from runclerk.daemon import sweep
    from runclerk.engine import batch
    from runclerk.layouts import visit
    from runclerk.model import reader

    assert sweep is batch is importlib.import_module("runclerk.daemon.sweep")
    before = reader.HALF_WRITTEN_GRACE
    with mock.patch("runclerk.layouts.visit.HALF_WRITTEN_GRACE", 7):
        assert reader.HALF_WRITTEN_GRACE == 7
    assert before == reader.HALF_WRITTEN_GRACE
    monkeypatch.setattr(visit, "HALF_WRITTEN_GRACE", 8)
    assert reader.HALF_WRITTEN_GRACE == 8


def test_a_star_import_brings_the_old_names():
    names = {}
    exec("from runclerk.layouts.visit import *", names)
    assert {"Mode", "RunVisit", "NARRATIVE", "words"} <= names.keys()


def test_fields_answer_to_their_old_names():
    from runclerk.daemon.tended import Machinery
    from runclerk.layouts.visit import Mode

    mode = Mode(hurry=True)._replace(glance=True)
    assert mode == Mode(skip_waits=True, skip_hashing=True)
    assert (mode.hurry, mode.glance, mode.patient, mode.by_hand) == (True, True, False, False)
    services = Machinery(around="old", queue=1, pool=2, watcher=3, on_actions=4, ask_for_tick=5)
    assert dataclasses.replace(services, around="new").environment == "new"


def test_overrides_by_old_and_new_names_mix_in_one_class_tree():
    from runclerk.layouts.base import Beside

    class Mixin:
        def holds(self, container, name):
            return name != "mixin" and super().holds(container=container, name=name)

    class Old(Mixin, Beside):
        pass

    class New(Old):
        def is_run_name(self, container, name):
            return name != "new" and super().is_run_name(container, name)

    class OldAgain(New):
        def holds(self, container, name):
            return name != "again" and super().holds(container, name)

    names = ["mixin", "new", "again", ".hidden", "completed"]
    for ask in (OldAgain().holds, OldAgain().is_run_name):
        assert [name for name in names if ask(".", name)] == ["completed"]


OLD_LAYOUT = """
from runclerk.layouts import registry
from runclerk.layouts.base import Layout, Outline
from runclerk.layouts.visit import Mode, RunState, RunVisit, Visit

class Batches(Layout):
    name = "batches"
    home = ".batches"

    def read(self, run: RunVisit):
        return RunState("glanced at" if run.mode.glance else "running", "active")

    def survey(self, visit: Visit, look):
        return super().survey(visit=visit, look=look)

    def holds(self, container, name):
        return name != "skipped" and super().holds(container, name)

    def describe(self, relative, path):
        return {**super().describe(relative, path), "type": "described"}

    def polish(self, run, narrative):
        return super().polish(run, narrative).replace(b"rough", b"polished")

    def tend_run(self, run):
        super().tend_run(run=run)
        run.report("stale", ".", f"tend_run, hurry={run.mode.hurry}", "")

    def tend(self, visit, runs) -> Outline:
        return super().tend(visit=visit, runs=runs)._replace(resume=("Tended by an old hook.", ""))

    def examine(self, visit):
        super().examine(visit=visit)
        visit.report("stale", ".", "examine", "")

registry.BUILT_IN = (Batches, *registry.BUILT_IN)
"""


def test_a_layout_written_for_the_release_has_each_hook_called(clerk, tmp_path):
    top, command = tmp_path / ".batches", patched(OLD_LAYOUT)
    run = make_run(top / "a", **{"progress.md": f"# A\n\nrough\n{event()}"})
    skipped = make_run(top / "skipped")
    clerk.run("sync", tmp_path, "--now", command=command)
    assert rows(run)["run.json"]["type"] == "described"
    assert (run / "progress.md").read_text() == "# A\n\npolished\n"
    assert not (skipped / "index.json").exists()
    assert "Tended by an old hook." in (top / "index.md").read_text()
    doctor = clerk.run("doctor", tmp_path, "--json", command=command, code=None).stdout
    assert '"examine"' in doctor and "tend_run, hurry=True" in doctor


def assert_has_released_members(instance, owner):
    """This sees what the check of classes cannot: members that now belong to a part of the instance."""
    for name, (parameters, _) in check_names.released().items():
        if name.startswith(f"{owner}."):
            member = getattr(instance, name.rpartition(".")[2])
            if parameters and member.__module__ != __name__:
                check_names.require_call_shapes(member, parameters.replace("self, ", "").replace("(self)", "()"))


def test_a_script_written_for_the_release_drives_a_workspace(clerk, workspace):
    from runclerk.daemon import reconciler, settings
    from runclerk.daemon.workspace import Surroundings, Workspace, no_checkpoint
    from runclerk.layouts.visit import Mode, Visit
    from runclerk.storage.cache import Cache

    run, mode = make_run(workspace / "a"), Mode(hurry=True)
    around = Surroundings(clerk.places, settings.load(clerk.places), Cache(clerk.places.cache))
    kept = Workspace(str(workspace), "plain", {}, around=around)
    kept.acquire(patience=1)
    try:
        assert kept.survey(mode) == {"a"}
        assert kept.absorb(reconciler.reconcile(kept, "a", mode, no_checkpoint), mode)
        visit = kept.tend(mode)
        assert isinstance(visit, Visit) and reconciler.schedule_retry(visit=visit, earlier_failures=3) == 0
        assert kept.around is around and kept.records["a"].summary.status == "running"
        assert_has_released_members(kept, "daemon.workspace:Workspace")
    finally:
        kept.close()
    assert "run.json" in rows(run) and (workspace / "index.md").exists()


def test_the_jobs_leave_their_results_on_the_run_as_they_did(clerk, workspace):
    from runclerk.daemon import settings
    from runclerk.daemon.workspace import Surroundings, Workspace
    from runclerk.handlers import compression, events, manifest
    from runclerk.layouts.visit import Mode
    from runclerk.storage.cache import Cache

    output, mode = "a line of output\n" * 200, Mode(hurry=True, compress=True)
    folder = make_run(workspace / "completed/a", "done", **{"progress.md": f"# A\n{event()}", "test.log": output})
    around = Surroundings(clerk.places, settings.load(clerk.places), Cache(clerk.places.cache))
    kept = Workspace(str(workspace), "plain", {}, around)
    kept.acquire()
    try:
        with kept.open_run("completed/a", mode) as run:
            events.clean(run, kept.layout)
        assert run.narrative == (folder / "progress.md").read_bytes() == b"# A\n"
        age(folder, 15 * DAY)
        with kept.open_run("completed/a", mode) as run:
            run.digests = {path: sha(folder / path) for path in run.listing.files}
            manifest.update(run, kept.layout, manifest.load(run), kept.displaced, {})
            assert run.manifest["slug"] == "a" and manifest_matches(folder)
            compression.compress(run, kept.layout)
        assert run.compress_at < run.now and run.made == {"test.log.gz": sha(folder / "test.log.gz")}
    finally:
        kept.close()


def test_a_script_written_for_the_release_drives_a_daemon(clerk, workspace, monkeypatch):
    from runclerk.daemon.service import Daemon
    from runclerk.daemon.tended import Tended

    heard, original = [], Tended.on_run_event

    def on_run_event(self, run, prefix, name, **options):
        heard.append(name)
        return original(self, run, prefix, name, **options)

    monkeypatch.setattr(Tended, "on_run_event", on_run_event)
    run = make_run(workspace / "a")
    clerk.configure(**QUICK)
    daemon = Daemon(clerk.places, [str(workspace)])
    try:
        daemon.prepare()
        daemon.start()
        tended = daemon.tended[str(workspace)]
        wait_for(lambda: not tended.scanning and manifest_matches(run))
        write(run / "new.md", "new")
        wait_for(lambda: "new.md" in rows(run))
        assert "new.md" in heard or sys.platform != "linux"
        assert not tended.paused and not Daemon.is_paused(daemon, str(workspace)) and daemon.tasks_done
        assert_has_released_members(daemon, "daemon.service:Daemon")
        assert_has_released_members(tended, "daemon.tended:Tended")
    finally:
        daemon.close()
