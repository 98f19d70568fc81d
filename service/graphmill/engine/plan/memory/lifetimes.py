"""Finds the steps at which each computed tensor is in use."""

from collections.abc import Iterable, Sequence

from graphmill.engine.ir import Value
from graphmill.engine.ops import DIALECTS, Trait, op_info
from graphmill.engine.ops.stateful import is_reference, written_ports
from graphmill.engine.plan.streams.happens_before import Uses
from graphmill.engine.plan.tasks import FrozenGraph


class Lifetimes:
    """The uses of each computed tensor of one graph.

    A view gets its own bytes and also keeps its input alive, so the plan is safe whether or not a runtime copies it.
    """

    def __init__(self, frozen: FrozenGraph, steps: Sequence[int], streams: Sequence[int]) -> None:
        """`steps` holds the step of each task, and `streams` holds the stream of each step."""
        self._direct: dict[Value, Uses | None] = {}
        self._aliases: dict[Value, list[Value]] = {}
        for value, tensor in zip(frozen.values, frozen.dag.tensors, strict=True):
            if tensor.producer is not None:
                uses = {streams[steps[tensor.producer]]: steps[tensor.producer]}
                for step in sorted(map(steps.__getitem__, tensor.readers)):
                    uses[streams[step]] = step
                self._direct[value] = None if tensor.is_output else uses
                for source in _aliased_inputs(value):
                    self._aliases.setdefault(source, []).append(value)
        self.uses = dict(self._direct)
        """The uses of each tensor and of its views. None means that the tensor outlives the graph."""
        for value in reversed(self._direct):
            if value in self._aliases:
                self.uses[value] = _joined(self.uses[each] for each in (value, *self._aliases[value]))

    def uses_besides(self, value: Value, successor: Value, step: int) -> Uses | None:
        """Returns the uses of `value` that must have ended before `successor` may overwrite it at `step`."""
        direct = self._direct[value]
        others = None if direct is None else {stream: last for stream, last in direct.items() if last != step}
        return _joined(
            [others, *(self.uses[alias] for alias in self._aliases.get(value, ()) if alias is not successor)]
        )


def _aliased_inputs(value: Value) -> list[Value]:
    """Returns the inputs of a value's producer whose buffer the value may share. An ONNX output never shares one."""
    node = value.producer
    if node is None or node.domain not in DIALECTS:
        return []
    traits = op_info(node.op, node.domain).traits
    if Trait.FORWARDS in traits or is_reference(value):
        return node.inputs
    return node.inputs[:1] if value.port == 0 and (Trait.VIEW in traits or written_ports(node)) else []


def _joined(parts: Iterable[Uses | None]) -> Uses | None:
    joined: Uses = {}
    for uses in parts:
        if uses is None:
            return None
        for stream, step in uses.items():
            joined[stream] = max(step, joined.get(stream, step))
    return joined
