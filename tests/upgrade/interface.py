"""Runs each command, and notes its exit code and the keys and types in its JSON."""

import json
import re

from support import DAY, age, event, make_run, wait_for, write
from support.layouts import OUTPUT, octopus_run

_WITHOUT_DAEMON = """
--version
status --json
stop
reload
no-such-command
sync {top}/absent
add {runs} --layout plain
add {octopus}
sync --dry-run --json
sync --now --json
runs --json
runs {runs} --state active --newer-than 2h --json
runs --older-than 7d
show live --json
show absent
cat old test.log
cat old absent
log --json
log --run live --since 2h
verify {octopus} --json
doctor {octopus} --json
doctor {runs} --json
doctor {octopus} --fix
run note live text --goal g --note n --verify v --next x --correction c \
--rollback b --result r --round topic
run finish live
run reopen live
run archive live
run archive open
prune {octopus} --json
prune {octopus} --yes --json
service print --manager systemd
service print --manager launchd
"""
_WITH_DAEMON = """
status --json
status
pause {runs}
sync {runs}
resume {runs}
reload
remove {octopus}
stop
"""


def _shapes(value, path=""):
    """Such as `.workspaces[].path: str`. A null says only that the key is there."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _shapes(item, f"{path}.{key}")
    elif isinstance(value, list):
        yield f"{path}: list"
        for item in value:
            yield from _shapes(item, f"{path}[]")
    elif value is None:
        yield path
    else:
        yield f"{path}: {type(value).__name__.replace('float', 'number').replace('int', 'number')}"


def observe(commands, clerk, top):
    """A set of lines, each a command and one fact about what it gave."""
    runs, octopus, facts = top / "runs", top / "octopus", set()
    make_run(runs / "live", **{"progress.md": f"# Live\n{event()}", "task_plan.md": "# Plan\n"})
    age(make_run(runs / "old", "done", **{"test.log": OUTPUT}), 15 * DAY)
    age(make_run(runs / "stale"), 15 * DAY)
    octopus_run(octopus / "open")
    octopus_run(octopus / "closed", "archived")

    def run(lines, when=""):
        for line in lines.strip().splitlines():
            words = [word.format(top=top, runs=runs, octopus=octopus) for word in line.split()]
            code, output = commands.run(clerk.home, *words)
            assert "Traceback" not in output, output
            facts.add(f"{line}{when} | exit {code}")
            if "--json" in words:  # Standard error is in the output too.
                document, _ = json.JSONDecoder().raw_decode(
                    output, re.search(r"(?m)^[\[{]", output).start()
                )
                facts.update(f"{line}{when} | {shape}" for shape in _shapes(document))

    run(_WITHOUT_DAEMON)
    write(runs / "live/late.md", "in no manifest")
    run("verify {runs} --json")
    clerk.start(command=commands.command)
    wait_for(lambda: clerk.status()["recent"])
    run(_WITH_DAEMON, " (daemon)")
    return facts
