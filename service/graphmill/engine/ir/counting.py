"""Counts the nodes of a model."""

from collections import Counter
from operator import attrgetter

from graphmill.engine.errors import InvalidGraphError
from graphmill.engine.ir.model import FunctionKey, Model, body_records

_MAX_CALL_DEPTH = 64


def count_ops(model: Model) -> Counter[str]:
    """Returns the number of nodes of each op, at any depth. A call counts as its body, and ONNX's Constant as none."""
    bodies: dict[FunctionKey, Counter[str]] = {}

    def expand(keys: Counter[FunctionKey], callers: tuple[FunctionKey, ...]) -> Counter[str]:
        ops: Counter[str] = Counter()
        for key, count in keys.items():
            domain, op, _ = key
            if key in model.functions:
                ops.update({inner: times * count for inner, times in body_of(key, callers).items()})
            elif (domain, op) != ("", "Constant"):
                ops[op if domain in ("", model.dialect) else f"{domain}.{op}"] += count
        return ops

    def body_of(key: FunctionKey, callers: tuple[FunctionKey, ...]) -> Counter[str]:
        if key in callers or len(callers) > _MAX_CALL_DEPTH:
            raise InvalidGraphError(f"function {key[1]!r} calls itself, or is over {_MAX_CALL_DEPTH} calls deep")
        if key not in bodies:
            bodies[key] = expand(Counter(inner for inner, _ in body_records(model.functions[key])), (*callers, key))
        return bodies[key]

    return expand(Counter(map(attrgetter("domain", "op", "overload"), model.graph.all_nodes())), ())


def count_nodes(model: Model) -> int:
    return count_ops(model).total()
