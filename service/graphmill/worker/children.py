"""The child processes of a worker: those that are idle, and the memory that the busy ones use together."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from graphmill.engine.runtime.isolation.system import machine_mb
from graphmill.settings import Settings
from graphmill.worker.child import Child

_SHARE_FOR_ONE_JOB = 0.5
_SHARE_FOR_ALL_JOBS = 0.8


class ChildPool:
    def __init__(self, warm: list[Child], most_idle: int) -> None:
        """Children beyond those in `warm` are started when they are needed."""
        self._idle, self._most_idle = list(warm), most_idle
        self._lock = threading.Lock()

    @contextmanager
    def borrow(self) -> Iterator[Child]:
        """Yields a child. A new one dies with the calling thread, so that thread must last."""
        with self._lock:
            child = self._idle.pop() if self._idle else Child()
        try:
            yield child
        finally:
            with self._lock:
                if len(self._idle) < self._most_idle:
                    self._idle.append(child)
                else:
                    child.close()


class MemoryBudget:
    """Keeps one job, and all of a worker's jobs together, from using up the machine's memory."""

    def __init__(self, settings: Settings) -> None:
        self.job_mb = settings.job_memory_mb or int(machine_mb() * _SHARE_FOR_ONE_JOB)
        self.total_mb = settings.worker_memory_mb or max(self.job_mb, int(machine_mb() * _SHARE_FOR_ALL_JOBS))
        self._used_mb: dict[Child, float] = {}

    def must_stop(self, child: Child, used_mb: float) -> bool:
        """Records a busy child's memory. Returns whether it is the largest, and the total is over the budget."""
        self._used_mb[child] = used_mb
        sizes = self._used_mb.copy().values()
        return sum(sizes) > self.total_mb and used_mb == max(sizes)

    def release(self, child: Child) -> None:
        self._used_mb.pop(child, None)
