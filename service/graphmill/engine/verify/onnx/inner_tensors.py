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

        The original runs a group of cases into files. Each session is closed before the next is opened.
        """
        waiting = deque(cases if self._borders else ())
        with suppress_unless_stopped():  # our edits to the copies may be the cause, so a failure proves nothing
            while waiting:
                with scratch_folder(self._reference.scratch) as name:
                    folder = Path(name).absolute()
                    self._compare_group(self._run_original(waiting, folder), folder)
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
        errors = self._errors(self._result, dict.fromkeys(originals, self._to_run), originals, folder)
        differing = {index: deviations([(index, found)]) for index, found in errors.items()}
        names = {index: [one.name for one in found] for index, found in differing.items()}
        noise = self._errors(reference.model, names, originals, folder, partial(reference.jitter.add_to, share=False))
        for index in sorted(noise):
            for one in beyond(differing[index], noise):
                raise MismatchError(f"tensor {one.error.fault}", reference.cases[index].feed)
            self.compared = len(self._borders)
            if not any(one.is_large for one in differing[index]):
                self.agreeing.add(index)

    def _errors(
        self,
        model: Model,
        tensors: Mapping[int, Collection[str]],
        originals: Mapping[int, StoredValues],
        folder: Path,
        *edits: Callable[[Model], None],
    ) -> dict[int, Errors]:
        """Runs only the regions of each case's `tensors`, and compares those. A case that fails is left out."""
        reference, wanted = self._reference, {name for names in tensors.values() for name in names}
        errors: dict[int, Errors] = {index: {} for index, names in tensors.items() if not names}
        read = borders_read(model, wanted, self._borders)
        inputs = {name: added for name, added in self._given.items() if name in read}
        runner = cache(lambda: reference.open(model, *edits, partial(_split, tensors=wanted, inputs=inputs)))
        for index in [index for index in tensors if index not in errors]:
            names, given = tensors[index], originals[index].select({name: new.name for name, new in inputs.items()})
            with suppress_unless_stopped():
                actual = runner().apply(run_into_file, reference.cases[index].feed, folder, list(names), given)
                errors[index] = reference.differences(originals[index].select({name: name for name in names}), actual)
                actual.path.unlink()
        return errors


def _split(model: Model, tensors: Collection[str], inputs: Mapping[str, Value]) -> None:
    expose(model, tensors)
    read_from_inputs(model, inputs)
    keep_outputs(model, tensors)
