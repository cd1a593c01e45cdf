"""The watcher of whole trees, with a stand-in for FSEvents that allows only so many streams."""

from types import SimpleNamespace

import pytest
from watchdog import events, observers

from runclerk.daemon.watch import watcher


class Streams:
    limit = 500

    def __init__(self):
        self.open = {}

    def start(self):
        pass

    def schedule(self, handler, path, **options):
        if len(self.open) >= self.limit:
            raise SystemError("Cannot start fsevents stream.")
        self.open[path] = handler
        return path

    def unschedule(self, path):
        del self.open[path]

    def report(self, path):
        for top, handler in self.open.items():
            if path.startswith(f"{top}/"):
                handler.dispatch(events.FileModifiedEvent(path))


class Listener:
    def __init__(self, path):
        self.path, self.heard = path, []

    def on_path_event(self, relative, *, is_folder):
        self.heard.append(relative)

    def on_events_lost(self):
        self.heard.append("lost")

    def on_watch_failure(self, error):
        self.heard.append(error.strerror)


@pytest.fixture
def system(monkeypatch):
    streams = Streams()
    monkeypatch.setattr(observers, "Observer", lambda: streams)
    return SimpleNamespace(streams=streams, watcher=watcher.TreeWatcher())


@pytest.mark.parametrize("limit", [2, 500])
def test_many_workspaces_share_the_stream_of_a_folder_above_them(system, limit):
    system.streams.limit = limit
    listeners = [Listener(f"/home/code/p{number}/runs") for number in range(600)]
    for listener in (alone := Listener("/home/notes"), *listeners):
        system.watcher.add(listener)
    assert sorted(system.streams.open) == ["/home/code", "/home/notes"]
    for number in (0, 599):
        system.streams.report(f"/home/code/p{number}/runs/a/x")
    assert (listeners[0].heard, listeners[599].heard) == (["lost", "a/x"], ["a/x"])
    assert not listeners[598].heard and not alone.heard
    for listener in listeners:
        system.watcher.remove(listener)
    assert list(system.streams.open) == ["/home/notes"]


def test_a_workspace_that_gets_no_stream_is_polled(system):
    system.streams.limit = 0
    system.watcher.add(listener := Listener("/shop"))
    assert listener.heard == ["the system gives no more streams of events"]


def test_two_layouts_in_one_folder_do_not_end_each_others_watch(system):
    first, second = Listener("/shop"), Listener("/shop")
    for listener in (first, second):
        system.watcher.add(listener)
    system.watcher.remove(first)
    system.streams.report("/shop/prd.json")
    assert (first.heard, second.heard) == ([], ["prd.json"])
