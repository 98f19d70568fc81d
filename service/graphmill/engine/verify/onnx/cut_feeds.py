"""Gets inputs for a model that was cut from the front, by running the part of the original that was cut off.

Random values seldom look like an inner tensor, and are not even valid where it holds sizes or indices.
"""

from collections.abc import Callable
from functools import partial

from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.formats import load_input
from graphmill.engine.ir import Model
from graphmill.engine.job import Job
from graphmill.engine.rewrite.interface.pinning import pin_dims, pin_shapes
from graphmill.engine.runtime.runner import RunError, Runner, Values
from graphmill.engine.verify.onnx.edits import expose, keep_outputs
from graphmill.engine.workload.cases import CaseFinder
from graphmill.engine.workload.feeds import as_dtype
from graphmill.engine.workload.samples import read_arrays, read_samples


class CutFeeds:
    """`cut` is the model with its new inputs, and `open_edited` opens a session on an edited copy of a model."""

    def __init__(self, job: Job, cut: Model, open_edited: Callable[..., Runner]) -> None:
        self._job, self._cut, self._open = job, cut, open_edited

    def from_samples(self) -> list[Values]:
        """Returns a feed for each uploaded sample, if the samples are of the original's inputs."""
        job, path = self._job, self._job.files.samples
        if not (job.spec.inputs and path):
            return []
        names = [name for old in job.spec.inputs for name in (old, job.spec.rename.get(old))]
        if any(key in names or key.partition("/")[2] in names for key in read_arrays(path, job.limits)):
            return []
        try:
            original, finder = self._front()
        except RunError as error:
            raise InvalidSpecError(
                f"samples: give them for the new inputs, since the original fails: {error}"
            ) from None
        finder.add_samples(read_samples(path, original, job.limits))
        return self._feeds(finder)

    def generated(self) -> list[Values]:
        if not self._job.spec.inputs:
            return []
        try:
            _, finder = self._front()
        except RunError:
            return []  # a front that the runtime cannot load is a common reason to cut it off
        finder.add_all()
        return self._feeds(finder)

    def _front(self) -> tuple[Model, CaseFinder]:
        spec, original = self._job.spec, load_input(self._job)
        inputs = {value.name for value in original.graph.inputs}
        sampled = {spec.old_name(name): dims for name, dims in spec.sample_shapes.items()}
        pinned = {spec.old_name(name): dims for name, dims in spec.input_shapes.items()}
        pin_shapes(original, {name: dims for name, dims in pinned.items() if name in inputs})
        pin_dims(original, spec.dims)
        tensors = spec.inputs or ()
        runner = self._open(original, partial(expose, tensors=tensors), partial(keep_outputs, names=tensors))
        return original, CaseFinder(original, runner, sampled, self._job.limits)

    def _feeds(self, finder: CaseFinder) -> list[Values]:
        old_names = {value: self._job.spec.old_name(value.name) for value in self._cut.graph.inputs}
        tensors = [{**case.feed, **case.outputs} for case in finder.cases]
        return [
            {value.name: as_dtype(found[old], value.type.dtype) for value, old in old_names.items() if old in found}
            for found in tensors
        ]
