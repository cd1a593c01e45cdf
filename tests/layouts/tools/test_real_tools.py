"""The real OpenSpec, Spec Kit and GSD, each driven through the same steps with and without a live
daemon.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile

import pytest
from support import QUICK, files_in, wait_for, write
from support.layouts import live_codes, put
from support.tool_projects import FILES, facts, project_with

NPM = ["--ignore-scripts", "--no-audit", "--no-fund", "--prefer-offline"]


def call(command, folder=None, **environment):
    done = subprocess.run(
        command, cwd=folder, env={**os.environ, **environment}, capture_output=True, text=True
    )
    assert done.returncode == 0, f"{command}: {done.stdout}\n{done.stderr}"
    return done.stdout


def needs_npm():
    if not (shutil.which("node") and shutil.which("npm")):
        pytest.skip("needs Node and npm")


class Drive:
    """One project. With a clerk, a daemon follows it and `expect` checks what runclerk says."""

    def __init__(self, parent, program, environment, clerk=None):
        self.project, self.clerk, self.answers = project_with(parent), clerk, []
        self._program = program
        self._environment = {
            "HOME": str(parent),
            "OPENSPEC_TELEMETRY": "0",
            "DO_NOT_TRACK": "1",
            **environment,
        }

    def run(self, *arguments, program=None):
        return call([*(program or self._program), *arguments], self.project, **self._environment)

    def ask(self, *arguments, program=None):
        """An answer that must be the same in both projects, apart from paths and times."""
        answer = self.run(*arguments, program=program).replace(str(self.project), "PROJECT")
        self.answers.append(re.sub(r"\d{4}-\d\d-\d\d(T[\d:.]+Z)?", "TIME", answer))
        return json.loads(answer) if answer.startswith("{") else answer

    def watch(self, *options):
        if self.clerk:
            self.clerk.configure(**QUICK, **dict.fromkeys(options, True))
            self.clerk.start(self.project)

    def expect(self, layout, wanted):
        """Progress and whether it is finished, by id, once the daemon has caught up."""
        if not self.clerk:
            return
        finished = sum(is_finished for _, is_finished in wanted.values())
        counts = {"layout": layout, "active": len(wanted) - finished, "finished": finished}
        wait_for(
            lambda: any(
                counts.items() <= entry.items() for entry in self.clerk.status()["workspaces"]
            )
        )
        self.clerk.wait_until_idle()
        runs = facts(self.clerk.json("runs")).get(layout, {})
        assert {name: (run[1] or (0, 0), run[2]) for name, run in runs.items()} == wanted
        assert live_codes(self.clerk) == []


def compare(steps, clerk, tmp_path, program, **environment):
    """Returns the files that only the project with the daemon has."""
    alone, watched = (
        Drive(tmp_path / "a", program, environment),
        Drive(tmp_path / "b", program, environment, clerk),
    )
    steps(alone)
    steps(watched)
    assert watched.answers == alone.answers
    return sorted(
        name for name in files_in(watched.project).keys() - files_in(alone.project).keys()
    )


def test_openspec(clerk, tmp_path):
    needs_npm()
    call(["npm", "install", "--prefix", tmp_path, *NPM, "@fission-ai/openspec@1.13.2"])

    def steps(drive):
        def listed():
            changes = drive.ask("list", "--json", "--sort", "name")["changes"]
            counts = {
                each["name"]: (each["completedTasks"], each["totalTasks"]) for each in changes
            }
            return {
                each["name"]: (counts[each["name"]], each["status"] == "complete")
                for each in changes
            }

        drive.run("init", "--tools", "none", ".")
        drive.watch("relocate", "manifest")
        put(
            drive.project,
            {path: text for path, text in FILES["openspec"].items() if "/archive/" not in path},
        )
        changes = listed()
        drive.expect("openspec", changes)
        assert changes["own"] == ((1, 2), False) and changes["add-cart"] == ((3, 6), False)
        drive.ask("archive", "fix-tax", "--yes", "--skip-specs", "--no-validate")
        (archived,) = drive.project.glob("openspec/changes/archive/*-fix-tax")
        drive.expect("openspec", {**listed(), archived.name: ((1, 1), True)})

    assert compare(steps, clerk, tmp_path, [tmp_path / "node_modules/.bin/openspec"]) == []


def test_spec_kit(clerk, tmp_path):
    # What else it imports here, runclerk depends on too.
    packages = ["specify-cli==1.2.3", "click", "json5", "readchar"]
    call(
        [
            sys.executable,
            "-m",
            "pip",
            "install",
            "--no-deps",
            "--no-compile",
            "--target",
            tmp_path / "kit",
            *packages,
        ]
    )

    def steps(drive):
        new_feature = [".specify/scripts/bash/create-new-feature.sh", "--json"]
        drive.run(
            "init",
            "--here",
            "--force",
            "--non-interactive",
            "--integration",
            "claude",
            "--ignore-agent-tools",
        )
        drive.ask("Add a cart", program=new_feature)
        drive.watch("relocate")
        template = (drive.project / ".specify/templates/tasks-template.md").read_text()
        total = template.count("\n- [ ] T")
        write(drive.project / "specs/001-cart/tasks.md", template.replace("- [ ] ", "- [X] ", 7))
        drive.expect("spec-kit", {"001-cart": ((7, total), False)})
        write(drive.project / "specs/001-cart/tasks.md", template.replace("- [ ] ", "- [X] "))
        drive.expect("spec-kit", {"001-cart": ((total, total), True)})
        assert drive.ask("Sales tax", program=new_feature)["FEATURE_NUM"] == "002"
        drive.expect(
            "spec-kit", {"001-cart": ((total, total), True), "002-sales-tax": ((0, 0), False)}
        )

    program = [sys.executable, tmp_path / "kit/bin/specify"]
    assert compare(steps, clerk, tmp_path, program, PYTHONPATH=str(tmp_path / "kit")) == []


GSD = {
    "PROJECT.md": (
        "# Shop\n\n## What This Is\n\nA shop.\n\n## Core Value\n\nSales.\n\n## Requirements\n\n"
        "- A cart.\n"
    ),
    "ROADMAP.md": "# Roadmap\n\n## v1.0 Opening\n\n### Phase 1: Cart\n**Goal**: A cart\n",
    "STATE.md": "# Project State\n\nPhase: 1 of 1 (Cart)\n",
    "config.json": {"model_profile": "balanced"},
    "phases/01-cart/01-01-PLAN.md": "---\nwave: 1\n---\n",
    "phases/01-cart/01-01-SUMMARY.md": "",
    "phases/01-cart/01-VERIFICATION.md": "---\nstatus: passed\n---\n",
}


def test_gsd(clerk, tmp_path):
    needs_npm()
    archive = call(
        ["npm", "pack", "--pack-destination", tmp_path, *NPM, "get-shit-done-cc@1.42.3"]
    ).split()[-1]
    with tarfile.open(tmp_path / archive) as package:
        for member in package:
            if member.isfile() and re.match(
                r"package/(get-shit-done/bin|sdk/shared|agents)/", member.name
            ):
                write(tmp_path / member.name, package.extractfile(member).read())

    def steps(drive):
        def check():
            phases = drive.ask("progress", "json")["phases"]
            ids = {f"{each['number']}-{each['name'].replace(' ', '-')}": each for each in phases}
            wanted = {
                name: ((it["summaries"], it["plans"]), it["status"] == "Complete")
                for name, it in ids.items()
            }
            drive.expect("gsd", wanted)
            assert drive.ask("validate", "health")["status"] == "healthy"

        put(drive.project / ".planning", GSD)
        drive.watch("relocate")
        phase = drive.project / drive.ask("phase", "add", "Sales tax")["directory"]
        put(phase, {"02-01-PLAN.md": GSD["phases/01-cart/01-01-PLAN.md"], "02-01-SUMMARY.md": ""})
        write(phase / "02-VERIFICATION.md", "---\nstatus: gaps_found\n---\n")
        check()
        if drive.clerk:  # The jobs that are allowed there are indeed harmless.
            drive.clerk.configure(**QUICK, manifest=True, overview=True)
            drive.clerk.run("reload")
            wait_for((drive.project / ".planning/phases/index.md").exists)
        check()
        drive.ask("phases", "clear", "--confirm")
        drive.expect("gsd", {})

    program = ["node", tmp_path / "package/get-shit-done/bin/gsd-tools.cjs"]
    extra = compare(steps, clerk, tmp_path, program)
    assert [name for name in extra if not name.startswith(".planning/.runclerk/")] == [
        ".planning/phases/index.md"
    ]
