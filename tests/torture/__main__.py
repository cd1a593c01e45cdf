"""python tests/torture [--seed N] [--quick] [scenario...]"""

import argparse
import random
import shutil
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from torture import cases, history, launcher, load, steps

SCENARIOS = {
    "writers": partial(load.writers, lease=True),
    "writers-no-lease": partial(load.writers, lease=False),
    "kills": partial(load.kills, lease=True),
    "kills-no-lease": partial(load.kills, lease=False),
    "history-kills": partial(history.kills, bounded=False),
    "history-kills-bounded": partial(history.kills, bounded=True),
    "history-no-room": history.no_room,
    "history-restores": history.restores,
    **{f"steps-{name}": partial(steps.every_step, case=case) for name, case in cases.CASES.items()},
}


def parse():
    parser = argparse.ArgumentParser(
        prog="tests/torture", description="Checks that runclerk loses nothing."
    )
    parser.add_argument(
        "scenarios", nargs="*", metavar="scenario", help=f"steps, or any of: {', '.join(SCENARIOS)}"
    )
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--quick", action="store_true", help="the small form that CI runs")
    parser.add_argument(
        "--lines", type=int, help="lines for each writers scenario (1,000,000; quick 16,000)"
    )
    parser.add_argument(
        "--kills", type=int, help="kills, shared by the two kills scenarios (500; quick 16)"
    )
    parser.add_argument(
        "--unsafe", action="store_true", help="rewrite by temp file and rename, which must fail"
    )
    options = parser.parse_args()
    options.lines = options.lines or (16_000 if options.quick else 1_000_000)
    options.kills = options.kills or (16 if options.quick else 500)
    every_step = [name for name in SCENARIOS if name.startswith("steps-")]
    asked = options.scenarios or SCENARIOS
    options.scenarios = [
        name for word in asked for name in (every_step if word == "steps" else [word])
    ]
    if unknown := set(options.scenarios) - SCENARIOS.keys():
        parser.error(f"there is no scenario {min(unknown)}")
    return options


def main():
    options, failed = parse(), 0
    launcher.warm_up()
    print(f"seed {options.seed}", flush=True)
    for name in options.scenarios:
        folder, started = Path(tempfile.mkdtemp(prefix="torture-")).resolve(), time.monotonic()
        try:
            counts, faults = SCENARIOS[name](folder, options)
        except AssertionError as error:
            counts, faults = "it did not finish", [str(error)]
        print(
            f"{'FAIL' if faults else 'ok':4} {name}: {counts} ({time.monotonic() - started:.0f} s)",
            flush=True,
        )
        for fault in faults[:10]:
            print(f"       {fault}", flush=True)
        if faults:
            failed += 1
            print(f"       the files are kept in {folder}", flush=True)
        else:
            shutil.rmtree(folder)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
