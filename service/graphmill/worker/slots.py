"""A fixed number of slots, and the loop that runs a job in one of them."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar
from weakref import WeakValueDictionary

from graphmill.store import Store, attempts
from graphmill.store.errors import UnavailableError
from graphmill.store.scratch import Scratch
from graphmill.worker.child import Child
from graphmill.worker.children import ChildPool, MemoryBudget
from graphmill.worker.trial import Trial

log = logging.getLogger(__name__)
T = TypeVar("T")


class Slots:
    def __init__(self, store: Store, scratch: Scratch, count: int, children: ChildPool, memory: MemoryBudget) -> None:
        self.count = count
        self._store, self._scratch, self._children, self._memory = store, scratch, children, memory
        # Children die with the thread that started them, and these threads last.
        self._threads = ThreadPoolExecutor(count, thread_name_prefix="slot")
        self._turns: WeakValueDictionary[str, threading.Semaphore] = WeakValueDictionary()
        self._turns_lock = threading.Lock()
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
        return bool(self._turns)

    @property
    def has_room(self) -> bool:
        return len(self._turns) < self.count

    def run(self, job_id: str, workflow: str) -> None:
        """Returns only when the job has ended, is postponed or belongs to another worker, so that none is lost."""
        # A worker that was taken for dead can be handed a job that it is still running.
        with self._turns_lock:
            turn = self._turns.setdefault(workflow, threading.Semaphore())
        with turn:
            try:
                self._threads.submit(self._run_in_child, job_id, workflow).result()
            except Exception:
                log.exception("job failed", extra={"job_id": job_id})
                message = "a fault in graphmill's worker; its log has the cause"
                persist(lambda: attempts.abandon(self._store, job_id, message))

    def _run_in_child(self, job_id: str, workflow: str) -> None:
        with self._children.borrow() as child:
            self._try_until_settled(job_id, workflow, child)
            child.refresh()

    def _try_until_settled(self, job_id: str, workflow: str, child: Child) -> None:
        store, worker = self._store, self._scratch.id
        while self._open.wait() and (attempt := persist(lambda: attempts.begin(store, job_id, worker, workflow))):
            log.info("job started", extra={"job_id": job_id, "attempt": attempt.job.attempts})
            if Trial(store, self._scratch, child, self._memory, attempt).run():
                return
            if persist(store.queue.holders).get(workflow) != worker:
                return


def persist(operation: Callable[[], T]) -> T:
    while True:
        try:
            return operation()
        except UnavailableError as error:
            log.warning("waiting: %s", error)
            time.sleep(1)
