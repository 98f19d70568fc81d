"""Finds the types that tensors have in one run of a model."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from graphmill.engine.ir import Model, Node, TensorType, Value
from graphmill.engine.ir.copying import copy_model
from graphmill.engine.ir.naming import Names
from graphmill.engine.runtime.errors import first_that_runs
from graphmill.engine.runtime.job_runtime import JobRuntime
from graphmill.engine.runtime.protocol import UNOPTIMIZED, Values
from graphmill.engine.runtime.seeding import seed_random_ops


def observe_types(
    runtime: JobRuntime, model: Model, dtypes: dict[str, str | None], feeds: Iterable[Values]
) -> dict[str, TensorType]:
    """Returns the types of the main graph's values that `dtypes` names, on the first feed that the model accepts.

    Random ops are seeded, so the answer repeats. Raises `RunError` if no feed runs.
    """
    probe = copy_model(model)
    seed_random_ops(probe)
    outputs = _expose(probe, dtypes)
    runner = runtime.open(probe, "the result to observe its sizes", UNOPTIMIZED)
    results = first_that_runs(lambda feed: runner.run(feed, list(outputs.values())), feeds)
    return {
        name: _type_of(results[output]) if output == name else TensorType(dtypes[name], tuple(results[output].tolist()))
        for name, output in outputs.items()
    }


def _expose(model: Model, dtypes: dict[str, str | None]) -> dict[str, str]:
    """Adds an output for each value, and returns the output's name.

    For a value of known dtype the output is only its shape, so that the runtime can free the value as usual.
    """
    graph, names = model.graph, Names.of(model.graph)
    outputs = {value.name: value for value in graph.values() if value.name in dtypes}
    for name, value in outputs.items():
        if dtypes[name] is not None and model.opset:
            shape = Value(names.fresh("observed"), TensorType("int64", (None,)))
            outputs[name] = graph.add(Node(shape.name, "Shape", [value], [shape])).output
    graph.set_outputs(list(dict.fromkeys([*graph.outputs, *outputs.values()])))
    return {name: output.name for name, output in outputs.items()}


def _type_of(result: Any) -> TensorType:
    """Returns the type of a tensor. A sequence of tensors counts as one vector of all their elements."""
    if isinstance(result, np.ndarray):
        return TensorType("string" if result.dtype == object else result.dtype.name, result.shape)
    if isinstance(result, list) and all(isinstance(item, np.ndarray) for item in result):
        return TensorType(_type_of(result[0]).dtype if result else "uint8", (sum(item.size for item in result),))
    return TensorType()
