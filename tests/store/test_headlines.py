import sqlalchemy as sa

from graphmill.store import headlines, jobs, tables
from tests.support.stored import finished_job

OLD_REPORT = {
    "target": {"name": "npu", "fits": False},
    "compress": {"status": "compressed", "cosine": 0.995, "top1": None},
    "benchmark": {"after_ms": 2.5, "time_ratio": 0.5, "runtime": "1.23.0", "cpu": "Xeon"},
}


def test_an_old_row_gets_the_figures_that_a_new_one_has(store, tmp_path):
    id = finished_job(store, report=OLD_REPORT).id
    new = jobs.get(store, "default", id)
    assert (new.fits, new.time_ms, new.runtime, new.device) == (False, 2.5, "onnxruntime 1.23.0", "Xeon")
    assert (new.accuracy_metric, new.accuracy, new.gate_passed) == ("cosine", 0.995, None)
    store.db.execute(tables.results.update().values(headline=sa.null()))
    assert jobs.get(store, "default", id).fits is None
    headlines.fill_old_rows(store, tmp_path)
    assert jobs.get(store, "default", id) == new
