"""Connects the slots to DBOS's queues."""

import threading
from collections.abc import Mapping

from dbos import DBOS

from graphmill.store import Store, jobs, queue
from graphmill.store.changes import watch_commits
from graphmill.worker.slots import Slots


def start_dispatch(store: Store, worker: str, slots: Mapping[str, Slots], stop: threading.Event) -> None:
    """Starts taking jobs from each named queue into its slots."""

    queue_of: dict[str, str] = {}

    # No steps, since the job's row records progress; no limit on recoveries, since the row counts tries.
    @DBOS.workflow(name=queue.WORKFLOW, max_recovery_attempts=None)
    def run_job(job_id: str, queue_name: str) -> None:
        queue_of[job_id] = queue_name
        slots[queue_name].run(job_id)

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
        for name in jobs.waiting_queues(store):
            if slots[name].has_room:
                wake(name)

    # These two lines use DBOS's internals, which is why its version is pinned. A queue registered the public way has
    # one slot count for all workers, and fills a slot that comes free only at its next poll.
    for name, group in slots.items():
        dbos._registry._register_internal_queue(
            name, worker_concurrency=group.count, polling_interval_sec=store.settings.poll_s
        )
    dbos._active_workflows_set.on_idle = lambda job_id: wake(queue_of.pop(job_id, queue.JOBS))

    DBOS.launch()
    watch_commits(store.db, wake_if_jobs_wait, store.settings.poll_s, stop)
