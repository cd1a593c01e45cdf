"""The scheduler alone says when compression is due, across a restart and a suspend too."""

import time
from contextlib import closing

from support import wait_for

from runclerk.daemon.scheduler import Scheduler

YEARLY = "0 0 1 1 *"
YEAR = 366 * 86400


def test_times_that_were_missed_while_stopped_are_made_up_once():
    rounds = []
    with closing(Scheduler(time.time)) as scheduler:
        scheduler.add_compression("w", YEARLY, time.time() - 3 * YEAR, lambda: rounds.append(1))
        wait_for(lambda: rounds and scheduler.next_compression("w") > time.time())
    assert rounds == [1]


def test_a_time_that_passed_in_a_suspend_is_made_up_on_waking():
    rounds = []
    slept = [0]
    with closing(Scheduler(lambda: time.time() + slept[0])) as scheduler:
        scheduler.add_compression("w", YEARLY, time.time(), lambda: rounds.append(1))
        slept[0] = 2 * YEAR
        scheduler.notice_clock_jump()
        wait_for(lambda: rounds and scheduler.next_compression("w") > time.time() + slept[0])
    assert rounds == [1]
