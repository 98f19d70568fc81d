"""Gives random ops fixed seeds, so that two sessions draw the same numbers."""

import zlib
from collections.abc import Collection, Iterator

from onnx import FunctionProto, NodeProto, helper

from graphmill.engine.ir import Model, Node
from graphmill.engine.ir.model import body_records
from graphmill.engine.ops import Effect, Trait, ops_with
from graphmill.engine.ops.effects import effect_of

_SHARED_SEED = 1


def is_random(model: Model) -> bool:
    """Returns whether the model, or one of its functions, has an op that draws random numbers."""
    return any(_random_nodes(model)) or any(record for f in model.functions.values() for record in _random_records(f))


def seed_random_ops(model: Model, named_seeds: Collection[str] | None = None) -> bool:
    """Gives a seed to each random op that has none, and returns whether the model changed.

    Two seeded sessions draw the same numbers if they run the same inputs in the same order. A node in `named_seeds`
    (by default, every node) gets a seed made from its name. The others share one seed, since inlining may rename them.
    """
    unseeded = [node for node in _random_nodes(model) if "seed" not in node.attrs]
    for node in unseeded:
        seed = seed_from_name(node.name) if named_seeds is None or node.name in named_seeds else _SHARED_SEED
        node.attrs, node.source = {**node.attrs, "seed": _seed_attribute(node.op, seed)}, None
    changed = bool(unseeded)
    for key, function in list(model.functions.items()):
        if any(_random_records(function)):
            model.functions[key] = seeded = FunctionProto()  # copies of a model share their functions
            seeded.CopyFrom(function)
            for record in _random_records(seeded):
                if all(attribute.name != "seed" for attribute in record.attribute):
                    seed_value = _seed_attribute(record.op_type, _SHARED_SEED)
                    record.attribute.append(helper.make_attribute("seed", seed_value))
                    changed = True
    return changed


def seed_from_name(name: str) -> int:
    """Returns a seed that is small enough to be stored exactly as a 32-bit float, as ONNX stores seeds."""
    return zlib.crc32(name.encode()) % 2**23


def _random_nodes(model: Model) -> Iterator[Node]:
    for node in model.graph.all_nodes():
        if node.domain == "" and (
            node.op in ops_with(Trait.RANDOM)
            or (node.op == "Dropout" and model.opset >= 12 and effect_of(node, model) is Effect.RANDOM)
        ):
            yield node


def _random_records(function: FunctionProto) -> Iterator[NodeProto]:
    for (domain, op, _), record in body_records(function):
        if domain == "" and (op in ops_with(Trait.RANDOM) or (op == "Dropout" and len(record.input) > 2)):
            yield record


def _seed_attribute(op: str, seed: int) -> float:
    """Returns the seed in the type that the op takes: an integer for Dropout, and a float for the others."""
    return seed if op == "Dropout" else float(seed)
