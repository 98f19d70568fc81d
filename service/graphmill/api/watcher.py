"""Lets any number of requests wait for their jobs, at the cost of one query for each commit."""

import asyncio
import resource
import threading
import time
from collections import Counter
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial

from fastapi import Request
from fastapi.concurrency import run_in_threadpool

from graphmill.documents import UNFINISHED, JobDocument
from graphmill.store import Store, jobs
from graphmill.store.commits import watch_commits
from graphmill.store.errors import UnavailableError

_LONGEST_SILENCE_S = 15
_SHARE_OF_OPEN_FILES = 0.75
_SHARE_FOR_ONE_PROJECT = 0.75
_MOST_BY_DEFAULT = 10_000


class TooManyWaitingError(UnavailableError):
    """The process holds as many event streams and waiting requests as it may."""


@dataclass(eq=False)
class _Waiter:
    job: JobDocument
    """The job as it was last read."""
    every_change: bool
    wake: Callable[[], object]

    def cares_for(self, state: tuple[str, str | None] | None) -> bool:
        if state is None or state[0] not in UNFINISHED:
            return True
        return self.every_change and state != (self.job.status, self.job.stage)


class Watcher:
    def __init__(self, store: Store) -> None:
        self._store = store
        open_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        affordable = min(int(open_files * _SHARE_OF_OPEN_FILES), _MOST_BY_DEFAULT)
        self._most = store.settings.max_waiting_requests or affordable
        self._waiting: Counter[str] = Counter()
        self._waiters: set[_Waiter] = set()
        self._closed = threading.Event()
        watch_commits(store.db, self._wake_waiters, store.settings.poll_s, self._closed)

    def close(self) -> None:
        """Ends every wait."""
        self._closed.set()
        for waiter in self._waiters.copy():
            waiter.wake()

    @contextmanager
    def counted(self, project: str) -> Iterator[None]:
        """Limits the open requests, so that they cannot use up the file descriptors. Only the event loop calls it."""
        if self._waiting.total() >= self._most or self._waiting[project] >= self._most * _SHARE_FOR_ONE_PROJECT:
            raise TooManyWaitingError("too many event streams and waiting requests are open; ask without waiting")
        self._waiting[project] += 1
        try:
            yield
        finally:
            self._waiting[project] -= 1

    def _wake_waiters(self) -> None:
        if waiters := self._waiters.copy():
            states = jobs.states(self._store, {waiter.job.id for waiter in waiters})
            for waiter in waiters:
                if waiter.cares_for(states.get(waiter.job.id)):
                    waiter.wake()

    async def follow(
        self, project: str, job: JobDocument, seconds: float, *, every_change: bool = True
    ) -> AsyncGenerator[JobDocument]:
        """Yields the job whenever it may have changed, until it ends or time is up. Survives a database outage."""
        deadline, changed = time.monotonic() + seconds, asyncio.Event()
        waiter = _Waiter(job, every_change, partial(asyncio.get_running_loop().call_soon_threadsafe, changed.set))
        self._waiters.add(waiter)  # before the first read, so that no commit falls between the two
        try:
            while True:
                changed.clear()
                silence = _LONGEST_SILENCE_S
                try:
                    job = job if job.ended else await run_in_threadpool(jobs.get, self._store, project, job.id)
                except UnavailableError:
                    silence = 1
                waiter.job = job
                yield job
                if job.ended or self._closed.is_set() or (left := deadline - time.monotonic()) <= 0:
                    return
                with suppress(TimeoutError):
                    await asyncio.wait_for(changed.wait(), min(left, silence))
        finally:
            self._waiters.remove(waiter)

    async def wait(self, project: str, job: JobDocument, seconds: float, request: Request | None = None) -> JobDocument:
        """Returns the job as soon as it has ended, or after `seconds`, or soon after the request's client has left."""
        if not seconds or job.ended:
            return job
        with self.counted(project):
            async with aclosing(self.follow(project, job, seconds, every_change=False)) as updates:
                async for update in updates:
                    job = update
                    if request and await request.is_disconnected():
                        break
        return job
