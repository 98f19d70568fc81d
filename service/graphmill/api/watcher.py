"""Lets any number of requests wait for their jobs, at the cost of one query for each commit."""

import asyncio
import threading
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from functools import partial

from fastapi.concurrency import run_in_threadpool

from graphmill.documents import Job
from graphmill.store import Store, jobs
from graphmill.store.changes import watch_commits
from graphmill.store.errors import UnavailableError

_LONGEST_SILENCE_S = 15


class Watcher:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._waiters: dict[Callable[[], object], str] = {}
        self._states: dict[str, object] = {}
        self._closed = threading.Event()
        watch_commits(store.db, self._look, store.settings.poll_s, self._closed)

    def close(self) -> None:
        """Ends every wait."""
        self._closed.set()
        for wake in self._waiters.copy():
            wake()

    def _look(self) -> None:
        waiters = self._waiters.copy()
        found = jobs.states(self._store, set(waiters.values())) if waiters else {}
        previous, self._states = self._states, {id: found.get(id, "deleted") for id in waiters.values()}
        # Those who began to wait during the query may have read the job before it changed, too.
        for wake, id in self._waiters.copy().items():
            if self._states.get(id) != previous.get(id):
                wake()

    async def follow(self, project: str, job: Job, seconds: float) -> AsyncGenerator[Job]:
        """The job whenever it may have changed, until it ends or time is up. Outlasts a database outage."""
        deadline, changed = time.monotonic() + seconds, asyncio.Event()
        wake = partial(asyncio.get_running_loop().call_soon_threadsafe, changed.set)
        self._waiters[wake] = job.id
        try:
            while True:
                changed.clear()
                silence = _LONGEST_SILENCE_S
                try:
                    job = job if job.ended else await run_in_threadpool(jobs.get, self._store, project, job.id)
                except UnavailableError:
                    silence = 1
                yield job
                if job.ended or self._closed.is_set() or (left := deadline - time.monotonic()) <= 0:
                    return
                with suppress(TimeoutError):
                    await asyncio.wait_for(changed.wait(), min(left, silence))
        finally:
            del self._waiters[wake]

    async def wait(self, project: str, job: Job, seconds: float) -> Job:
        """The job once it has ended, or as it is after this long."""
        if seconds:
            async with aclosing(self.follow(project, job, seconds)) as updates:
                async for update in updates:
                    job = update
        return job
