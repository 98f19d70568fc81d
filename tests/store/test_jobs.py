from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import sqlalchemy as sa

from graphmill.store import attempts, jobs, plans, queue, tables
from tests.support.stored import begin, dbos_client, finished_job, queued_job, result


def rows(store, table):
    with store.db.read() as connection:
        return connection.scalar(sa.select(sa.func.count()).select_from(table))


def test_a_job_that_cannot_be_enqueued_leaves_no_row(store, monkeypatch):
    monkeypatch.setattr(queue.JobQueue, "add", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        queued_job(store)
    assert rows(store, tables.jobs) == rows(store, tables.graphs) == 0


def test_simultaneous_retries_make_one_job(store):
    with ThreadPoolExecutor(8) as threads:
        ids = set(threads.map(lambda _: queued_job(store, key="once").id, range(8)))
    assert len(ids) == rows(store, tables.jobs) == rows(store, tables.graphs) == 1


def test_a_retry_gets_its_job_after_an_upgrade_that_changes_the_input_key(store):
    job = queued_job(store, key="once")
    store.db.execute(tables.jobs.update().values(input_key="from a spec with fewer fields"))
    assert queued_job(store, key="once").id == job.id


def test_cancelled_and_deleted_jobs_leave_the_queue_and_so_take_no_turn_from_other_projects(store):
    cancelled, deleted, kept = (queued_job(store, model) for model in (b"a", b"b", b"c"))
    jobs.cancel(store, "default", cancelled.id)
    jobs.delete(store, "default", deleted.id)
    assert [queue.job_of(row.workflow_id) for row in dbos_client(store).list_workflows(status="ENQUEUED")] == [kept.id]
    store.queue.forget_finished(timedelta(seconds=-5))
    assert len(dbos_client(store).list_workflows()) == 1


@pytest.mark.parametrize(("goal", "is_cached"), [("speed", False), ("size", True)])
def test_compression_that_measured_times_shape_is_no_cache_hit(store, goal, is_cached):
    spec = {"compress": {"goal": goal}}
    attempts.succeed(store, begin(store, queued_job(store, spec=spec).id, "a"), result(store, {}))
    assert queued_job(store, spec=spec).cached == is_cached


def test_another_engine_version_misses_the_cache(store):
    finished_job(store)
    assert (queued_job(store).cached, queued_job(store, engine_version="2").cached) == (True, False)


def test_of_two_tries_the_overtaken_one_cannot_fail_the_job_and_one_result_is_kept(store):
    job = queued_job(store)
    frozen, current = begin(store, job.id, "a"), begin(store, job.id, "b")
    assert not attempts.fail(store, frozen, "timeout", "")
    with ThreadPoolExecutor(2) as threads:
        stored = threads.map(lambda attempt: attempts.succeed(store, attempt, result(store, {})), (frozen, current))
    assert sorted(stored) == [False, True]
    assert rows(store, tables.results) == 1


def test_a_cancelled_job_stays_cancelled(store):
    job = queued_job(store)
    attempt = begin(store, job.id, "a")
    jobs.cancel(store, "default", job.id)
    attempts.requeue(store, "a", count_attempt=True)
    assert not attempts.succeed(store, attempt, result(store, {}))
    assert begin(store, job.id, "b") is None
    assert jobs.get(store, "default", job.id).status == "cancelled"


def test_plans_are_paged_and_filtered_whatever_the_nodes_are_called(store):
    names = ["a", "it's\0", "x" * 10_000, "d"]
    assignments = [{"node": name, "stream": i % 2, "position": i // 2, "graph": ["if"]} for i, name in enumerate(names)]
    events = [{"id": 0, "record_after": "a", "wait_before": "d"}]
    clusters = [
        {"id": 0, "kind": "npu", "nodes": ["d", "a"], "file": "parts/000.onnx"},
        {"id": 1, "kind": "cpu", "nodes": [names[2]], "file": "parts/001.onnx"},
    ]
    report = {"streams": {"assignments": assignments, "events": events}, "partition": {"clusters": clusters}}
    job = finished_job(store, report=report)

    def window(after=None, limit=10):
        return plans.PlanPage("default", job.id, after, limit)

    first = plans.assignments(store, window(limit=3), None, None)
    last = plans.assignments(store, window(int(first.next_cursor), limit=3), None, None)
    assert (first.items + last.items, last.next_cursor) == (assignments, None)
    assert plans.assignments(store, window(), 0, None).items == assignments[::2]
    assert plans.assignments(store, window(), 1, names[1]).items == [assignments[1]]
    assert [plans.events(store, window(), node).items for node in ("a", "d", "b")] == [events, events, []]
    assert plans.partitions(store, window(), None, None).items == clusters
    assert plans.partitions(store, window(limit=1), None, None).items == clusters[:1]
    assert plans.partitions(store, window(), "cpu", None).items == clusters[1:]
    assert plans.partitions(store, window(), None, "a").items == clusters[:1]
