"""Connects the slots to DBOS's queues."""

import threading
from collections.abc import Mapping
from functools import partial

from dbos import DBOS, Queue

from graphmill.documents import Abilities
from graphmill.store import Store, attempts, backlog, dbos_internals, queue
from graphmill.store.commits import watch_commits
from graphmill.worker.slots import Slots


def start_dispatch(
    store: Store, worker: str, abilities: Abilities, slots: Mapping[str, Slots], stop: threading.Event
) -> None:
    """Starts taking jobs from each named queue into its slots."""
    queue_of: dict[str, str] = {}

    # No steps, since the job's row records progress; no limit on recoveries, since the row counts tries.
    @DBOS.workflow(name=queue.WORKFLOW, max_recovery_attempts=None)
    def run_job(job_id: str, queue_name: str) -> None:
        workflow = str(DBOS.workflow_id)
        queue_of[workflow] = queue_name
        slots[queue_name].run(workflow)

    dbos = DBOS(
        config={
            "name": queue.APPLICATION,
            "application_version": queue.APPLICATION_VERSION,
            "executor_id": worker,
            "system_database_engine": store.db.engine,
            "run_migrations": False,
            "use_listen_notify": False,
            "enable_otlp": False,
            "log_level": "WARNING",
        }
    )

    def wake(name: str) -> None:
        if not stop.is_set():
            DBOS.wake_queue(name)

    def wake_if_jobs_wait() -> None:
        """Checks for queued jobs first, because a DBOS poll costs far more and each job makes several commits."""
        names, any_postponed = backlog.waiting_queues(store, abilities)
        for name in names:
            if slots[name].has_room:
                wake(name)
        if any_postponed:
            attempts.resume_due(store)

    def register(name: str, slots_per_project: int) -> Queue:
        return dbos_internals.register_own_queue(dbos, name, slots[name].count, slots_per_project, poll_s)

    poll_s = store.settings.poll_s
    job_queue = register(queue.JOBS, slots_per_project=0)
    for name in (queue.DERIVATIONS, queue.LAYOUTS):
        register(name, slots_per_project=1)
    dbos_internals.on_free_slot(dbos, lambda workflow: wake(queue_of.pop(workflow, queue.JOBS)))
    DBOS.launch()
    dbos_internals.poll_cheaply(dbos)
    allowed, choose = partial(backlog.partitions_for, store, abilities), partial(backlog.next_partition, store)
    dbos_internals.choose_partitions(dbos, job_queue, allowed, choose)
    watch_commits(store.db, wake_if_jobs_wait, poll_s, stop)
