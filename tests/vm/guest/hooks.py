"""What a hook can reach from inside the real unit."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import host
from clerk import HOME, configure, run, wait_for

_POST = "import sys, urllib.request; urllib.request.urlopen(sys.argv[1], sys.stdin.buffer.read())"
_ON_THE_BUS = "busctl --user call org.freedesktop.DBus / org.freedesktop.DBus GetId > bus-answer"
_OUTSIDE_THE_UNIT = [
    "systemd-run",
    "--user",
    "--wait",
    "--pipe",
    "sh",
    "-c",
    "cat /proc/self/status > outside",
]


class _Webhook(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.calls.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(204)
        self.end_headers()


def _holds(name, text):
    return (HOME / name).exists() and text in (HOME / name).read_text()


def check(workspace):
    with HTTPServer(("127.0.0.1", 0), _Webhook) as server:
        server.calls = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        post = [sys.executable, "-c", _POST, f"http://127.0.0.1:{server.server_port}/"]
        commands = (post, ["sh", "-c", _ON_THE_BUS], _OUTSIDE_THE_UNIT)
        configure(
            {workspace: ""},
            "".join(f"[[hooks]]\nrun = {json.dumps(command)}\n" for command in commands),
        )
        run("systemctl --user reload runclerk")
        state = workspace / "hooked/run.json"
        state.parent.mkdir()
        state.write_text('{"status": "running"}')
        wait_for(lambda: "hooked/" in (workspace / "index.md").read_text(), "the run to be seen")
        state.write_text('{"status": "done"}')
        (call,) = wait_for(lambda: server.calls, lambda: f"the webhook: {run('runclerk status')}")
        server.shutdown()
    assert (call["event"], call["id"]) == ("finished", "hooked")
    wait_for(lambda: _holds("bus-answer", 's "'), "the session bus to answer a hook")
    wait_for(lambda: _holds("outside", "NoNewPrivs:\t0"), "a hook that systemd-run starts")
    host.say(
        "ok: hooks reach an HTTP server and the session bus, and systemd-run frees one of "
        "the unit's limits"
    )
