"""How many nodes a model has."""

from collections import Counter

from graphmill.engine.errors import InvalidGraphError
from graphmill.engine.ir.model import FunctionKey, Model, body_records

_MAX_CALL_DEPTH = 64


def count_ops(model: Model) -> Counter[str]:
    """Nodes by op in all subgraphs, without ONNX's Constant. A call counts as its function's body."""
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

    return expand(Counter((node.domain, node.op, node.overload) for node in model.graph.all_nodes()), ())


def count_nodes(model: Model) -> int:
    return count_ops(model).total()
