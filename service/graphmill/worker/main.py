"""A worker process from start to drain."""

import gc
import logging
import os
import signal
import threading
import time
from contextlib import suppress
from typing import NoReturn

from graphmill.settings import ServiceSettings, SettingsError
from graphmill.worker.child import ChildPool, JobProcess, MemoryBudget
from graphmill.worker.messages import Crashed, Survey, Surveyed

log = logging.getLogger(__name__)
_HIDDEN_SLOTS = 3
"""How many projects a worker builds indexes for at once, and how many it draws layouts for."""
_S3_RETRY_S = 2
"""A job holds its slot while a call waits for S3. After this long it is postponed instead."""
_SETTLING_S = 5
"""The child for queries starts this much later, so that jobs which were waiting get the cores first."""


def run_worker(settings: ServiceSettings) -> NoReturn:
    children = [JobProcess() for _ in range(settings.workers)]
    children[-1].send(Survey())

    # The children load the engine while this process loads the store.
    from dbos import DBOS

    from graphmill.store import Store, attempts, queue, workers
    from graphmill.store.errors import UnavailableError
    from graphmill.store.scratch import Scratch
    from graphmill.worker.dispatch import start_dispatch
    from graphmill.worker.heartbeat import Heartbeat
    from graphmill.worker.slots import Slots, until_available

    store = Store.open(settings.model_copy(update={"s3_retry_s": min(settings.s3_retry_s, _S3_RETRY_S)}))
    while not until_available(lambda: store.blobs.verify_at_start(may_choose=False)):
        log.info("waiting: no API has started on %s yet, so the farm has no blob store", store.db.name)
        time.sleep(1)
    while not isinstance(answer := children[-1].receive(None), Surveyed):
        if isinstance(answer, Crashed):
            raise SettingsError(f"the engine does not load: its process {answer.cause}")
    abilities = answer.abilities.model_copy(update={"tags": sorted(set(settings.tags))})
    scratch = Scratch(settings, "worker")
    memory, for_hidden_jobs = MemoryBudget(settings), ChildPool([], most_idle=2)
    slots = {
        queue.JOBS: Slots(
            store, scratch, len(children), ChildPool(children, most_idle=len(children)), memory, abilities
        ),
        queue.DERIVATIONS: Slots(store, scratch, _HIDDEN_SLOTS, for_hidden_jobs, memory, abilities),
        queue.LAYOUTS: Slots(store, scratch, _HIDDEN_SLOTS, for_hidden_jobs, memory, abilities),
    }
    heartbeat = Heartbeat(store, scratch, len(children), str(children[-1].engine_version), abilities)
    stop, leave = threading.Event(), threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda received, _: leave.set() if _is_impatient(received, stop) else stop.set())

    heartbeat.beat()
    start_dispatch(store, scratch.id, abilities, slots, stop)
    heartbeat.start()
    log.info("worker started", extra={"worker_id": scratch.id, "slots": len(children), "tags": abilities.tags})
    gc.freeze()  # what is loaded by now stays, so collections need not walk it
    if not stop.wait(_SETTLING_S):
        slots[queue.DERIVATIONS].warm()
    stop.wait()

    log.info("worker draining", extra={"worker_id": scratch.id})
    heartbeat.draining = True
    if any(group.busy for group in slots.values()):

        def drain() -> None:
            DBOS.destroy(workflow_completion_timeout_sec=settings.drain_s + 10)
            leave.set()

        threading.Thread(target=drain, daemon=True).start()
        leave.wait(settings.drain_s)

    # Whatever is unfinished goes back to the queue at once, and this try does not count against it.
    heartbeat.stop()
    with suppress(UnavailableError):
        for group in slots.values():
            group.close()
        attempts.requeue(store, scratch.id, count_attempt=False)
        workers.remove(store, [scratch.id])
    scratch.close()
    store.db.close()
    log.info("worker stopped", extra={"worker_id": scratch.id})
    # Slots may still be waiting for children, which die with this process.
    os._exit(0)


def _is_impatient(received: int, stop: threading.Event) -> bool:
    """Returns whether a signal asks to stop without draining.

    A second Ctrl-C does. A second SIGTERM does not, because an init system and `graphmill serve` may each send one.
    """
    return received == signal.SIGINT and stop.is_set()
