"""Records that this worker is alive, and takes over the jobs of workers that have died."""

import logging
import threading
import time

from dbos import DBOS

from graphmill.documents import Abilities
from graphmill.store import Store, attempts, queue, workers
from graphmill.store.errors import UnavailableError
from graphmill.store.scratch import Scratch

log = logging.getLogger(__name__)
_BEATS_PER_TIMEOUT = 5


class Heartbeat:
    def __init__(self, store: Store, scratch: Scratch, slots: int, engine_version: str, abilities: Abilities) -> None:
        self._store, self._scratch, self._slots, self._engine_version = store, scratch, slots, engine_version
        self._abilities, self._timeout_s = abilities, store.settings.worker_timeout_s
        self._last_beat = self._in_touch_since = time.monotonic()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="heartbeat", daemon=True)
        self.draining = False

    def beat(self) -> None:
        workers.beat(self._store, self._scratch.id, self._slots, self._engine_version, self.draining, self._abilities)
        now = time.monotonic()
        if now - self._last_beat > self._timeout_s / 2:
            self._in_touch_since = now
        self._last_beat = now

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stop.set()
        self._thread.join(self._timeout_s)

    def _run(self) -> None:
        while not self._stop.is_set():
            try:
                self.beat()
                if not self.draining:
                    self._take_over()
            except UnavailableError as error:
                log.warning("no heartbeat: %s", error)
            except Exception:
                log.exception("no heartbeat")
            self._stop.wait(self._timeout_s / _BEATS_PER_TIMEOUT)

    def _take_over(self) -> None:
        store = self._store
        # A worker on this machine that no longer locks its folder is certainly dead, so there is no need to wait.
        workers.remove(store, self._scratch.sweep())
        # Read before the workers: a worker has a row before it holds a job.
        holders = set(store.queue.holders().values())
        ages = workers.heartbeat_ages(store)
        # No worker can write during an outage, so afterwards the others get one timeout to send a heartbeat.
        judging = time.monotonic() - self._in_touch_since > self._timeout_s
        silent = [id for id, seconds in ages.items() if judging and seconds > self._timeout_s]
        workers.remove(store, silent)
        for dead in sorted(holders - (ages.keys() - silent) - {self._scratch.id}):
            for workflow in DBOS.recover_workflows([dead]):
                log.warning("job taken over", extra={"job_id": queue.job_of(workflow.workflow_id), "from_worker": dead})
            attempts.requeue(store, dead, count_attempt=True)
