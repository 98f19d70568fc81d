from graphmill.engine.runtime.isolation import memory
from graphmill.settings import Settings
from graphmill.worker.children import MemoryBudget


def test_the_default_limits_are_shares_of_the_containers_memory(tmp_path, monkeypatch):
    (limit := tmp_path / "memory.max").write_text(f"{1000 * 2**20}\n")
    monkeypatch.setattr(memory, "_CONTAINER_LIMITS", [limit])
    monkeypatch.setattr("graphmill.worker.children.machine_mb", memory.machine_mb.__wrapped__)
    default, generous = MemoryBudget(Settings()), MemoryBudget(Settings(job_memory_mb=950))
    assert (default.job_mb, default.total_mb) == (500, 800)
    assert (generous.job_mb, generous.total_mb) == (950, 950)
