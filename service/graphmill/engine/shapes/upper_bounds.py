"""Proves the largest shapes that tensors can have whose sizes depend on the data."""

from math import inf, prod
from typing import Any

from graphmill.engine.ir import Model, TensorType, Value
from graphmill.engine.shapes.dims import Dim, Symbol, terms_of
from graphmill.engine.shapes.facts import fact_of, shape_of
from graphmill.engine.shapes.inference import end_inference, infer_model
from graphmill.engine.shapes.sample_sizes import Sizes, sample_sizes


def largest_types(model: Model, sample_shapes: Sizes) -> dict[Value, TensorType]:
    """Returns the largest type of each computed value whose dims all have a proved upper bound."""
    infer_model(model, sample_sizes(model, sample_shapes))
    bounds, types = _UpperBounds(), {}
    for node in model.graph.all_nodes():  # in this order, the bounds that a dim builds on are known already
        for value in node.outputs:
            dtype, shape, entries = fact_of(value)
            most = [bounds.of(dim) for dim in (*(shape or ()), *(entries or ()))][: len(shape or ())]
            if dtype and shape is not None and inf not in most:
                types[value] = TensorType(dtype, tuple(max(int(size), 0) for size in most))
    end_inference(model)
    return types


class _UpperBounds(dict[Symbol, float]):
    """The upper bound of each symbol, which is infinite if none is proved."""

    def of(self, dim: Dim) -> float:
        total: float = 0
        for symbols, factor in terms_of(dim).items():
            lows = [-1 if symbol.low is None else symbol.low for symbol in symbols]
            highs = [self[symbol] for symbol in symbols] if factor > 0 else lows
            if min(lows, default=0) < 0 or inf in highs:
                return inf
            total += factor * prod(highs)
        return total

    def __missing__(self, symbol: Symbol) -> float:
        key: tuple[Any, ...] = symbol.key
        match key:
            case ("dim", value, axis):
                most = self._of_own_dim(value, axis)
            case ("min", dims):
                most = min(map(self.of, dims))
            case ("max" | "broadcast", dims):
                most = max(map(self.of, dims))
            case ("sum", dim) | ("slice", dim, *_):
                most = self.of(dim)
            case ("floor", dim, divisor):
                most = inf if self.of(dim) == inf else self.of(dim) // divisor
            case _:
                most = inf
        self[symbol] = most
        return most

    def _of_own_dim(self, value: Value, axis: int) -> float:
        """An op that only selects elements gives at most as many as it gets."""
        node = value.produced_by("Compress", "NonZero", "Slice", "Split", "TopK", "Unique")
        if node is None or (source := shape_of(node.inputs[0])) is None:
            return inf
        sizes, shape = list(map(self.of, source)), shape_of(value) or ()
        if node.op == "NonZero" or (node.op in ("Compress", "Unique") and "axis" not in node.attrs):
            return inf if inf in sizes else max(prod(sizes), 1)
        if node.op == "Unique" and value.port:  # its indices and counts are vectors along that axis
            return max(sizes, default=inf)
        return sizes[axis] if len(shape) == len(sizes) else inf
