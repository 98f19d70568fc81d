"""Connects the slots to DBOS's queues. This uses DBOS's internals, for which it is pinned."""

import threading
from collections.abc import Mapping

from dbos import DBOS, Queue

from graphmill.store import Store, jobs, postponed, queue, turns
from graphmill.store.changes import watch_commits
from graphmill.worker.slots import Slots


def start_dispatch(store: Store, worker: str, slots: Mapping[str, Slots], stop: threading.Event) -> None:
    """Starts taking jobs from each named queue into its slots."""

    queue_of: dict[str, str] = {}

    # No steps, since the job's row records progress; no limit on recoveries, since the row counts tries.
    @DBOS.workflow(name=queue.WORKFLOW, max_recovery_attempts=None)
    def run_job(job_id: str, queue_name: str) -> None:
        workflow = str(DBOS.workflow_id)
        queue_of[workflow] = queue_name
        slots[queue_name].run(job_id, workflow)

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
        names, any_postponed = jobs.waiting_queues(store)
        for name in names:
            if slots[name].has_room:
                wake(name)
        if any_postponed:
            postponed.resume_due(store)

    # A queue registered the public way has one slot count for all workers, and fills a free slot only at its next poll.
    queues = {
        name: dbos._registry._register_internal_queue(
            name, worker_concurrency=group.count, polling_interval_sec=store.settings.poll_s
        )
        for name, group in slots.items()
    }
    for name, registered in queues.items():
        # This limit makes DBOS treat a queue as partitioned. One project's hidden jobs cannot take every slot.
        registered._partition_worker_concurrency = slots[name].count if name == queue.JOBS else 1
    dbos._active_workflows_set.on_idle = lambda workflow: wake(queue_of.pop(workflow, queue.JOBS))

    DBOS.launch()
    _take_turns(dbos, store, queues[queue.JOBS], slots[queue.JOBS].count)
    watch_commits(store.db, wake_if_jobs_wait, store.settings.poll_s, stop)


def _take_turns(dbos: DBOS, store: Store, job_queue: Queue, slot_count: int) -> None:
    """Makes each poll take one job from the project whose turn it is.

    By itself, DBOS picks a partition at random and fills every free slot from it.
    """
    waiting_projects = dbos._sys_db.get_queue_partitions

    def projects_to_poll(queue_name: str) -> list[str]:
        projects = waiting_projects(queue_name)
        if queue_name != job_queue.name:
            return projects
        job_queue._partition_worker_concurrency = slot_count
        if len(projects) > 1:
            projects = [turns.next_project(store, projects)]
            held = dbos._active_workflows_set.count_for_partition(queue_name, projects[0])
            job_queue._partition_worker_concurrency = held + 1
        return projects

    dbos._sys_db.get_queue_partitions = projects_to_poll  # type: ignore[method-assign]
