"""Takes one real client through its states, and checks what a daemon says in each."""

import json
import shlex
import subprocess
import time
from contextlib import suppress

import psutil
from support import Clerk, age, git, wait_for, write

from model import Model
from runclerk.daemon.control import client as control

_DECLINED_OFFERS = ("Use existing model", "No, keep accept edits")
_LONG_COMMAND = "python3 -c 'import time; time.sleep(8)'"


class Trial:
    def __init__(self, name, client, program, folder):
        self.name = name
        self._client = client
        self._program = str(program)
        self._folder = folder
        self._project = folder / "shop"
        self._run = self._project / "runs/weir"
        self._calls = write(folder / "calls")
        self._hooks = []
        self._model = Model()
        home = folder / "home"
        basics = {"PATH": "/usr/local/bin:/usr/bin:/bin", "LANG": "C.UTF-8", "HOME": str(home)}
        own = client.set_up(home, self._project, self._model.url)
        self._environment = basics | own | {"TERM": "xterm-256color", "TMPDIR": str(home)}
        self._clerk = Clerk(folder / "clerk")
        self._clerk.environment = basics | {"RUNCLERK_HOME": str(self._clerk.home)}

    def run(self):
        """Print each state with the seconds that it took to show. Raise at the first wrong one."""
        write(self._run / "progress.md", "# Weir\n")
        git(self._project, "init")
        self._clerk.configure([self._project])
        with open(self._clerk.home / "config.toml", "a") as settings:
            settings.write(f"\n[[hooks]]\nrun = ['sh', '-c', 'cat >> {self._calls}']\n")
        self._clerk.start()
        try:
            self._on_a_screen()
            self._in_a_loop()
        except AssertionError as error:
            raise AssertionError(f"{error}\n{self._tmux('capture-pane', '-p')}") from None
        finally:
            self._tmux("kill-server")
            self._clerk.close()

    def _on_a_screen(self):
        model = self._model
        self._open()
        self._prompt()
        self._write(self._run / "first.md")
        self._expect("thinking", "working", "working")
        model.answer(self._client.run(_LONG_COMMAND))
        if self._client.shows_permission:
            self._expect("permission prompt", "blocked", "asking", hook="blocked")
        else:
            self._expect("permission prompt", "working", "working")
        wait_for(lambda: "time.sleep" in self._tmux("capture-pane", "-p"))
        time.sleep(2)  # A prompt takes no key at first.
        self._tmux("send-keys", "Enter")
        self._expect("running a command", "working", "working")
        assert model.is_asked()
        model.answer(self._client.ask)
        self._expect("question", "blocked", "asking", hook="blocked")
        assert any(self._tmux("send-keys", "Enter") or model.is_asked(3) for _ in range(10))
        self._expect("answered", "working", "working")
        model.answer("Done for now.")
        self._expect("turn ended", "idle", "idle", within=6)
        self._prompt()
        self._expect("second turn", "working", "working")
        self._tmux("send-keys", "Escape")
        if self.name == "opencode":
            time.sleep(0.5)
            self._tmux("send-keys", "Escape")
        self._expect("interrupted", "idle", "idle", within=8)
        self._prompt()
        self._expect("third turn", "working", "working")
        top = psutil.Process(int(self._tmux("display", "-p", "#{pane_pid}")))
        for process in [top, *top.children(recursive=True)]:
            with suppress(psutil.Error):
                process.kill()
        self._expect("killed", "stalled", "gone", within=45, hook="stalled")

    def _in_a_loop(self):
        """Start a client for each turn. Only the first writes in the run."""
        command = [self._program, *self._client.one_turn, "Go on"]
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        for path in (self._run / "second.md", self._project / "a.py", self._project / "b.py"):
            process = subprocess.Popen(command, cwd=self._project, env=self._environment, **quiet)
            try:
                while not self._model.is_asked(0.2):
                    assert process.poll() is None, "the client ended without a request"
                    assert path.parent == self._run or self._row()["activity"] == "working"
                self._write(path)
                self._expect("a loop's turn", "working", "working")
                self._model.answer("Done.")
                self._stays_working(6)
                process.wait(30)
            finally:
                process.kill()
        assert self._hook_calls() == self._hooks

    def _open(self):
        command = shlex.join([self._program, *self._client.options])
        self._tmux("new-session", "-d", "-x", "120", "-y", "40", f"exec {command}")
        ready = 0
        for _ in range(90):
            time.sleep(1)
            screen = self._tmux("capture-pane", "-p")
            if any(offer in screen for offer in _DECLINED_OFFERS):
                self._tmux("send-keys", "Down")
                time.sleep(0.5)
                self._tmux("send-keys", "Enter")
                ready = 0
            ready += self._client.ready in screen
            if ready == 4:
                break
        assert all(agent["state"] == "idle" for agent in self._status()["agents"])

    def _prompt(self):
        self._tmux("send-keys", "-l", "Mend the weir")
        time.sleep(1)  # Keys that come at once are taken for a paste.
        self._tmux("send-keys", "Enter")
        assert self._model.is_asked(), "the client made no request"

    def _write(self, path):
        """Have the agent write a file. Then make the run old, so that only its agent counts."""
        self._model.answer(self._client.write(str(path)))
        assert self._model.is_asked() and path.exists()
        if path.parent == self._run:
            age(self._run, 600)
            wait_for(lambda: time.time() - self._row()["last_write"] > 500)

    def _status(self):
        return control.status(self._clerk.places, with_runs=True)

    def _row(self):
        return next(iter(self._status()["runs"]), {"activity": "no row", "last_write": 0})

    def _expect(self, label, activity, state, within=3, hook=None):
        def seen(row):
            return row["activity"], (row.get("agent") or {}).get("state")

        began = time.monotonic()
        wait_for(
            lambda: seen(self._row()) == (activity, state), within, lambda: (label, self._row())
        )
        took = time.monotonic() - began
        self._hooks += [hook] if hook else []
        wait_for(lambda: self._hook_calls() == self._hooks, 10, lambda: (label, self._hook_calls()))
        assert seen(self._clerk.json("show", "weir", code=0)) == (activity, state), label
        print(f"{self.name:9} {label:18} {activity:8} {took:5.1f} s", flush=True)

    def _hook_calls(self):
        return [json.loads(line)["event"] for line in self._calls.read_text().splitlines()]

    def _stays_working(self, seconds):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            assert self._row()["activity"] == "working", self._row()
            time.sleep(0.1)

    def _tmux(self, *arguments):
        command = ["tmux", "-f", "/dev/null", "-S", str(self._folder / "tmux"), *arguments]
        return subprocess.run(
            command, cwd=self._project, env=self._environment, capture_output=True, text=True
        ).stdout
