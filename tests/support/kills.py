"""Kills a command at each of its writes in turn, each time in a fresh copy of a folder, and then
runs `sync`.

python -m support.kills FOLDER SETTINGS OUT MATCH ARGUMENT... where {} in an argument stands for the
copy
"""

import multiprocessing
import shutil
import signal
import sys
from pathlib import Path

from torture import launcher

from support import Clerk

# To a kill, a flush changes nothing, and all half-made files in staging are alike.
DISTINCT = (
    r"^(?!fsync |\S+ \S*/(staging/\S+|\.runclerk(/(lock|\.gitignore|staging|journal|runs))?)$)"
)


def trial(nth):
    folder, settings, out, match, *arguments = sys.argv[1:]
    copy, clerk = Path(out, str(nth), Path(folder).name), Clerk(Path(out, str(nth), "home"))
    shutil.copytree(folder, copy, symlinks=True)
    if Path(settings).exists():
        shutil.copy(settings, clerk.home)
    plan = {"under": str(copy), "match": f"(?={DISTINCT}){match}", "durable": False}
    plan |= {"nth": nth} if nth else {"trace": Path(out, "trace")}
    code = launcher.wait(
        launcher.fork(clerk, *(word.replace("{}", str(copy)) for word in arguments), **plan)
    )
    assert code in (0, -signal.SIGKILL), clerk.output()
    assert launcher.wait(launcher.fork(clerk, "sync", copy, "--now", durable=False)) == 0, (
        clerk.output()
    )
    assert "Traceback" not in clerk.output(), clerk.output()
    return code != 0


if __name__ == "__main__":
    launcher.warm_up()
    trial(0)
    steps = len(Path(sys.argv[3], "trace").read_text().splitlines())
    with multiprocessing.get_context("fork").Pool(
        6
    ) as pool:  # A trial mostly waits for late writers.
        print(sum(pool.map(trial, range(1, steps + 1), 1)))
