"""Random git commands in two clones, one of them under the daemon.

RUNCLERK_TEST_SEEDS asks for more trials.
"""

import json
import os
import random
import re
import shutil
import subprocess

import pytest
from support import QUICK, append, event, git, wait_for, write

SEEDS = range(int(os.environ.get("RUNCLERK_TEST_SEEDS", "1")))
STEPS = 60
RUNS, BRANCHES = ["a", "b", "c d"], ["main", "one", "two"]
RULES = "*.log\nruns/*/.env\n"
COVERING_RULES = RULES + "/runs/**/*.log.gz\n/runs/completed/*/.env\n"
FIXED = {
    f"GIT_{who}_{key}": value
    for who in ("AUTHOR", "COMMITTER")
    for key, value in (("NAME", "T"), ("EMAIL", "t@t.invalid"))
}


class Clone:
    def __init__(self, folder, rules=RULES):
        self.top, self.tree, self.seconds = folder / "project", folder / "tree", 1_700_000_000
        write(self.top / "runs/seed/progress.md", "# Seed\n")
        write(self.top / ".gitignore", rules)
        write(self.top / "package.json", {"name": "teapot", "version": "1.0.0"})
        for command in (
            ("init", "-b", "main"),
            ("add", "-A"),
            ("commit", "-m", "Begin"),
            ("branch", "one"),
            ("branch", "two"),
        ):
            assert self.git(*command).returncode == 0
        self.upstream = shutil.copytree(self.top, folder / "upstream")

    def git(self, *arguments):
        """The dates go by the count of commands, so that both clones make the very same commits."""
        self.seconds += 1
        dates = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), f"{self.seconds} +0000")
        environment = {**os.environ, **FIXED, **dates, "GIT_EDITOR": "true"}
        arguments = [
            {"TREE": self.tree, "UPSTREAM": self.top.with_name("upstream")}.get(each, each)
            for each in arguments
        ]
        return subprocess.run(
            ["git", "-C", self.top, *arguments], env=environment, capture_output=True, text=True
        )

    def attempt(self, command):
        """Returns the exit codes. After a conflict the operation is given up, as a person might."""
        done = self.git(*command)
        codes = [done.returncode]
        if done.returncode and command[0] in ("merge", "rebase"):
            codes.append(self.git(command[0], "--abort").returncode)
        elif done.returncode and command[0] == "pull":
            codes.append(self.git("rebase", "--abort").returncode)
        elif (
            done.returncode
            and command == ("stash", "pop")
            and self.git("ls-files", "--unmerged").stdout
        ):
            codes.append(self.git("reset", "--hard").returncode)
        return codes

    def refs(self):
        return self.git("for-each-ref", "--format=%(refname) %(tree)").stdout


def git_commands(dice):
    branch = dice.choice(BRANCHES)
    commit = [("add", "-A"), ("commit", "-m", "Work")]
    return dice.choice([
        commit, commit, commit, commit,
        [("switch", branch)], [("switch", branch)], [("switch", branch)],
        [("stash",)], [("stash", "-u")], [("stash", "pop")],
        [("merge", "--no-edit", branch)], [("rebase", branch)],
        [("reset", "--hard")], [("reset", "--hard", branch)], [("reset", branch)],
        [("clean", "-fd")], [("clean", "-fdx")],
        [("worktree", "add", "--detach", "TREE", branch)], [("worktree", "remove", "TREE")],
    ])  # fmt: skip


def let_the_daemon_act(clerk, dice):
    """Sometimes the next command races with the daemon, and sometimes it meets all that the daemon
    does.
    """
    if dice.random() < 0.6:
        clerk.wait_until_idle()


@pytest.mark.parametrize("seed", SEEDS)
def test_git_does_the_same_with_the_daemon_as_without(clerk, tmp_path, seed):
    dice, clones = (
        random.Random(seed),
        [Clone(tmp_path.resolve() / name) for name in ("watched", "control")],
    )
    clerk.configure(**{**QUICK, "manifest_quiet": "50ms"})
    clerk.start(clones[0].top / "runs")
    done = []
    for step in range(STEPS):
        if dice.random() < 0.4:
            names = ["progress.md", "run.json", "out/result", f"file-{step}"]
            path = f"runs/{dice.choice(RUNS)}/{dice.choice(names)}"
            done.append(path)
            for clone in clones:
                write(
                    clone.top / path,
                    {"status": "running", "step": step} if "json" in path else f"step {step}\n",
                )
        else:
            for command in git_commands(dice):
                done.append(command)
                assert clones[0].attempt(command) == clones[1].attempt(command), done
            assert clones[0].refs() == clones[1].refs(), done
        let_the_daemon_act(clerk, dice)
    assert (
        clones[0].git("status", "--porcelain").stdout
        == clones[1].git("status", "--porcelain").stdout
    )
    wait_for((clones[0].top / "runs/seed/index.json").exists)


def everyday_commands(dice):
    branch = dice.choice(BRANCHES)
    commit = [("add", "-A"), ("commit", "-m", "Work")]
    return dice.choice([
        commit, commit, commit, [("commit", "-am", "Work")], [("commit", "-am", "Work")],
        [("clean", "-fd")], [("stash",)], [("stash", "-u")], [("stash", "pop")],
        [("pull", "--rebase", "UPSTREAM", "main")], [("pull", "--rebase", "UPSTREAM", "main")],
        [("switch", branch)], [("merge", "--no-edit", branch)], [("reset", "--hard")],
    ])  # fmt: skip


def add_run(run, number, *, is_finished):
    """It appears whole, with files that git ignores."""
    draft = run.parents[2] / "draft"
    write(draft / "progress.md", f"# Run\n{event(number)}word-{number}\n")
    write(draft / ".env", "SECRET")
    write(draft / "build.log", "SECRET\n" * 200)
    if is_finished:
        write(draft / "DONE")
    draft.rename(run)


def work_on(clone, name, number, *, finishes):
    """An agent writes in a run, wherever that is now."""
    run = next(
        path
        for path in (clone.top / "runs/completed" / name, clone.top / "runs" / name)
        if path.exists()
    )
    append(run / "progress.md", f"{event(number)}word-{number}\n")
    if finishes:
        write(run / "DONE")


def committed_lines(clone, commit):
    """Each line of a commit with its file, as if no run had moved and no machine line had left its
    narrative.
    """
    rows = clone.git("grep", "-e", "", commit, "--", ":!*/.state/.gitignore").stdout.splitlines()
    names = clone.git("ls-tree", "-r", "--name-only", commit).stdout.splitlines()
    rows = [row.removeprefix(f"{commit}:") for row in rows] + [
        name for name in names if "/.state/" not in name
    ]
    return sorted(
        row.replace("completed/", "").replace(".state/events.log", "progress.md") for row in rows
    )


def assert_nothing_ignored_gets_out(clone, folder):
    assert not re.search(
        r"\.env|build\.log|index\.",
        clone.git("log", "--all", "--reflog", "--name-only", "-m").stdout,
    )
    for command in (("add", "-A"), ("commit", "-m", "Last"), ("clone", ".", folder / "fresh")):
        clone.git(*command)
    for notes in list((folder / "fresh/runs").rglob("progress.md")):
        write(notes.with_name(".env"), "a teammate's own")
    assert git(folder / "fresh", "add", "--all", "--dry-run") == ""
    assert not re.search(r"\.env|build\.log", git(folder / "fresh", "ls-files"))
    if shutil.which("npm"):
        command = ["npm", "pack", "--dry-run", "--json", "--offline", "--cache", folder / "npm"]
        packed = [
            file["path"]
            for file in json.loads(subprocess.check_output(command, cwd=clone.top))[0]["files"]
        ]
        assert "runs/seed/progress.md" in packed and not re.search(r"\.env|build\.log", str(packed))


@pytest.mark.parametrize("rules", [RULES, COVERING_RULES], ids=["held", "tidied"])
@pytest.mark.parametrize("seed", SEEDS)
def test_finished_runs_and_machine_lines_change_no_exit_code_and_no_committed_line(
    clerk, tmp_path, seed, rules
):
    dice = random.Random(f"{seed} {rules}")
    watched, control = clones = [
        Clone(tmp_path.resolve() / name, rules) for name in ("watched", "control")
    ]
    clerk.configure(**{**QUICK, "relocate_after": "50ms"}, compress_after="0s")
    clerk.start(watched.top / "runs")
    done = []
    for step in range(STEPS * 2 // 3):
        kind, finishes = dice.random(), dice.random() < 0.6
        if kind < 0.15 or step == 0:
            done.append(f"new run-{step}")
            for clone in clones:
                add_run(clone.top / f"runs/run-{step}", step, is_finished=finishes)
        elif kind < 0.4:
            done.append(
                name := dice.choice(sorted(control.top.glob("runs/*/progress.md"))).parent.name
            )
            for clone in clones:
                work_on(clone, name, step, finishes=finishes)
        elif kind < 0.48:
            for clone in clones:
                add_run(clone.upstream / f"runs/run-{step}", step, is_finished=finishes)
                git(clone.upstream, "add", "-A")
                git(clone.upstream, "commit", "-m", "A teammate's run")
        else:
            for command in everyday_commands(dice):
                done.append(command)
                assert watched.attempt(command) == control.attempt(command), done
            assert committed_lines(watched, "HEAD") == committed_lines(control, "HEAD"), done
        clerk.wait_until_idle()

    add_run(watched.top / "runs/last", 0, is_finished=True)
    clerk.sync(watched.top / "runs")
    assert (watched.top / "runs/completed/last/build.log.gz").exists() == (rules == COVERING_RULES)
    assert_nothing_ignored_gets_out(watched, tmp_path)
