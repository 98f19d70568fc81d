"""Edits the sizes and the constants that hold the old batch size, once the batch has been placed in every tensor.

Tensors that do not depend on the batched inputs keep their values. That includes what Shape returns, so the model's own
arithmetic on sizes still gives the old sizes. They are scaled only where they are used.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from math import prod

import numpy as np

from graphmill.engine.ir import Array, Model, Node, TensorType, Value
from graphmill.engine.ops import Trait, has_trait
from graphmill.engine.rewrite.interface.cutting import NodeBuilder
from graphmill.engine.rewrite.interface.rebatch.axes import AxisMapping, shape
from graphmill.engine.rewrite.interface.rebatch.placement import (
    NodeAxes,
    Place,
    elements_before,
    refusal,
    repeated_ports,
)
from graphmill.engine.rewrite.interface.rebatch.shared_rows import has_equal_rows, indices_of_each_row
from graphmill.engine.shapes.facts import fact_of
from graphmill.engine.shapes.operands import END, slice_windows
from graphmill.engine.shapes.planning import type_of


class Resizer(NodeBuilder):
    """Changes one model from the `old` batch size to the `new` one. Its values must hold the old facts."""

    def __init__(self, model: Model, inputs: Mapping[Value, Place], old: int, new: int | str) -> None:
        super().__init__(model.graph, "rebatch")
        self._model, self._inputs, self._old, self._new = model, inputs, old, new
        self._edits: list[tuple[Node, int, Value]] = []
        """New inputs of nodes. They are set at the end, so that until then every node has its old operands."""
        self._replacements: dict[Value, Value] = {}

    def apply(self, options: Mapping[Node, NodeAxes]) -> None:
        places = dict(self._inputs)
        for node, option in options.items():
            places |= option.places
            if option.mapping is not None:
                self._resize_operands(node, option.mapping, option.places)
            elif has_trait(node, Trait.READS_SHAPE_ONLY):
                self._keep_old_sizes(node, option.places[node.inputs[0]])
            elif node.op == "Gather":
                self._gather_within_rows(node, option.places[node.output].axis)
            elif option.places:
                self._resize_view(node, option.places[node.inputs[0]], option.places[node.output])
        outputs = zip(self._graph.outputs, self._graph.output_slots, strict=True)
        for value, declared in (*outputs, *((value, value) for value in places)):
            if value in places:
                declared.type = self._new_type(value, declared.type, places[value].axis)
        for node, port, value in self._edits:
            self._graph.set_input(node, port, value)
        for old, new in self._replacements.items():
            self._replace(old, new)

    def _new_type(self, value: Value, declared: TensorType, axis: int) -> TensorType:
        proved = type_of(fact_of(value)).shape
        if proved is None or declared.dtype is None:
            return replace(declared, shape=None)
        dims = list(declared.shape if declared.shape and len(declared.shape) == len(proved) else proved)
        size, dims[axis] = proved[axis], None
        if isinstance(size, int):
            factor = size // self._old
            dims[axis] = factor * self._new if isinstance(self._new, int) or factor == 1 else f"{factor}*{self._new}"
        return replace(declared, shape=tuple(dims))

    def _resize_operands(self, node: Node, mapping: AxisMapping, places: Mapping[Value, Place]) -> None:
        outer = next(iter(places.values())).outer
        for port, axis in repeated_ports(node, mapping, places).items():
            self._edits.append((node, port, self._repeated(node, node.inputs[port], Place(axis, outer))))
        axis = mapping.outputs[0]
        if node.op == "Expand":
            self._expand_all_rows(node, axis - len(shape(node.output)))
        elif node.op == "Resize" and fact_of(node.input(3)).entries and 0 in node.attrs.get("axes", [0]):
            self._scale_target(node, 3, 0)
        elif node.op == "Slice":
            self._slice_all_rows(node, axis)

    def _scale_target(self, node: Node, port: int, index: int) -> None:
        """Scales the entry of a vector of sizes that holds the batch."""
        sizes = node.inputs[port]
        factor = [1] * len(fact_of(sizes).entries or ())
        factor[index] = self._old
        per_row = self._op("Div", sizes, self._ints(factor)) if self._old > 1 else sizes
        self._edits.append((node, port, self._op("Mul", per_row, self._scaled(factor, index % len(factor)))))

    def _expand_all_rows(self, node: Node, from_end: int) -> None:
        """Sets the entry of Expand's shape that holds the batch to 1, which keeps the input's size."""
        entries = fact_of(node.inputs[1]).entries or ()
        if len(entries) >= -from_end and entries[from_end] != 1:
            is_batch = np.eye(len(entries), dtype="int64")[from_end]
            self._edits.append((node, 1, self._with_entry(node.inputs[1], is_batch, 1)))

    def _with_entry(self, vector: Value, is_batch: Array, entry: int) -> Value:
        """Returns the vector with another entry at the index where `is_batch` is 1."""
        others = self._op("Mul", vector, self._constant(1 - is_batch))
        return self._op("Add", others, self._constant(is_batch * entry))

    def _slice_all_rows(self, node: Node, axis: int) -> None:
        windows = slice_windows(node) or []
        if all(window.axis != axis for window in windows):
            return
        ends = [END if window.axis == axis else window.end for window in windows]
        if "ends" in node.attrs:
            node.attrs, node.source = node.attrs | {"ends": ends}, None
            return
        dtype = fact_of(node.inputs[2]).dtype or "int64"
        is_batch = np.array([window.axis == axis for window in windows], dtype)
        self._edits.append((node, 2, self._with_entry(node.inputs[2], is_batch, np.iinfo(dtype).max)))

    def _keep_old_sizes(self, node: Node, place: Place) -> None:
        """Makes Shape and Size return what they did at the old batch size."""
        fact = fact_of(node.output)
        if (array := fact.array()) is not None:
            self._replacements[node.output] = self._constant(array)
            return
        rank = len(shape(node.inputs[0]))
        axes = range(rank)[node.attrs.get("start", 0) : node.attrs.get("end")] if node.op == "Shape" else [place.axis]
        if place.axis not in axes:
            return
        index, sizes = axes.index(place.axis), self._op(node.op, node.inputs[0], **node.attrs)
        is_batch, size = np.array([axis == place.axis for axis in axes], "int64"), (fact.entries or [None])[index]
        if isinstance(size, int):
            old = self._with_entry(sizes, is_batch, size)
        else:
            factor = [self._old if marked else 1 for marked in is_batch]
            old = self._op("Mul", self._op("Div", sizes, self._scaled(factor, index)), self._ints(factor))
        self._replacements[node.output] = old if node.op == "Shape" else self._op("Reshape", old, self._ints([]))

    def _gather_within_rows(self, node: Node, axis: int) -> None:
        """Gives the batch an axis of its own, and gathers from each row what the first row got."""
        data, indices = node.inputs
        source, target = fact_of(data).static_shape or (), fact_of(node.output).static_shape or ()
        row_length = source[axis] // self._old
        if self._old > 1:
            if (first := indices_of_each_row(self._model, indices, self._old, row_length)) is None:
                raise refusal(node, "picks from other rows of the batch, so they are not independent")
            indices = self._constant(first)
        rows = self._reshaped(data, [*source[:axis], self._old, row_length, *source[axis + 1 :]], axis)
        self._replacements[node.output] = self._reshaped(self._op("Gather", rows, indices, axis=axis + 1), target, axis)

    def _resize_view(self, node: Node, before: Place, after: Place) -> None:
        source, target = node.inputs[0], fact_of(node.output).static_shape
        if target is None:
            self._resize_dynamic_reshape(node, before.axis, after.axis)
            return
        leading = elements_before(source, before), elements_before(node.output, after)
        if leading[0] != leading[1] and isinstance(leading[0], int) and isinstance(leading[1], int):
            rest = prod(target) // leading[0], prod(target) // leading[1]
            source = self._op("Transpose", self._reshaped(source, [leading[0], 1, rest[0]], 1), perm=[1, 0, 2])
            source = self._op("Transpose", self._reshaped(source, [1, leading[1], rest[1]], 0), perm=[1, 0, 2])
        if node.op == "Reshape":
            self._edits += [(node, 0, source), (node, 1, self._target(target, after.axis))]
        else:
            self._replacements[node.output] = self._reshaped(source, target, after.axis)

    def _resize_dynamic_reshape(self, node: Node, old_axis: int, axis: int) -> None:
        entries = fact_of(node.inputs[1]).entries or ()
        copies = [at for at, entry in enumerate(entries) if entry == 0 and not node.attrs.get("allowzero")]
        if old_axis != axis and (old_axis in copies or axis in copies):
            raise refusal(node, "copies a dim to or from the place of the batch; pin the other dims too")
        if entries[axis] != -1 and axis not in copies:
            self._scale_target(node, 1, axis)

    def _repeated(self, node: Node, value: Value, place: Place) -> Value:
        """Returns an operand that does not depend on the batch, with a copy of its slice for each new row."""
        dims, (axis, outer) = shape(value), place
        if outer == 1 and (self._old == 1 or dims[axis] == self._old):
            self._require_equal_rows(node, value, place)
            return self._tiled(value, len(dims), axis)
        static = fact_of(value).static_shape
        if static is None or not isinstance(outer, int) or static[axis] % (outer * self._old):
            raise refusal(node, f"reads {value.name!r}, whose shape is not static; pin the other dims too")
        self._require_equal_rows(node, value, place)
        split = self._op("Reshape", value, self._ints([prod(static[:axis]) * outer, self._old, -1]))
        return self._reshaped(self._tiled(split, 3, 1), static, axis)

    def _require_equal_rows(self, node: Node, value: Value, place: Place) -> None:
        if self._old > 1 and not has_equal_rows(self._model, value, place, self._old):
            raise refusal(node, f"reads {value.name!r}, which is not known to be the same for every row of the batch")

    def _tiled(self, value: Value, rank: int, axis: int) -> Value:
        row = self._op("Gather", value, self._ints([0]), axis=axis) if self._old > 1 else value
        return self._op("Tile", row, self._scaled([self._old if at == axis else 1 for at in range(rank)], axis))

    def _reshaped(self, value: Value, old_shape: Sequence[int], axis: int) -> Value:
        return self._op("Reshape", value, self._target(old_shape, axis))

    def _target(self, old_shape: Sequence[int], axis: int) -> Value:
        """Returns the target of a Reshape to what was `old_shape`, which has the batch in this axis."""
        if isinstance(self._new, int):
            return self._scaled(old_shape, axis)
        return self._ints([*old_shape[:axis], -1, *old_shape[axis + 1 :]])

    def _scaled(self, sizes: Sequence[int], index: int) -> Value:
        """Returns a vector of these sizes, with the one at `index` scaled from the old batch size to the new."""
        before, factor, after = sizes[:index], sizes[index] // self._old, sizes[index + 1 :]
        if isinstance(self._new, int):
            return self._ints([*before, factor * self._new, *after])
        size = self._batch_size if factor == 1 else self._op("Mul", self._batch_size, self._ints([factor]))
        parts = [*([self._ints(before)] if before else []), size, *([self._ints(after)] if after else [])]
        return self._op("Concat", *parts, axis=0)

    @cached_property
    def _batch_size(self) -> Value:
        return self._op("Gather", self._op("Shape", next(iter(self._inputs))), self._ints([0]), axis=0)
