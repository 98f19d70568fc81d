"""Compares two models one rewritten region at a time, so that no rounding error can grow on its way to the outputs.

A tensor that keeps its name must keep its meaning. Each such tensor on the border of a rewritten region is compared
with the original's, and its readers are then given the original's value.
"""

from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache, partial
from pathlib import Path

from graphmill.engine.ir import Model, TensorType, Value
from graphmill.engine.ir.copying import copy_model
from graphmill.engine.ir.dtypes import NATIVE
from graphmill.engine.ir.naming import Names
from graphmill.engine.runtime.isolation.held_files import scratch_folder
from graphmill.engine.runtime.runner import Runner
from graphmill.engine.runtime.stored_values import StoredValues, run_into_file
from graphmill.engine.verify.errors import MismatchError, suppress_unless_stopped
from graphmill.engine.verify.onnx.edits import InferredTypes, expose, keep_outputs, read_from_inputs
from graphmill.engine.verify.onnx.judging import beyond, deviations
from graphmill.engine.verify.onnx.reference import Errors, Reference
from graphmill.engine.verify.onnx.regions import border_tensors, borders_read, identically_computed, restore_names

_GROUP_BYTES = 2**30


class InnerTensors:
    """Compares one result's inner tensors."""

    def __init__(self, reference: Reference, result: Model) -> None:
        original = reference.model
        self._reference, self._result = reference, copy_model(result)
        restore_names(original, self._result)
        names = Names.of(self._result.graph)
        types = InferredTypes(self._result)
        dtypes = {value.name: types.dtype(value) for value in self._result.graph.values()}
        self._borders = {
            value.name: Value(names.fresh(f"{value.name}.given"), TensorType(dtype))
            for value in border_tensors(original, self._result)
            if (dtype := reference.types.dtype(value)) in NATIVE and dtypes[value.name] in (dtype, None)
        }
        """For each tensor that is compared, the new graph input that gives its readers the original's value.

        A tensor whose dtype a rule has changed lies inside a region.
        """
        identical = identically_computed(original, self._result, set(self._borders))
        compared = [*self._borders, *(slot.name for slot in original.graph.output_slots)]
        self._to_run = dict.fromkeys(name for name in compared if name not in identical)
        """The tensors that could differ, in running order. The nodes that only the others need are not run again."""
        read = {name for model in (original, self._result) for name in borders_read(model, self._to_run, self._borders)}
        self._given = {name: added for name, added in self._borders.items() if name in read}
        self.agreeing: set[int] = set()
        """The cases on which all regions were seen to agree."""
        self.compared = 0
        """The number of inner tensors that were compared."""

    def check(self, cases: Sequence[int]) -> set[int]:
        """Returns those of the cases on which all regions agree. Raises `MismatchError` if a region is wrong.

        The original runs a group of cases into files, and is closed before the result is opened.
        """
        waiting, self.compared = deque(cases if self._borders else ()), 0
        with suppress_unless_stopped():  # our edits to the copies may be the cause, so a failure proves nothing
            while waiting:
                with scratch_folder(self._reference.scratch) as name:
                    folder = Path(name).absolute()
                    self._compare_group(self._run_original(waiting, folder), folder)
            self.compared = len(self._borders)
        return self.agreeing.intersection(cases)

    def _run_original(self, waiting: deque[int], folder: Path) -> dict[int, StoredValues]:
        """Takes cases from the queue, and returns the original's inner tensors on them."""
        reference, found, nbytes = self._reference, dict[int, StoredValues](), 0
        runner = reference.open(reference.model, partial(expose, tensors=self._given | self._to_run))
        while waiting and nbytes < _GROUP_BYTES:
            index = waiting.popleft()
            found[index] = runner.apply(run_into_file, reference.cases[index].feed, folder)
            reference.confirm_copy(index, found[index])
            nbytes += found[index].path.stat().st_size
        return found

    def _compare_group(self, originals: Mapping[int, StoredValues], folder: Path) -> None:
        reference = self._reference
        add_jitter = partial(reference.jitter.add_to, share=False)
        result = cache(lambda: reference.open(self._result, self._split))
        jittered = cache(lambda: reference.open(reference.model, add_jitter, self._split))

        def errors_of(runner: Callable[[], Runner], index: int, names: Collection[str]) -> Errors:
            if not names:
                return {}
            given = originals[index].select({name: added.name for name, added in self._given.items()})
            actual = runner().apply(run_into_file, reference.cases[index].feed, folder, list(names), given)
            found = reference.differences(originals[index].select({name: name for name in names}), actual)
            actual.path.unlink()
            return found

        for index in originals:
            differing = deviations([(index, errors_of(result, index, self._to_run))])
            for one in beyond(differing, {index: errors_of(jittered, index, [one.name for one in differing])}):
                raise MismatchError(f"tensor {one.error.fault}", reference.cases[index].feed)
            if not any(one.is_large for one in differing):
                self.agreeing.add(index)

    def _split(self, model: Model) -> None:
        expose(model, self._to_run)
        read_from_inputs(model, self._given)
        keep_outputs(model, self._to_run)
