"""Finds the first inner tensor at which two ONNX models part. Tensors are paired by name."""

from collections.abc import Mapping
from functools import partial

from graphmill.engine.ir import Model, Value
from graphmill.engine.report.comparison import Divergence, TensorComparison
from graphmill.engine.runtime.compare import Difference, differences
from graphmill.engine.runtime.protocol import Values
from graphmill.engine.verify.comparing.figures import compare_tensor
from graphmill.engine.verify.comparing.pairing import in_one_dtype
from graphmill.engine.verify.onnx.edits import expose
from graphmill.engine.verify.onnx.reference import Reference

_TENSORS_AT_ONCE = 256
_CLEAR_ERROR = 1e-3
_LARGEST_GROWTH = 100
"""An inner error that is this much smaller than the outputs' is taken for rounding, unless it is a clear one."""


def first_divergence(
    reference: Reference, other: Model, feeds: tuple[Values, Values], faults: Mapping[str, Difference]
) -> Divergence | None:
    """Runs each model on its feed, on which the outputs in `faults` differ.

    A fusion may give a name to another tensor, as when a Conv takes in its BatchNormalization. So a difference counts
    only if no tensor that agrees stands between it and a faulty output.
    """
    graph, names = reference.model.graph, {value.name for value in other.graph.values() if value.producer}
    computed = [value for node in graph.nodes for value in node.outputs]
    shared = [value.name for value in computed if value.name and value.name in names and value.const is None]
    runners = [reference.open(model, partial(expose, tensors=set(shared))) for model in (reference.model, other)]
    least = min(_CLEAR_ERROR, max(error.relative for error in faults.values()) / _LARGEST_GROWTH)
    differing: dict[str, TensorComparison] = {}
    for start in range(0, len(shared), _TENSORS_AT_ONCE):
        wanted = shared[start : start + _TENSORS_AT_ONCE]
        expected, actual = (runner.run(feed, wanted) for runner, feed in zip(runners, feeds, strict=True))
        for name in wanted:
            pair = in_one_dtype(expected[name], actual[name])
            error = differences({name: pair[0]}, {name: pair[1]}, reference.spec)[name]
            if error.fault and error.relative >= least:
                differing[name] = compare_tensor(name, [pair], agrees=False)
    agreeing = set(shared) - differing.keys()
    reaching: set[Value] = {value for value in graph.outputs if value.name in faults}
    for node in reversed(graph.nodes):
        if not reaching.isdisjoint(node.outputs):
            reaching.update(value for value in node.reads() if value.name not in agreeing)
    for value in computed:
        if value in reaching and value.name in differing and value.producer:
            return Divergence(**dict(differing[value.name]), node=value.producer.name, op=value.producer.op)
    return None
