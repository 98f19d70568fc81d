"""Compares two models one rewritten stretch at a time, so that no rounding error grows on its way to the outputs.

A tensor that keeps its name keeps its meaning. Where a rewritten node reads or writes one, the result's own value is
compared with the original's, and its readers get the original's.
"""

from functools import cached_property, partial

from graphmill.engine.ir import Model, Node, TensorType, Value
from graphmill.engine.ir.copying import copy_model
from graphmill.engine.ir.dtypes import NATIVE
from graphmill.engine.ir.naming import Names
from graphmill.engine.runtime.compare import Gap, gaps
from graphmill.engine.runtime.runner import Runner, Values
from graphmill.engine.shapes import planning_types
from graphmill.engine.verify.onnx.reference import Reference
from graphmill.engine.verify.onnx.variants import add_jitter, expose, force


class Steps:
    def __init__(self, reference: Reference, result: Model) -> None:
        self._reference, self._result = reference, copy_model(result)
        names = _lost_names(reference.model, result)
        for value in self._result.graph.values():
            value.name = names.get(value.name, value.name)
        self.cuts = _cuts(reference.model, self._result)
        """For each tensor that is compared, the input that stands in for it."""

    def run_original(self, feed: Values) -> tuple[Values, Values]:
        """The original's tensors in running order, and the feed that forces them on another model."""
        found = self._original.run(feed)
        forced = {stand_in.name: found[name] for name, stand_in in self.cuts.items()}
        return {name: found[name] for name in self.cuts} | found, feed | forced

    def result_gaps(self, expected: Values, forced: Values) -> dict[str, Gap]:
        return gaps(expected, self._forced_result.run(forced))

    def rounding_gaps(self, expected: Values, forced: Values) -> dict[str, Gap]:
        """How far rounding alone moves each step of the original."""
        return gaps(expected, self._jittered.run(forced))

    @cached_property
    def _original(self) -> Runner:
        return self._reference.open(self._reference.model, partial(expose, tensors=self.cuts))

    @cached_property
    def _forced_result(self) -> Runner:
        return self._reference.open(self._result, partial(force, inputs=self.cuts))

    @cached_property
    def _jittered(self) -> Runner:
        return self._reference.open(self._reference.model, add_jitter, partial(force, inputs=self.cuts))


def _lost_names(original: Model, result: Model) -> dict[str, str]:
    """For a newly named tensor, the one that it stands for: an untouched node reads each at the same port."""
    old_names, new_names = ({value.name for value in model.graph.values()} for model in (original, result))
    found: dict[str, str] = {}
    for node in result.graph.nodes:
        twin = None if node.changed_by else original.graph.node(node.name)
        if twin is not None and twin.op == node.op:
            for old, new in zip(twin.inputs, node.inputs, strict=False):
                if old.name not in new_names and new.name not in old_names and new.name not in found:
                    found[new.name] = old.name
                    new_names.add(old.name)
    return found


def _cuts(original: Model, result: Model) -> dict[str, Value]:
    changed = [node for node in result.graph.nodes if _is_changed(node, original)]
    if not changed:
        return {}
    bordering = {v.name for node in changed for v in (*node.reads(), *node.outputs) if v.producer and v.const is None}
    types, names = planning_types(original), Names.of(result.graph)
    return {
        value.name: Value(names.fresh(f"{value.name}.forced"), TensorType(types[value].dtype))
        for node in original.graph.nodes
        for value in node.outputs
        if value.name and value.name in bordering and types[value].dtype in NATIVE
    }


def _is_changed(node: Node, original: Model) -> bool:
    twin = original.graph.node(node.name)
    if twin is None or node.changed_by or node.subgraphs:
        return True
    return [value.name for value in node.inputs] != [value.name for value in twin.inputs]
