"""Repeats calls that may fail for a while."""

import random
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def retry(
    call: Callable[[], T],
    temporary: type[Exception],
    pauses: Iterable[float],
    report: Callable[[Exception], object] = lambda _: None,
) -> T:
    """After each `temporary` error, sleeps for the next of `pauses` and calls again. Raises once they run out."""
    remaining = iter(pauses)
    while True:
        try:
            return call()
        except temporary as error:
            if (pause := next(remaining, None)) is None:
                raise
            report(error)
        time.sleep(pause)


def backoff(seconds: float, first: float = 0.1, longest: float = 2) -> Iterator[float]:
    """Yields growing pauses for `seconds`. They vary, so that many callers do not all return at once."""
    deadline, pause = time.monotonic() + seconds, first
    while time.monotonic() < deadline:
        yield pause * random.uniform(0.5, 1)
        pause = min(2 * pause, longest)
