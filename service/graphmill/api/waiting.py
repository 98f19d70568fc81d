"""Limits the requests that stay open to wait for a job, so that they cannot use up the process's file descriptors."""

import resource
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from graphmill.engine.errors import GraphmillError
from graphmill.settings import Settings

_SHARE_OF_OPEN_FILES = 0.75
_SHARE_FOR_ONE_PROJECT = 0.75
_MOST_BY_DEFAULT = 10_000


class TooManyWaitingError(GraphmillError):
    """The process holds as many event streams and waiting requests as it may."""

    code = "unavailable"


class WaitingRoom:
    """Counts the waiting requests of each project. Only the event loop uses it, so it needs no lock."""

    def __init__(self, settings: Settings) -> None:
        open_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._most = settings.max_waiting_requests or min(int(open_files * _SHARE_OF_OPEN_FILES), _MOST_BY_DEFAULT)
        self._waiting: Counter[str] = Counter()

    @contextmanager
    def seat(self, project: str) -> Iterator[None]:
        if self._waiting.total() >= self._most or self._waiting[project] >= self._most * _SHARE_FOR_ONE_PROJECT:
            raise TooManyWaitingError("too many event streams and waiting requests are open; ask without waiting")
        self._waiting[project] += 1
        try:
            yield
        finally:
            self._waiting[project] -= 1
