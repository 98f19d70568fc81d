"""Compares two models one rewritten region at a time, so that no rounding error can grow on its way to the outputs.

A tensor that keeps its name must keep its meaning. Each such tensor on the border of a rewritten region is compared
with the original's, and its readers are then given the original's value.
"""

from functools import cached_property, partial

from graphmill.engine.ir import Model, TensorType, Value
from graphmill.engine.ir.copying import copy_model
from graphmill.engine.ir.dtypes import NATIVE
from graphmill.engine.ir.naming import Names
from graphmill.engine.runtime.compare import Difference, differences
from graphmill.engine.runtime.runner import Runner, Values
from graphmill.engine.verify.onnx.edits import expose, keep_outputs, read_from_inputs
from graphmill.engine.verify.onnx.reference import Reference
from graphmill.engine.verify.onnx.regions import border_tensors, borders_read, identically_computed, restore_names


class InnerTensors:
    """The sessions that compare one result's inner tensors. Each is opened when it is first needed."""

    def __init__(self, reference: Reference, result: Model) -> None:
        original = reference.model
        self._reference, self._result = reference, copy_model(result)
        restore_names(original, self._result)
        names = Names.of(self._result.graph)
        self.borders = {
            value.name: Value(names.fresh(f"{value.name}.given"), TensorType(dtype))
            for value in border_tensors(original, self._result)
            if (dtype := reference.types.dtype(value)) in NATIVE
        }
        """For each tensor that is compared, the new graph input that gives its readers the original's value."""
        identical = identically_computed(original, self._result, set(self.borders))
        compared = [*self.borders, *(slot.name for slot in original.graph.output_slots)]
        self._to_run = dict.fromkeys(name for name in compared if name not in identical)
        """The tensors that could differ, in running order. The nodes that only the others need are not run again."""
        read = borders_read(original, self._to_run, self.borders) | borders_read(
            self._result, self._to_run, self.borders
        )
        self._given = {name: added for name, added in self.borders.items() if name in read}

    def run_original(self, index: int) -> tuple[Values, Values]:
        """Returns the original's values of the tensors to compare on a case, and a feed that includes its borders."""
        feed = self._reference.cases[index].feed
        found = self._exposed_original.run(feed)
        self._reference.confirm_copy(index, found)
        borders = {added.name: found[name] for name, added in self._given.items()}
        return {name: found[name] for name in self._to_run}, feed | borders

    def result_differences(self, expected: Values, feed: Values) -> dict[str, Difference]:
        """Returns the error of each region of the result."""
        return differences(expected, self._split_result.run(feed)) if expected else {}

    def rounding_differences(self, expected: Values, feed: Values) -> dict[str, Difference]:
        """Returns the error that jitter alone causes in each region of the original."""
        return differences(expected, self._split_jittered_original.run(feed))

    @cached_property
    def _exposed_original(self) -> Runner:
        return self._reference.open(self._reference.model, partial(expose, tensors=self._given | self._to_run))

    @cached_property
    def _split_result(self) -> Runner:
        return self._reference.open(self._result, self._split)

    @cached_property
    def _split_jittered_original(self) -> Runner:
        add_jitter = partial(self._reference.jitter.add_to, share=False)
        return self._reference.open(self._reference.model, add_jitter, self._split)

    def _split(self, model: Model) -> None:
        expose(model, self._to_run)
        read_from_inputs(model, self._given)
        keep_outputs(model, self._to_run)
