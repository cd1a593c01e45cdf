"""Runs at each boot of the guest: asks the host for a job, and does it as a plain user."""

import json
import os
import subprocess
import traceback

import clerk
import disks
import file_systems
import host
import power_cuts
import service


def first(parts, seconds, unsafe, receipts):
    if "service" in parts:
        service.check()
    if "file-systems" in parts:
        file_systems.check(seconds)
    if "power-cuts" in parts:
        power_cuts.prepare(unsafe)


def main():
    request = host.ask_for_job()
    job = {"first": first, "cut": power_cuts.cut, "finish": power_cuts.finish}[request.pop("job")]
    try:
        if job is first:
            disks.prepare()
        clerk.become_user()
        job(**request)
    except Exception:
        journal = subprocess.run(
            ["journalctl", "--user", "-n", "40"], capture_output=True, text=True
        ).stdout
        os.sync()
        host.say(f"FAILED {json.dumps(journal + traceback.format_exc())}")
    else:
        os.sync()
        host.say("CUT")


main()
