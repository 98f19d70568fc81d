"""The fields of an entry in the op table."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import IntEnum, StrEnum, auto
from typing import Any


class Trait(StrEnum):
    """A fact that holds for every node of an op. An op that lacks a trait is only not known to have it."""

    UNARY = auto()
    """The op maps each element of its first input on its own. Any other inputs are scalar parameters."""
    BROADCASTING = auto()
    """The op is elementwise, and broadcasts its inputs. ONNX's Max, Mean, Min and Sum do so from opset 8."""
    COMPARISON = auto()
    COMMUTATIVE = auto()
    """Swapping the op's two inputs changes no bit of the result."""
    REDUCTION = auto()
    SOFTMAX_LIKE = auto()
    """The op normalizes along `axis`. Before opset 13 it covered all the axes from `axis` on."""
    KEEPS_SHAPE = auto()
    """The op's only output has the shape and dtype of its first input, although the op is not `UNARY`."""
    KEEPS_DTYPE = auto()
    """The output has the dtype of the data inputs. Only the stateful dialects list this, as they have no schemas."""

    MOVES_DATA = auto()
    """The op computes nothing: each output element is a copy of an input element, or is padding."""
    VIEW = auto()
    """The output holds the first input's elements in the same order, and can share its buffer."""
    IDENTITY = auto()
    """The output is the input as it is when the node runs. A runtime may or may not copy it."""
    INDEXING = auto()
    """The op picks elements from its first input, and does not read the others."""
    READS_SHAPE_ONLY = auto()

    NEVER_NEGATIVE = auto()
    """No result is less than zero. A result may still be -0.0 or NaN."""
    DISCONTINUOUS = auto()
    """A change in the last bit of an input can give a very different result."""
    ROUNDS_TO_INTEGER = auto()
    PRESERVES_INTEGERS = auto()
    """If all the inputs are whole numbers, so are the results."""
    RANDOM = auto()
    QUANTIZABLE = auto()
    """Runtimes run the op on integers if it reads straight from a DequantizeLinear."""

    CONTROL_FLOW = auto()
    """The op does nothing but run its subgraphs."""
    BRANCH = auto()
    """The op runs exactly one of its subgraphs."""
    CALL = auto()
    CONSTANT = auto()
    TASKLESS = auto()
    """The op launches no work on a device."""

    # The remaining traits occur only in the stateful dialects.
    INPUT = auto()
    VARIABLE = auto()
    HOLDS_VARIABLE = auto()
    """The output refers to a variable: the op is a `VARIABLE`, or a handle to one."""
    UPDATE = auto()
    """The op overwrites its first input with the result of its kernel."""
    IN_PLACE = auto()
    """The op may write its output over an input of the same shape."""
    SWITCH = auto()
    """Only one output is live. A node that waits for a dead output, by data or control edge, does not run."""
    MERGE = auto()
    """The op runs as soon as one data input is live, and does not wait for the others."""
    FORWARDS = auto()
    """Any output may be the buffer of any input, and the op does not follow dataflow order."""
    BACK_EDGE = auto()
    """The op passes a value to the next iteration of a loop, so its output edge closes a cycle."""
    SINGLE_OUTPUT = auto()
    NO_OUTPUTS = auto()


class Effect(IntEnum):
    """What running a node does besides computing its outputs. Only pure nodes are folded, merged or dropped.

    The values rise with the strength of the effect, so a subgraph's effect is the maximum over its nodes.
    """

    PURE = 0
    RANDOM = 1
    READS = 2
    WRITES = 3
    UNKNOWN = 4


@dataclass(frozen=True, slots=True)
class Operand:
    """An operand that is an input from some opset on, and was usually an attribute before."""

    name: str
    """The name of the attribute, or of the input if there never was an attribute."""
    port: int
    since: int
    """The first opset in which the operand is an input."""
    dtype: str | None = "int64"
    """The dtype of the input. None means the dtype of the op's first input."""
    was_attribute: bool = True
    wrap_in_list: bool = False
    """True if the attribute was a number and the input is a list of that one number."""


Kernel = Callable[..., Any]
"""Computes an op in numpy, as `kernel(attrs, *arrays)`. A `RANDOM` op's kernel is `kernel(generator, shape)`."""


@dataclass(frozen=True, slots=True)
class OpInfo:
    """What the engine knows about one op."""

    traits: frozenset[Trait] = frozenset()
    effect: Effect = Effect.UNKNOWN
    """The op's usual effect. `effects.effect_of` also considers a node's inputs and subgraphs."""
    operands: tuple[Operand, ...] = ()
    flops: int | None = None
    """The estimated FLOPs for each element, or None if that is not a constant."""
    kernel: Kernel | None = None
    """The numpy kernel, if there is one. For an ONNX op it is exact, and returns None for inputs that it declines."""
    runtime_dtypes: frozenset[str] | None = None
    """The dtypes in which ONNX Runtime runs the op on a CPU, or None if they are not recorded."""
    last_version: int | None = None
    """The last version of the op that the rules know. None means its version at the domain's reviewed opset."""


def entry(*traits: Trait, effect: Effect = Effect.PURE, **fields: Any) -> OpInfo:
    """Returns a table entry. The effect of a random op follows from its trait."""
    return OpInfo(frozenset(traits), Effect.RANDOM if Trait.RANDOM in traits else effect, **fields)


def by_op(rows: Mapping[str, OpInfo]) -> dict[str, OpInfo]:
    """Returns the entry of each op, given rows whose keys list one or more op names, separated by spaces."""
    table: dict[str, OpInfo] = {}
    for names, info in rows.items():
        for op in names.split():
            if op in table:
                raise ValueError(f"the op table lists {op} twice")
            table[op] = info
    return table
