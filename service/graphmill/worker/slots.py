"""A fixed number of slots, and the loop that runs a job in one of them."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat
from typing import TypeVar
from weakref import WeakValueDictionary

from graphmill.documents import Abilities
from graphmill.retrying import retry
from graphmill.store import Store, attempts, queue
from graphmill.store.errors import UnavailableError
from graphmill.store.scratch import Scratch
from graphmill.worker.attempt_runner import AttemptRunner
from graphmill.worker.child import ChildPool, JobProcess, MemoryBudget

log = logging.getLogger(__name__)
T = TypeVar("T")


class Slots:
    def __init__(
        self,
        store: Store,
        scratch: Scratch,
        count: int,
        children: ChildPool,
        memory: MemoryBudget,
        abilities: Abilities,
    ) -> None:
        self.count, self._abilities = count, abilities
        self._store, self._scratch, self._children, self._memory = store, scratch, children, memory
        # Children die with the thread that started them, and these threads last.
        self._threads = ThreadPoolExecutor(count, thread_name_prefix="slot")
        self._workflow_locks: WeakValueDictionary[str, threading.Semaphore] = WeakValueDictionary()
        self._lock = threading.Lock()
        self._open = threading.Event()
        self._open.set()

    def warm(self) -> None:
        """Starts a child if none is idle, so that the next job need not wait for the engine to load."""

        def start() -> None:
            with self._children.borrow():
                pass

        self._threads.submit(start)

    def close(self) -> None:
        """Prevents new attempts. The jobs stay with the queue, for another worker."""
        self._open.clear()

    @property
    def busy(self) -> bool:
        return bool(self._workflow_locks)

    @property
    def has_room(self) -> bool:
        return len(self._workflow_locks) < self.count

    def run(self, workflow: str) -> None:
        """Returns only when the job has ended, is postponed or belongs to another worker, so that none is lost."""
        job_id = queue.job_of(workflow)
        # A worker that was taken for dead can be handed a job that it is still running.
        with self._lock:
            lock = self._workflow_locks.setdefault(workflow, threading.Semaphore())
        with lock:
            try:
                self._threads.submit(self._run_in_child, workflow).result()
            except Exception:
                log.exception("job failed", extra={"job_id": job_id})
                message = "a fault in graphmill's worker; its log has the cause"
                until_available(lambda: attempts.abandon(self._store, job_id, message))

    def _run_in_child(self, workflow: str) -> None:
        with self._children.borrow() as child:
            self._try_until_settled(workflow, child)
            child.refresh()

    def _try_until_settled(self, workflow: str, child: JobProcess) -> None:
        store, worker = self._store, self._scratch.id
        while self._open.wait() and (attempt := until_available(lambda: attempts.begin(store, workflow, worker))):
            log.info("job started", extra={"job_id": attempt.job.id, "attempt": attempt.job.attempts})
            if AttemptRunner(store, self._scratch, child, self._memory, self._abilities, attempt).run():
                return
            if until_available(store.queue.holders).get(workflow) != worker:
                return


def until_available(operation: Callable[[], T]) -> T:
    return retry(operation, UnavailableError, repeat(1), lambda error: log.warning("waiting: %s", error))
