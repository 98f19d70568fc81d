"""Decides which workers may take a job. Jobs of one project with the same needs share a partition of the queue."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

from graphmill.documents import Abilities
from graphmill.engine.errors import GraphmillError
from graphmill.engine.spec import JobSpec
from graphmill.engine.spec.target import InstalledRuntime

_LONGEST_NAME = 100
"""Needs are indexed, and PostgreSQL limits the size of an entry."""
Use = Literal["optional", "checks", "times"]
"""Whether a job can do without its runtime, must have it, or must have its device too."""


@dataclass(frozen=True)
class Needs:
    tags: tuple[str, ...] = ()
    runtime: str | None = None
    """None for ONNX Runtime's CPU provider, which every worker has."""
    use: Use = "optional"

    @classmethod
    def of(cls, spec: JobSpec, tags: Sequence[str]) -> Self:
        runtime = _runtime_of(spec)
        if runtime is None or spec.target is None:
            return cls(tuple(sorted(tags)))
        is_timed = spec.benchmark or (spec.gate and spec.gate.measures)
        is_named = spec.target.runtime or spec.target.runtime_options
        use: Use = "times" if is_timed else "checks" if is_named else "optional"
        return cls(tuple(sorted(tags)), runtime, use)

    @classmethod
    def parse(cls, text: str) -> Self:
        tags, runtime, use = json.loads(text or '[[], null, "optional"]')
        return cls(tuple(tags), runtime, use)

    @property
    def text(self) -> str:
        """The form that is stored. It is empty if any worker will do."""
        return json.dumps([self.tags, self.runtime, self.use]) if self.tags or self.runtime else ""

    def takers(self, workers: Sequence[Abilities]) -> list[Abilities]:
        """Returns those of the workers that have the tags, and that can do most in the runtime."""
        ranks = [(worker, self._rank(worker)) for worker in workers if set(self.tags) <= set(worker.tags)]
        least = max([{"optional": 0, "checks": 1, "times": 3}[self.use], *(rank for _, rank in ranks)])
        return [worker for worker, rank in ranks if rank >= least]

    def waiting_reason(self, workers: Sequence[Abilities]) -> str | None:
        """Says what the workers lack, unless one of them may take the job."""
        if self.takers(workers):
            return None
        wanted = {f"the tag {tag}": any(tag in worker.tags for worker in workers) for tag in self.tags}
        if self.use != "optional":
            runtime = f"the runtime {self.runtime}" + " and a device to time on" * (self.use == "times")
            wanted[runtime] = bool(Needs((), self.runtime, self.use).takers(workers))
        missing = " and ".join([need for need, exists in wanted.items() if not exists] or wanted)
        return "waiting for a worker" + (missing and f" with {missing}")

    def installed(self, worker: Abilities) -> InstalledRuntime | None:
        return next((runtime for runtime in worker.runtimes if runtime.name == self.runtime), None)

    def result_version(self, version: str, worker: Abilities) -> str:
        """Adds who checks the fit on this worker to the version under which results are cached."""
        if self.runtime is None:
            return version
        runtime = self.installed(worker)
        return f"{version}+{f'{runtime.name} {runtime.version} on {runtime.device}' if runtime else 'table'}"

    def _rank(self, worker: Abilities) -> int:
        runtime = self.installed(worker)
        return 0 if runtime is None else 1 + runtime.runs + runtime.times


def partition_key(project: str, needs: str) -> str:
    """A project's name has no space."""
    return f"{project} {needs}".rstrip()


def split_partition_key(key: str) -> tuple[str, str]:
    project, _, needs = key.partition(" ")
    return project, needs


def _runtime_of(spec: JobSpec) -> str | None:
    if spec.target is None:
        return None
    from graphmill.engine.runtime.registry import announced_name
    from graphmill.engine.targets.catalog import resolve_target

    try:
        name = announced_name(resolve_target(spec.target))
    except GraphmillError:  # any worker can fail the job with this error
        return None
    return name and name[:_LONGEST_NAME]
