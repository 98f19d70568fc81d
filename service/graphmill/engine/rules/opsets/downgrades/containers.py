"""Converts the ops that learned to pass on sequences and optionals, and control flow."""

from graphmill.engine.ir import Value
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.rules.opsets.downgrades.declaring import Downgrade, before
from graphmill.engine.shapes import dtype_of, shape_of

_SEQUENCE_MAKERS = ("SequenceConstruct", "SequenceEmpty", "SequenceErase", "SequenceInsert", "SequenceMap")


def _kind_of(value: Value) -> str | None:
    """Returns `tensor`, `sequence` or `optional`, or None if the kind of the value is not known."""
    while dtype_of(value) is None:
        if value.source is not None and (declared := value.source.type.WhichOneof("value")):
            return str(declared.removesuffix("_type"))
        if value.produced_by("SplitToSequence", *_SEQUENCE_MAKERS):
            return "sequence"
        if value.produced_by("Optional"):
            return "optional"
        if (node := value.produced_by("Identity", "If", "Loop")) is None:
            return "tensor" if value.producer and not value.produced_by("OptionalGetElement") else None
        if node.op == "Identity":
            value = node.inputs[0]
        else:
            body = next(iter(node.subgraphs.values()))
            value = body.outputs[value.port + (node.op == "Loop")]
    return "tensor"


@before(16, "Identity", "If", "Loop")
def _no_optionals(change: Downgrade) -> None:
    if any(_kind_of(value) not in ("tensor", "sequence") for value in _passed_on(change)):
        change.refuse("a value that may be an optional")


@before(14, "Identity")
@before(13, "If", "Loop")
def _only_tensors(change: Downgrade) -> None:
    if any(_kind_of(value) != "tensor" for value in _passed_on(change)):
        change.refuse("a value that may be a sequence")


def _passed_on(change: Downgrade) -> list[Value]:
    node = change.node
    return [value for value in (*node.inputs, *node.outputs) if value is not ABSENT]


@before(18, "OptionalGetElement", "OptionalHasElement")
def _plain_input(change: Downgrade) -> None:
    given = change.node.input(0)
    if given is not ABSENT and (kind := _kind_of(given)) in ("optional", None):
        if kind is None:
            change.refuse("an input that may not be an optional")
    elif change.node.op == "OptionalGetElement":
        change.replace(change.op("Identity", given))
    else:
        change.replace(change.op("Identity", change.rewrite.constant(given is not ABSENT, "bool")))


@before(11, "If")
def _branches_of_one_shape(change: Downgrade) -> None:
    first, second = (branch.outputs for branch in change.node.subgraphs.values())
    if any(shape_of(one) is None or shape_of(one) != shape_of(other) for one, other in zip(first, second, strict=True)):
        change.refuse("branches whose shapes may differ")


@before(11, "Loop")
def _carried_value(change: Downgrade) -> None:
    if len(change.node.inputs) < 3:
        change.refuse("a loop that carries no value")
