"""When a pass that met a busy file or an error is tried again."""

from runclerk.model.context import PassContext


def backoff(trouble: str, failures: int) -> float:
    first, longest = (0.05, 5.0) if trouble == "busy" else (0.5, 30.0)
    return min(longest, first * 2.0 ** min(failures - 1, 10))


def schedule_retry(context: PassContext, earlier_failures: int) -> int:
    """Set a troubled pass's time to try again, and return how many passes in a row have been troubled."""
    if context.trouble is None:
        return 0
    failures = 1 if context.trouble == "busy" and context.actions else earlier_failures + 1
    context.wake_at(context.now + backoff(context.trouble, failures))
    context.again |= context.trouble == "busy"
    return failures
