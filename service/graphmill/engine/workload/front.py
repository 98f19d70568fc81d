"""Gets inputs for a model that was cut from the front, by running the part of the original that was cut off.

Random values seldom look like an inner tensor, and are not even valid where it holds sizes or indices.
"""

from functools import cached_property

from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.formats import load_input
from graphmill.engine.ir import Model
from graphmill.engine.job import Job
from graphmill.engine.rewrite.interface.cutting import cut
from graphmill.engine.rewrite.interface.onnx import pin_inputs
from graphmill.engine.runtime.errors import RunError, StoppedError
from graphmill.engine.runtime.job_runtime import job_runtime
from graphmill.engine.runtime.protocol import UNOPTIMIZED, Values
from graphmill.engine.runtime.runner import Runner
from graphmill.engine.runtime.seeding import seed_random_ops
from graphmill.engine.runtime.stored_values import StoredValues, store
from graphmill.engine.workload.cases import CaseFinder
from graphmill.engine.workload.feeds import as_dtype
from graphmill.engine.workload.samples import Sample, fitted


class Front:
    """The part of the original that computes the new inputs of `rest`. It also takes the old inputs that `rest` has."""

    def __init__(self, job: Job, rest: Model) -> None:
        self._job, self.model = job, load_input(job)
        self._rest = {job.spec.old_name(value.name): value for value in rest.graph.inputs}
        self._passed: dict[str, StoredValues] = {}
        pin_inputs(self.model, job.spec)
        inputs = list(self.model.graph.inputs)
        cut(self.model, None, job.spec.inputs)
        self.model.graph.inputs = [value for value in inputs if value.uses or value.name in self._rest]
        seed_random_ops(self.model)

    def passed_through(self, sample: Sample) -> Sample:
        """Turns a sample of the old inputs into one of the new."""
        if sample.name not in self._passed:
            feed = fitted(sample, self.model).feed
            try:
                self._passed[sample.name] = store(self._renamed(feed | self._runner.run(feed)), self._job.scratch)
            except StoppedError:
                raise
            except RunError as error:
                message = f"samples: give them for the new inputs, since the original fails on {sample.name}: {error}"
                raise InvalidSpecError(message) from None
        return sample._replace(feed=dict(self._passed[sample.name]))

    def generated(self) -> list[Values]:
        shapes = {self._job.spec.old_name(name): dims for name, dims in self._job.spec.sample_shapes.items()}
        try:
            finder = CaseFinder(self.model, self._runner, shapes, self._job.limits)
        except RunError:
            return []  # a front that the runtime cannot load is a common reason to cut it off
        finder.add_all()
        return [self._renamed({**case.feed, **case.outputs}) for case in finder.cases]

    @cached_property
    def _runner(self) -> Runner:
        return job_runtime(self._job).open(self.model, "the front of the original", UNOPTIMIZED)

    def _renamed(self, found: Values) -> Values:
        return {value.name: as_dtype(found[old], value.type.dtype) for old, value in self._rest.items() if old in found}
