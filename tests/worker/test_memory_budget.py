import pytest

from graphmill.engine.runtime.isolation import system
from graphmill.settings import ServiceSettings
from graphmill.worker.child import MemoryBudget

MIB = 2**20
CGROUPS = {
    "container": ("0::/", {"memory.max": 1000 * MIB}),
    "systemd unit": ("0::/system.slice/a.service", {"system.slice/a.service/memory.max": 1000 * MIB}),
    "systemd slice": ("0::/farm.slice/a", {"farm.slice/a/memory.max": "max", "farm.slice/memory.max": 1000 * MIB}),
    "version 1": ("5:cpu:/b\n4:memory:/a", {"memory/a/memory.limit_in_bytes": 1000 * MIB, "b/memory.max": MIB}),
    "version 1 container": ("4:memory:/docker/a", {"memory/memory.limit_in_bytes": 1000 * MIB}),
}


@pytest.mark.parametrize("kind", CGROUPS)
def test_the_default_limits_are_shares_of_the_cgroups_memory(tmp_path, monkeypatch, kind):
    own, limits = CGROUPS[kind]
    for name, content in {"own": own, **limits}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(system, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(system, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr("graphmill.worker.child.machine_mb", system.machine_mb.__wrapped__)
    default, generous = MemoryBudget(ServiceSettings()), MemoryBudget(ServiceSettings(job_memory_mb=950))
    assert (default.job_mb, default.total_mb) == (500, 800)
    assert (generous.job_mb, generous.total_mb) == (950, 950)
