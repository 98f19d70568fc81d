"""Checks the shapes, types and constants of a rule's operands."""

from graphmill.engine.ir import Node, Value
from graphmill.engine.ir.dtypes import FLOATS, NATIVE
from graphmill.engine.rewrite.budget import has_one_reader
from graphmill.engine.shapes import dtype_of, shape_of

_MAX_UNIFORM = 2**14
FEW_ELEMENTS = 64
_MOVABLE = NATIVE | {"bfloat16", "string", None}


def sole_producer(value: Value, *ops: str) -> Node | None:
    """Returns the producer if it is one of these ops and the value has only one reader."""
    return value.produced_by(*ops) if value.sole_reader is not None else None


def fits_into(operand: Value, target: Value) -> bool:
    """Checks that broadcasting `operand` against `target` is proved to keep the shape of `target`."""
    small, large = shape_of(operand), shape_of(target)
    if small is None or large is None:
        return small == ()
    return len(small) <= len(large) and all(a in (1, b) for a, b in zip(small[::-1], large[::-1], strict=False))


def is_movable(value: Value) -> bool:
    """Checks that every op that reshapes, transposes or measures a tensor takes this dtype, unlike int4 or float8."""
    return dtype_of(value) in _MOVABLE


def is_weight(value: Value) -> bool:
    """Checks for a constant that is worth keeping small: a matrix of floats, or anything with many elements."""
    const = value.const
    if const is None:
        return False
    return const.size > FEW_ELEMENTS or (const.dtype in FLOATS and const.size > max(const.shape, default=1))


def is_shared_weight(value: Value) -> bool:
    """Checks for a weight that several nodes read, so that a changed copy for one of them would store it twice."""
    return len(value.uses) > 1 and is_weight(value) and not has_one_reader(value)


def uniform_of(value: Value) -> float | None:
    """Returns the number that fills a constant, or None. Large constants are weights, and are not read."""
    const = value.const
    if const is None or not 0 < const.size <= _MAX_UNIFORM or const.dtype not in NATIVE:
        return None
    if const.size > 1 and (head := const.head())[: (width := const.nbytes // const.size)] != head[width : 2 * width]:
        return None  # most constants are ruled out here, without opening their file
    array = const.numpy()
    first: float = array.item(0)
    return first if array.size == 1 or (array.item(-1) == first and (array == first).all()) else None
