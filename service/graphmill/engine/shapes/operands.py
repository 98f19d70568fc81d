"""Reads a node's attributes and operands in one form, whatever the opset and however the exporter wrote them."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

from graphmill.engine.ir import Model, Node, Value
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.ops import Trait, has_trait, op_info
from graphmill.engine.ops.schemas import default_of
from graphmill.engine.shapes.dims import Dim
from graphmill.engine.shapes.facts import fact_of, rank_of, shape_of

END = 2**63 - 1
"""The `ends` of a Slice that runs to the end of its axis."""
FAR = 2**31 - 1
"""Exporters write this number or a larger one for "past the end". Inference assumes that no dim is longer."""


@cache
def _ports_of(op: str) -> dict[str, int]:
    return {operand.name: operand.port for operand in op_info(op).operands}


def operand_input(node: Node, name: str) -> Value:
    """Returns the input that holds an operand of a standard op, or `ABSENT`. The op table gives its port."""
    return node.input(_ports_of(node.op)[name])


def has_operand(node: Node, name: str) -> bool:
    """Returns whether the node has the operand, as an attribute or as an input."""
    return name in node.attrs or operand_input(node, name) is not ABSENT


def dims_operand(node: Node, name: str) -> list[Dim] | None:
    """Returns the elements of an operand, which may be symbolic, or None if it is absent or unknown."""
    if name in node.attrs:
        return list(node.attrs[name])
    entries = fact_of(operand_input(node, name)).entries
    return None if entries is None else list(entries)


def ints_operand(node: Node, name: str) -> list[int] | None:
    """Returns the elements of an operand, or None if it is absent or not constant."""
    return list(node.attrs[name]) if name in node.attrs else fact_of(operand_input(node, name)).ints


def normalize_axes(axes: Iterable[int] | None, rank: int | None) -> list[int] | None:
    """Returns the axes counted from the front, or None if they are invalid or the rank is needed but unknown."""
    if axes is None:
        return None
    result = []
    for axis in axes:
        from_front = axis + rank if axis < 0 and rank is not None else axis
        if from_front < 0 or (rank is not None and from_front >= rank):
            return None
        result.append(from_front)
    return result if len(result) < 2 or len(set(result)) == len(result) else None


def axis_of(node: Node, rank: int | None, default: int = 0) -> int | None:
    """Returns the node's `axis` counted from the front, or None if it is invalid or the rank is needed but unknown."""
    axes = normalize_axes([node.attrs.get("axis", default)], rank)
    return None if axes is None else axes[0]


def permutation(node: Node) -> list[int] | None:
    """Returns the permutation of a Transpose, or None if it is unknown or invalid. The default reverses the axes."""
    if "perm" in node.attrs:
        perm = list(node.attrs["perm"])
        return perm if sorted(perm) == list(range(len(perm))) else None
    rank = rank_of(node.inputs[0])
    return None if rank is None else list(reversed(range(rank)))


def moves_only_unit_axes(transpose: Node) -> bool:
    """Checks that a Transpose is proved to keep the elements in their order, as a Reshape does."""
    perm, shape = permutation(transpose), shape_of(transpose.inputs[0]) or ()
    moved = [axis for axis in perm or () if shape[axis : axis + 1] != (1,)]
    return perm is not None and moved == sorted(moved)


@dataclass(frozen=True, slots=True)
class SliceRange:
    """The range that a Slice takes from one axis, as written: its bounds may be negative or out of range."""

    axis: int
    start: Dim
    end: Dim
    step: int


def slice_windows(node: Node) -> list[SliceRange] | None:
    """Returns the windows of a Slice in the order of its operands, or None if they are unknown or invalid."""
    starts, ends = dims_operand(node, "starts"), dims_operand(node, "ends")
    if starts is None or ends is None:
        return None
    given = ints_operand(node, "axes") if has_operand(node, "axes") else range(len(starts))
    axes = normalize_axes(given, rank_of(node.inputs[0]))
    steps = ints_operand(node, "steps") if has_operand(node, "steps") else [1] * len(starts)
    if axes is None or steps is None or 0 in steps or not len(starts) == len(ends) == len(axes) == len(steps):
        return None
    return list(map(SliceRange, axes, starts, ends, steps))


def static_window(window: SliceRange, size: int) -> range | None:
    """Returns the indices that a window takes from an axis of a known size, or None if they are not certain.

    The bounds are clamped as in ONNX. For the start of a backward slice, that differs from Python.
    """
    start, end, step = window.start, window.end, window.step
    if not isinstance(start, int) or not isinstance(end, int) or (step < 0 and end >= FAR):
        return None  # ONNX Runtime reads a huge backward end as "to the beginning", and the standard does not
    start, end = (bound + size if bound < 0 else bound for bound in (start, end))
    if step > 0:
        return range(min(max(start, 0), size), min(max(end, 0), size), step)
    return range(min(max(start, 0), size - 1), min(max(end, -1), size - 1), step)


def pad_amounts(node: Node) -> list[tuple[Dim, Dim]] | None:
    """Returns how much a Pad adds before and after each axis of its input, or None if that is unknown."""
    pads, rank = dims_operand(node, "pads"), rank_of(node.inputs[0])
    if pads is None:
        return None
    pairs = list(zip(pads, pads[len(pads) // 2 :], strict=False))
    if not has_operand(node, "axes"):
        return pairs if len(pads) % 2 == 0 and rank in (None, len(pairs)) else None
    axes = normalize_axes(ints_operand(node, "axes"), rank)
    if axes is None or rank is None or len(pads) != 2 * len(axes):
        return None
    by_axis = dict(zip(axes, pairs, strict=True))
    return [by_axis.get(axis, (0, 0)) for axis in range(rank)]


def reduced_axes(node: Node) -> list[int] | None:
    """Returns the axes that a Reduce op removes or shrinks to 1, or None if they are unknown."""
    rank = rank_of(node.inputs[0])
    axes = ints_operand(node, "axes") if has_operand(node, "axes") else []
    if axes == [] and not node.attrs.get("noop_with_empty_axes"):
        return None if rank is None else list(range(rank))
    return normalize_axes(axes, rank)


def einsum_labels(equation: str, ranks: list[int]) -> tuple[list[list[str]], list[str]] | None:
    """Returns a label for each axis of the inputs and of the output, or None if the equation does not fit the ranks.

    The axes of an ellipsis are numbered from the back, as they broadcast.
    """
    left, arrow, right = equation.replace(" ", "").partition("->")
    texts = left.split(",")
    if len(texts) != len(ranks):
        return None
    counts = [rank - len(text.replace("...", "")) for text, rank in zip(texts, ranks, strict=True)]
    if not arrow:
        right = "..." + "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    inputs, output = list(map(_labels, texts, counts)), _labels(right, max(counts))
    is_valid = list(map(len, inputs)) == ranks and set(output) <= {label for labels in inputs for label in labels}
    return (inputs, output) if is_valid else None


def _labels(text: str, ellipsis_rank: int) -> list[str]:
    head, dots, tail = text.partition("...")
    return [*head, *(str(number) for number in range(ellipsis_rank if dots else 0, 0, -1)), *tail]


def attribute_of(node: Node, name: str, model: Model) -> Any:
    """Returns an attribute, its default, or the constant input that stands for it. None means that it is not known.

    A reduction's `axes` are sorted, and they and `axis` are counted from the front where the rank is known.
    """
    if name == "axes" and has_trait(node, Trait.REDUCTION):
        axes = reduced_axes(node)
        return sorted(axes) if axes else None
    if name == "perm" and node.is_op("Transpose"):
        return permutation(node)
    content = node.attrs.get(name)
    if content is None:
        content = _operand_or_default(node, name, model)
    if name == "axis" and content is not None and not node.is_op("Flatten"):
        return (normalize_axes([content], rank_of(node.input(0))) or [content])[0]
    return content


def operand_ports(node: Node, names: Collection[str]) -> list[int]:
    """Returns the input ports at which later opsets give these attributes."""
    return [operand.port for operand in op_info(node.op, node.domain).operands if operand.name in names]


def _operand_or_default(node: Node, name: str, model: Model) -> Any:
    for port in operand_ports(node, [name]):
        if (value := node.input(port)) is not ABSENT:
            return fact_of(value).ints if value.const is None else value.const.numpy().tolist()
    return default_of(node.op, model.opsets.get(node.domain, 0), node.domain, name)
