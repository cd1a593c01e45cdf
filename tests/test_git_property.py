"""Random git commands in two clones, one of them under the daemon. RUNCLERK_TEST_SEEDS asks for more trials."""

import os
import random
import subprocess
from contextlib import suppress

import pytest
from git_support import listed
from support import QUICK, append, event, wait_for, write

SEEDS = range(int(os.environ.get("RUNCLERK_TEST_SEEDS", "1")))
STEPS = 60
RUNS, BRANCHES = ["a", "b", "c d"], ["main", "one", "two"]
FIXED = {
    f"GIT_{who}_{key}": value
    for who in ("AUTHOR", "COMMITTER")
    for key, value in (("NAME", "T"), ("EMAIL", "t@t.invalid"))
}


class Clone:
    def __init__(self, folder):
        self.top, self.tree, self.seconds = folder / "project", folder / "tree", 1_700_000_000
        write(self.top / "runs/seed/progress.md", "# Seed\n")
        write(self.top / ".gitignore", "*.log\nruns/*/.env\n")
        for command in (
            ("init", "-b", "main"),
            ("add", "-A"),
            ("commit", "-m", "Begin"),
            ("branch", "one"),
            ("branch", "two"),
        ):
            assert self.git(*command).returncode == 0

    def git(self, *arguments):
        """The dates go by the count of commands, so that both clones make the very same commits."""
        self.seconds += 1
        dates = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), f"{self.seconds} +0000")
        environment = {**os.environ, **FIXED, **dates, "GIT_EDITOR": "true"}
        arguments = [str(self.tree) if each == "TREE" else each for each in arguments]
        return subprocess.run(["git", "-C", self.top, *arguments], env=environment, capture_output=True, text=True)

    def attempt(self, command):
        """Returns the exit codes. After a conflict the operation is given up, as a person might."""
        done = self.git(*command)
        codes = [done.returncode]
        if done.returncode and command[0] in ("merge", "rebase"):
            codes.append(self.git(command[0], "--abort").returncode)
        elif done.returncode and command == ("stash", "pop") and self.git("ls-files", "--unmerged").stdout:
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
    """Sometimes the next command races with the daemon, and sometimes it meets all that the daemon does."""
    if dice.random() < 0.6:
        clerk.settle()


@pytest.mark.parametrize("seed", SEEDS)
def test_git_does_the_same_with_the_daemon_as_without(clerk, tmp_path, seed):
    dice, clones = random.Random(seed), [Clone(tmp_path.resolve() / name) for name in ("watched", "control")]
    clerk.configure(**{**QUICK, "manifest_quiet": "50ms"})
    clerk.start(clones[0].top / "runs")
    done = []
    for step in range(STEPS):
        if dice.random() < 0.4:
            path = f"runs/{dice.choice(RUNS)}/{dice.choice(['progress.md', 'run.json', 'out/result', f'file-{step}'])}"
            done.append(path)
            for clone in clones:
                write(clone.top / path, {"status": "running", "step": step} if "json" in path else f"step {step}\n")
        else:
            for command in git_commands(dice):
                done.append(command)
                assert clones[0].attempt(command) == clones[1].attempt(command), done
            assert clones[0].refs() == clones[1].refs(), done
        let_the_daemon_act(clerk, dice)
    assert clones[0].git("status", "--porcelain").stdout == clones[1].git("status", "--porcelain").stdout
    wait_for((clones[0].top / "runs/seed/index.json").exists)


def words_in(clone, *where):
    return set(clone.git("grep", "-h", "-o", "-E", "-e", "word-[0-9]+|number=[0-9]+", *where).stdout.split())


def add_run(dice, draft, run, number):
    write(draft / "progress.md", f"# Run\n{event(number)}word-{number}\n")
    for name, text in {".env": "SECRET", "build.log": "SECRET", "DONE": "yes"}.items():
        if dice.random() < 0.7:
            write(draft / name, text)
    draft.rename(run)


@pytest.mark.parametrize("seed", SEEDS)
def test_no_committed_word_is_lost_and_nothing_ignored_is_committed(clerk, tmp_path, seed):
    dice, clone = random.Random(seed), Clone(tmp_path.resolve())
    workspace = clone.top / "runs"
    clerk.configure(**{**QUICK, "manifest_quiet": "50ms"})
    clerk.start(workspace)
    for step in range(STEPS // 5):
        add_run(dice, tmp_path / "draft", workspace / f"run-{step}", step)
        let_the_daemon_act(clerk, dice)
        for command in [*git_commands(dice), *git_commands(dice)]:
            clone.attempt(command)
            let_the_daemon_act(clerk, dice)
        # Git itself may have dropped words by now. From this commit on, only the daemon changes anything.
        clerk.settle()
        for command in (("add", "-A"), ("commit", "-m", "Work")):
            clone.attempt(command)
        committed = words_in(clone, "HEAD")
        for run in workspace.glob("run-*"):
            with suppress(FileNotFoundError):  # It has just moved.
                append(run / "touched", "Someone writes in it, so it is tidied even if git put it here.\n")
        wait_for(
            lambda: (
                not clerk.settle()
                and not any("once it" in str(row["waiting"]) for row in listed(clerk, workspace).values())
            )
        )
        clone.attempt(("add", "-A"))
        assert committed <= words_in(clone, "--cached")
    history = clone.git("log", "--all", "--reflog", "--format=", "--name-only", "-m").stdout
    assert "completed/" in history and "events.log" in history
    assert not [name for name in history.splitlines() if name.endswith((".env", "build.log", "index.json", "index.md"))]
