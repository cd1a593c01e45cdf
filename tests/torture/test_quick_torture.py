"""The quick form of `make torture`, and the checks that it can fail."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from torture.cases import CASES
from torture.crew import audit, line

TORTURE = [sys.executable, str(Path(__file__).parent), "--quick", "--seed", "1"]


def torture(clerk, tmp_path, *arguments):
    environment = {**clerk.environment, "TMPDIR": str(tmp_path)}
    return subprocess.run([*TORTURE, *arguments], env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("scenario", ["writers", "writers-no-lease", "kills", "kills-no-lease"])
def test_no_line_is_lost(clerk, tmp_path, scenario):
    done = torture(clerk, tmp_path, scenario)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("share", range(3))
def test_a_write_that_is_cut_short_is_recovered(clerk, tmp_path, share):
    done = torture(clerk, tmp_path, *(f"steps-{case}" for case in list(CASES)[share::3]))
    assert done.returncode == 0, done.stdout + done.stderr


def test_no_version_is_lost(clerk, tmp_path):
    done = torture(
        clerk,
        tmp_path,
        "history-kills",
        "history-kills-bounded",
        "history-no-room",
        "history-restores",
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_temp_and_rename_fails_the_harness(clerk, tmp_path):
    done = torture(clerk, tmp_path, "writers", "--unsafe")
    assert done.returncode == 1
    assert re.search(r"FAIL writers: .*; [1-9][\d,]* lost", done.stdout), done.stdout + done.stderr


@pytest.mark.parametrize(
    ("fault", "prose", "logged"),
    [
        ("lost", [0], [1]),
        ("doubled", [0], [1, 1, 2]),
        ("reordered", [0], [2, 1]),
        ("misplaced", [0, 1], [2]),
        ("garbled", [0], [1, 2, 3]),
    ],
)
def test_the_audit_sees_each_kind_of_fault(fault, prose, logged):
    narrative, log = (
        b"".join(line(0, number) for number in numbers) for numbers in (prose, logged)
    )
    assert +audit([3], narrative, log) == {fault: 1}
