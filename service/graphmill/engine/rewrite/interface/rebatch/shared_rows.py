"""Checks that a tensor which was expanded to the old batch size treats every row alike."""

import numpy as np

from graphmill.engine.dag.orders import post_order
from graphmill.engine.ir import Array, Model, Node, Tensor, Value
from graphmill.engine.ir.copying import copy_nodes
from graphmill.engine.ops import Effect
from graphmill.engine.ops.effects import effect_of
from graphmill.engine.rewrite.interface.rebatch.placement import Place, elements_before
from graphmill.engine.runtime.evaluation import evaluate
from graphmill.engine.shapes.facts import fact_of, shape_of


def has_equal_rows(model: Model, value: Value, place: Place, rows: int) -> bool:
    """Returns whether the rows are proved to be equal. The model's values must hold facts."""
    if value.produced_by("ConstantOfShape"):
        return True
    if (node := value.produced_by("Expand")) and (source := shape_of(node.inputs[0])) is not None:
        axis = place.axis + len(source) - len(shape_of(value) or ())
        if axis < 0 or source[axis] == 1:
            return True
    array, before = _computed(model, value), elements_before(value, place)
    if array is None or not isinstance(before, int) or not array.size:
        return False
    split = array.reshape(before, rows, -1)
    return all(split[:, row].tobytes() == split[:, 0].tobytes() for row in range(1, rows))


def indices_of_each_row(model: Model, indices: Value, rows: int, row_length: int) -> Array | None:
    """Returns the positions that indices into a flattened batch pick from each row, or None if the rows differ."""
    if (array := _computed(model, indices)) is None:
        return None
    within = array.reshape(rows, -1) - row_length * np.arange(rows)[:, None]
    return within[0] if ((within == within[0]) & (within >= 0) & (within < row_length)).all() else None


def _computed(model: Model, value: Value) -> Array | None:
    """Returns the elements of a tensor that depends only on constants and static shapes, and otherwise None."""

    def producers(values: list[Value]) -> list[Node]:
        return [read.producer for read in values if read.producer and _known(read) is None]

    constants: dict[Value, Value] = {}
    for node in post_order(lambda node: producers(node.inputs), producers([value])):
        for read in node.reads():
            if read not in constants:
                constants[read] = Value(read.name, const=_known(read))
        is_constant = all(constants[read].const is not None for read in node.reads())
        if not is_constant or node.subgraphs or effect_of(node, model) is not Effect.PURE:
            return None
        (copy,) = copy_nodes([node], constants)
        for new, old in zip(copy.outputs, node.outputs, strict=True):
            new.fact = old.fact
        if (results := evaluate(copy, model)) is None:
            return None
        for new, result in zip(copy.outputs, results, strict=True):
            new.const = Tensor.of(result) if isinstance(result, np.ndarray) else result
    tensor = constants[value].const if value in constants else _known(value)
    return None if tensor is None else tensor.numpy()


def _known(value: Value) -> Tensor | None:
    array = fact_of(value).array() if value.const is None else None
    return value.const if array is None else Tensor.of(array)
