"""Reads the operands that older opsets give as attributes and newer ones as inputs."""

from collections.abc import Iterable
from dataclasses import dataclass

from graphmill.engine.ir import Node
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.shapes.dims import Dim
from graphmill.engine.shapes.facts import fact_of, rank_of

END = 2**63 - 1
"""The `ends` of a Slice that runs to the end of its axis."""
FAR = 2**31 - 1
"""Exporters write this, or more, for "past the end". No dim is taken to be longer."""


def has_operand(node: Node, name: str, port: int) -> bool:
    return name in node.attrs or node.input(port) is not ABSENT


def dims_operand(node: Node, name: str, port: int) -> list[Dim] | None:
    """None if it is absent or not known."""
    if name in node.attrs:
        return list(node.attrs[name])
    entries = fact_of(node.input(port)).entries
    return None if entries is None else list(entries)


def ints_operand(node: Node, name: str, port: int) -> list[int] | None:
    """None if it is absent or not constant."""
    return list(node.attrs[name]) if name in node.attrs else fact_of(node.input(port)).ints


def normalize_axes(axes: Iterable[int] | None, rank: int | None) -> list[int] | None:
    """Non-negative axes, or None if that needs an unknown rank or they are not valid."""
    if axes is None:
        return None
    given = list(axes)
    if rank is None:
        result = given if min(given, default=0) >= 0 else None
    else:
        result = [axis % rank for axis in given] if all(-rank <= axis < rank for axis in given) else None
    return result if result is not None and len(set(result)) == len(result) else None


def axis_of(node: Node, rank: int | None, default: int = 0) -> int | None:
    axes = normalize_axes([node.attrs.get("axis", default)], rank)
    return None if axes is None else axes[0]


def permutation(node: Node) -> list[int] | None:
    """A Transpose's. With no attribute it reverses the axes."""
    if "perm" in node.attrs:
        perm = list(node.attrs["perm"])
        return perm if sorted(perm) == list(range(len(perm))) else None
    rank = rank_of(node.inputs[0])
    return None if rank is None else list(reversed(range(rank)))


@dataclass(frozen=True, slots=True)
class Window:
    """What a Slice takes from one axis, before negative bounds are wrapped and all are clamped."""

    axis: int
    start: Dim
    end: Dim
    step: int


def slice_windows(node: Node) -> list[Window] | None:
    """In the order of the Slice's operands."""
    starts, ends = dims_operand(node, "starts", 1), dims_operand(node, "ends", 2)
    if starts is None or ends is None:
        return None
    given = ints_operand(node, "axes", 3) if has_operand(node, "axes", 3) else range(len(starts))
    axes = normalize_axes(given, rank_of(node.inputs[0]))
    steps = ints_operand(node, "steps", 4) if has_operand(node, "steps", 4) else [1] * len(starts)
    if axes is None or steps is None or 0 in steps or not len(starts) == len(ends) == len(axes) == len(steps):
        return None
    return list(map(Window, axes, starts, ends, steps))


def pad_amounts(node: Node) -> list[tuple[Dim, Dim]] | None:
    """What a Pad adds before and after each axis of its input."""
    pads, rank = dims_operand(node, "pads", 1), rank_of(node.inputs[0])
    if pads is None:
        return None
    pairs = list(zip(pads, pads[len(pads) // 2 :], strict=False))
    if node.input(3) is ABSENT:
        return pairs if len(pads) % 2 == 0 and rank in (None, len(pairs)) else None
    axes = normalize_axes(fact_of(node.inputs[3]).ints, rank)
    if axes is None or rank is None or len(pads) != 2 * len(axes):
        return None
    by_axis = dict(zip(axes, pairs, strict=True))
    return [by_axis.get(axis, (0, 0)) for axis in range(rank)]


def reduced_axes(node: Node) -> list[int] | None:
    """The axes that a Reduce op removes or shrinks to 1."""
    rank = rank_of(node.inputs[0])
    axes = ints_operand(node, "axes", 1) if has_operand(node, "axes", 1) else []
    if axes == [] and not node.attrs.get("noop_with_empty_axes"):
        return None if rank is None else list(range(rank))
    return normalize_axes(axes, rank)
