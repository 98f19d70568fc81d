"""Puts jobs on DBOS's queues. A workflow carries only the job's id, and all state is in the job's row."""

import time
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa
from dbos import DBOSClient

from graphmill.documents import MAX_PRIORITY
from graphmill.store.database import Database, reaching_database
from graphmill.store.placement import partition_key

APPLICATION = "graphmill"
# Constant, because DBOS hands a workflow only to its own version, and queued jobs must survive an upgrade.
APPLICATION_VERSION = "1"
WORKFLOW = "run_job"
JOBS = "jobs"
# Hidden jobs have their own queues, so that a query waits neither for a long job nor for a large layout.
DERIVATIONS = "derivations"
LAYOUTS = "layouts"
_ENDED = ["SUCCESS", "ERROR", "CANCELLED"]


def name_for(derivation: str | None) -> str:
    """Returns the queue for a hidden job of this kind, or for a user's job."""
    return {None: JOBS, "layout": LAYOUTS}.get(derivation, DERIVATIONS)


def new_workflow(job_id: str) -> str:
    """Returns an id for a workflow that runs the job.

    It starts with the time, because DBOS orders the workflows of one second by their ids on SQLite.
    """
    return f"{time.time_ns()}-{job_id}"


def job_of(workflow: str) -> str:
    return workflow.rpartition("-")[2]


class JobQueue:
    def __init__(self, db: Database) -> None:
        self._client = DBOSClient(
            system_database_engine=db.engine, application_name=APPLICATION, retry_connection_errors=False, lazy=True
        )

    def add(
        self, connection: sa.Connection, queue: str, project: str, workflow: str, priority: int, needs: str = ""
    ) -> None:
        """Adds a job to its partition of the queue. Takes effect when the caller's transaction commits."""
        self._client.enqueue_in_transaction(
            connection,
            {
                "workflow_name": WORKFLOW,
                "queue_name": queue,
                "queue_partition_key": partition_key(project, needs),
                "workflow_id": workflow,
                "app_version": APPLICATION_VERSION,
                "priority": MAX_PRIORITY + 1 - priority,
            },
            job_of(workflow),
            queue,
        )

    def remove(self, workflow: str) -> None:
        with reaching_database():
            self._client.cancel_workflow(workflow)

    def holders(self) -> dict[str, str]:
        """The worker that holds each workflow that has left the queue and not finished."""
        with reaching_database():
            held = self._client.list_workflows(status="PENDING", load_input=False, load_output=False)
        return {workflow.workflow_id: workflow.executor_id or "" for workflow in held}

    def forget_finished(self, age: timedelta) -> None:
        before = (datetime.now(UTC) - age).isoformat()
        with reaching_database():
            while finished := self._client.list_workflows(
                status=_ENDED, completed_before=before, limit=500, load_input=False, load_output=False
            ):
                self._client.delete_workflows([workflow.workflow_id for workflow in finished])
