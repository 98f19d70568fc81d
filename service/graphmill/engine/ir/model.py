"""A model: a root graph with its opsets, functions and other file-level data."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from graphmill.engine.errors import InvalidGraphError
from graphmill.engine.ir.graph import Graph
from graphmill.engine.ir.node import Node
from graphmill.engine.ir.tensor import Array, FileSpan

ONNX = "onnx"
FunctionKey = tuple[str, str, str]
"""A local function's domain, name and overload."""
_MAX_CALL_DEPTH = 64


@dataclass(eq=False)
class Model:
    """A graph and its file-level data. Make a variant with `dataclasses.replace`, so that it shares `payloads`."""

    graph: Graph
    dialect: str = ONNX
    """One of `onnx`, `graph`, `ge` and `tensorflow`. Except in ONNX, it is also the domain of every node."""
    opsets: dict[str, int] = field(default_factory=dict)
    ir_version: int = 0
    functions: dict[FunctionKey, Any] = field(default_factory=dict)
    """ONNX's local functions, as they were read. A body becomes nodes only when it is inlined."""
    payloads: list[FileSpan | Array] = field(default_factory=list)
    """The large tensors. The format's records refer to them by index instead of holding their bytes."""
    source: Any = None
    """The rest of the input file's record, which the writer of that format writes back unchanged."""

    @property
    def opset(self) -> int:
        """The version of the standard ONNX ops."""
        return self.opsets.get("", 0)

    def op_name(self, domain: str, op: str) -> str:
        """Returns an op's name as users write it, with its domain in front unless that is the usual one."""
        return op if domain in ("", self.dialect) else f"{domain}.{op}"

    def function_of(self, node: Node) -> Any | None:
        return self.functions.get((node.domain, node.op, node.overload)) if self.functions else None


def body_records(function: Any) -> Iterator[tuple[FunctionKey, Any]]:
    """Yields every node record of a local function and its subgraphs, each with its domain, op and overload."""
    pending = list(function.node)
    while pending:
        record = pending.pop()
        yield ("" if record.domain == "ai.onnx" else record.domain, record.op_type, record.overload), record
        for attribute in record.attribute:
            pending.extend(inner for graph in (attribute.g, *attribute.graphs) for inner in graph.node)


def called_functions(model: Model, nodes: Iterable[Node]) -> list[FunctionKey]:
    """Returns the local functions that these nodes call, directly or indirectly."""
    called: dict[FunctionKey, None] = {}
    pending = [(node.domain, node.op, node.overload) for node in nodes] if model.functions else []
    while pending:
        key = pending.pop()
        if key in model.functions and key not in called:
            called[key] = None
            pending.extend(inner for inner, _ in body_records(model.functions[key]))
    return list(called)


def with_callers(model: Model, keys: Iterable[FunctionKey]) -> set[FunctionKey]:
    """Returns these local functions, and those that call one of them, directly or indirectly."""
    found = set(keys)
    callees = {key: {inner for inner, _ in body_records(function)} for key, function in model.functions.items()}
    while callers := {key for key, called in callees.items() if key not in found and called & found}:
        found |= callers
    return found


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
                ops[model.op_name(domain, op)] += count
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
