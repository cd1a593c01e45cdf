"""Cron expressions with cron's own meaning, in local time."""

from datetime import datetime

from cronsim import CronSim, CronSimError

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def next_time(expression: str, after: float) -> float:
    """Return the first time later than `after` that the expression names."""
    fields = _NICKNAMES.get(expression.strip().lower(), expression)
    try:
        # Naive times leave the zone to the C library, which knows every form of TZ.
        moments = (moment.timestamp() for moment in CronSim(fields, datetime.fromtimestamp(after)))
        return next(moment for moment in moments if moment > after)
    except (CronSimError, StopIteration) as error:
        cause = str(error).lower() or "it never comes"
        raise ValueError(
            f'{expression!r} is not a cron schedule ({cause}); write one such as "17 3 * * *"'
        ) from None
