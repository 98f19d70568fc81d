import pytest
import sqlalchemy as sa

from graphmill.documents import Abilities
from graphmill.engine.spec import parse_spec
from graphmill.engine.spec.target import InstalledRuntime
from graphmill.store import attempts, backlog, jobs, workers
from graphmill.store.errors import QueueFullError
from graphmill.store.placement import Needs, partition_key
from graphmill.store.results import Result
from tests.support.stored import begin, queue_copies, queued_job


def having(name, version="1", tags=(), times=True):
    return Abilities(tags=tags, runtimes=[InstalledRuntime(name=name, version=version, runs=True, times=times)])


PLAIN, ARM = Abilities(), Abilities(tags=["arm"])
SIMULATOR, PHONE = having("qnn", times=False), having("qnn", tags=["phone"])
CUDA = {"extends": "onnxruntime", "runtime_options": {"provider": "CUDAExecutionProvider"}}


@pytest.mark.parametrize(
    ("spec", "tags", "live", "takers"),
    [
        ({"target": "onnxruntime", "benchmark": True}, [], [PLAIN, ARM], [PLAIN, ARM]),
        ({}, ["arm"], [PLAIN, ARM], [ARM]),
        ({"target": "qnn"}, [], [PLAIN], [PLAIN]),
        ({"target": "qnn"}, [], [PLAIN, SIMULATOR], [SIMULATOR]),
        ({"target": "qnn"}, ["arm"], [ARM, PHONE], [ARM]),
        ({"target": "qnn", "gate": True}, [], [SIMULATOR, PHONE], [PHONE]),
        ({"target": "qnn", "gate": {"max_size_ratio": 1}}, [], [PLAIN], [PLAIN]),
        ({"target": "no such target"}, [], [PLAIN], [PLAIN]),
        ({}, ["arm", "big"], [ARM], "the tag big"),
        ({}, ["arm", "phone"], [ARM, PHONE], "the tag arm and the tag phone"),
        ({"target": "qnn", "benchmark": True}, [], [SIMULATOR], "the runtime qnn and a device to time on"),
        ({"target": CUDA}, [], [PLAIN], "the runtime onnxruntime:CUDAExecutionProvider"),
    ],
)
def test_who_may_take_a_job(spec, tags, live, takers):
    needs = Needs.parse(Needs.of(parse_spec(spec), tags).text)
    if isinstance(takers, str):
        assert (needs.takers(live), needs.waiting_reason(live)) == ([], f"waiting for a worker with {takers}")
    else:
        assert (needs.takers(live), needs.waiting_reason(live)) == (takers, None)


def test_jobs_for_an_absent_worker_wake_no_other_and_fill_no_others_queue(store):
    object.__setattr__(store, "settings", store.settings.model_copy(update={"max_queued_jobs": 2}))
    waiting = [queued_job(store, runs_on=["arm"]) for _ in range(2)]
    assert waiting[0].stage == "waiting for a worker with the tag arm"
    assert (backlog.waiting_queues(store, PLAIN), backlog.waiting_queues(store, ARM)) == (
        ([], False),
        (["jobs"], False),
    )
    with pytest.raises(QueueFullError):
        queued_job(store, runs_on=["arm"])
    assert queued_job(store).status == queued_job(store, runs_on=["x86"]).status == "queued"
    workers.beat(store, "new", 1, "1", False, ARM)
    assert jobs.get(store, "default", waiting[0].id).stage is None


def test_a_project_has_only_so_many_kinds_of_queued_job(store, monkeypatch):
    monkeypatch.setattr(backlog, "_MOST_KINDS", 2)
    for tag in "aba":
        queued_job(store, runs_on=[tag])
    with pytest.raises(QueueFullError, match="kinds of worker"):
        queued_job(store, runs_on=["c"])


def test_priority_and_age_order_jobs_with_unlike_needs(store):
    keys = [partition_key("default", Needs(tags).text) for tags in ((), ("arm",))]
    first = queued_job(store, runs_on=["arm"])
    queued_job(store), queued_job(store, runs_on=["arm"])
    assert backlog.next_partition(store, keys) == keys[1]
    urgent = queued_job(store, priority=1)
    assert backlog.next_partition(store, keys) == keys[0]
    begin(store, urgent.id), begin(store, first.id)
    assert backlog.next_partition(store, keys) == keys[0]


def test_a_result_is_reused_only_for_the_same_tags_and_the_same_checker(store):
    def is_hit(worker, **request):
        workers.remove(store, ["only"])
        workers.beat(store, "only", 1, "1", False, worker)
        return queued_job(store, spec={"target": "qnn"}, **request).cached

    job = queued_job(store, spec={"target": "qnn"})
    attempts.succeed(store, begin(store, job.id), Result(Needs((), "qnn").result_version("1", PHONE), {}, {}))
    assert is_hit(PHONE)
    assert not is_hit(PHONE, runs_on=["phone"]) and not is_hit(having("qnn", "2")) and not is_hit(PLAIN)


@pytest.mark.parametrize("deployment", ["sqlite"], indirect=True)
def test_jobs_for_an_absent_worker_add_no_steps_to_the_queries_of_others(store):
    steps = []
    sa.event.listen(store.db.engine, "checkout", lambda db, *_: db.set_progress_handler(lambda: steps.append(1), 1))

    def steps_of_a_job():
        steps.clear()
        job = queued_job(store, cache=False)
        backlog.waiting_queues(store, PLAIN), backlog.next_partition(store, ["default", "other"])
        attempts.succeed(store, begin(store, job.id), Result("1", {}, {}))
        return len(steps)

    waiting = queued_job(store, runs_on=["arm"])
    before = steps_of_a_job()
    queue_copies(store, waiting.id, 200)
    assert steps_of_a_job() < 1.1 * before
