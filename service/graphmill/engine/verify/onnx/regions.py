"""Finds the rewritten regions of a result's main graph, by comparing the graph with the original's."""

from collections.abc import Collection

from graphmill.engine.formats.onnx.tensors import SparseTensor
from graphmill.engine.ir import Model, Node, Tensor, Value
from graphmill.engine.ops import Effect
from graphmill.engine.ops.effects import effect_of


def restore_names(original: Model, result: Model) -> None:
    """Gives a renamed tensor of the result its old name, if an untouched node reads both at the same port."""
    old_names, new_names = ({value.name for value in model.graph.values()} for model in (original, result))
    restored: dict[str, str] = {}
    for node in result.graph.nodes:
        before = None if node.changed_by else original.graph.node(node.name)
        if before is not None and before.op == node.op:
            for old, new in zip(before.inputs, node.inputs, strict=False):
                if old.name not in new_names and new.name not in old_names and new.name not in restored:
                    restored[new.name] = old.name
                    new_names.add(old.name)
    for value in result.graph.values():
        value.name = restored.get(value.name, value.name)


def border_tensors(original: Model, result: Model) -> list[Value]:
    """Returns the original's computed tensors that a rewritten node of the result reads or writes, in running order."""
    rewritten = [node for node in result.graph.nodes if _is_rewritten(node, original)]
    names = {v.name for node in rewritten for v in (*node.reads(), *node.outputs) if v.producer and v.const is None}
    return [value for node in original.graph.nodes for value in node.outputs if value.name and value.name in names]


def identically_computed(original: Model, result: Model, given: set[str]) -> set[str]:
    """Returns the tensors that both models compute with the same ops from the same constants and inputs.

    The readers of the `given` tensors are assumed to get the same values in both models. This trusts no record of
    what the rules did: it compares the nodes and the constants themselves.
    """
    found: set[str] = set()

    def is_same(old: Value, new: Value) -> bool:
        if old.name == new.name and (new.name in given or new.name in found):
            return True
        if old.const is not None or new.const is not None:
            return _same_tensor(old.const, new.const)
        is_input = old.producer is None and new.producer is None
        return is_input and old.name == new.name and _same_tensor(old.default, new.default)

    for node in result.graph.nodes:
        before = original.graph.node(node.name)
        if before and _same_pure_op(before, node, original, result) and all(map(is_same, before.inputs, node.inputs)):
            found.update(
                old.name for old, new in zip(before.outputs, node.outputs, strict=True) if old.name == new.name
            )
    return found - _redirected_outputs(original) - _redirected_outputs(result)


def borders_read(model: Model, tensors: Collection[str], borders: Collection[str]) -> set[str]:
    """Returns the borders that are read on the way to these tensors, if no border is computed for its readers."""
    graph = model.graph
    outputs = [value for value, slot in zip(graph.outputs, graph.output_slots, strict=True) if slot.name in tensors]
    needed = {*outputs, *(value for value in graph.values() if value.name in tensors)}
    found: set[str] = set()
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs):
            found.update(value.name for value in node.reads() if value.name in borders)
            needed.update(value for value in node.reads() if value.name not in borders)
    return found


def _redirected_outputs(model: Model) -> set[str]:
    """Returns the graph outputs that take their value from a tensor of another name."""
    pairs = zip(model.graph.outputs, model.graph.output_slots, strict=True)
    return {slot.name for value, slot in pairs if value.name != slot.name}


def _is_rewritten(node: Node, original: Model) -> bool:
    before = original.graph.node(node.name)
    if before is None or node.changed_by or node.subgraphs:
        return True
    return [value.name for value in node.inputs] != [value.name for value in before.inputs]


def _same_pure_op(old: Node, new: Node, original: Model, result: Model) -> bool:
    """A node that has a `source` is written from that record, so equal records mean equal ops and attributes."""
    return (
        new.source is not None
        and new.source == old.source
        and (len(old.inputs), len(old.outputs)) == (len(new.inputs), len(new.outputs))
        and original.opsets.get(old.domain) == result.opsets.get(new.domain)
        and not new.subgraphs
        and result.function_of(new) is None
        and effect_of(new, result) is Effect.PURE
    )


def _same_tensor(old: Tensor | None, new: Tensor | None) -> bool:
    if old is None or new is None:
        return old is new
    if old.type != new.type or isinstance(old, SparseTensor) or isinstance(new, SparseTensor):
        return False
    span = getattr(old, "span", None)
    return (span is not None and span == getattr(new, "span", None)) or old.digest() == new.digest()
