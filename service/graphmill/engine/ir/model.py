"""A root graph with what its format says about the whole."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from graphmill.engine.ir.graph import Graph
from graphmill.engine.ir.node import Node
from graphmill.engine.ir.tensor import Array, FileSpan

ONNX = "onnx"
FunctionKey = tuple[str, str, str]
"""Domain, name and overload."""


@dataclass(eq=False)
class Model:
    """Make a variant with `dataclasses.replace`, so that it shares the payloads that its records refer to."""

    graph: Graph
    dialect: str = ONNX
    """Whose ops these are: `onnx`, or `graph`, `ge` or `tensorflow`, where it is also every node's domain."""
    opsets: dict[str, int] = field(default_factory=dict)
    ir_version: int = 0
    functions: dict[FunctionKey, Any] = field(default_factory=dict)
    """ONNX's local functions, as they came. A body becomes nodes only when it is inlined."""
    payloads: list[FileSpan | Array] = field(default_factory=list)
    """The large tensors that the format's records refer to by index, in place of holding their bytes."""
    source: Any = None
    """The format's own record of all else, written back as it came."""

    @property
    def opset(self) -> int:
        """The version of the standard ONNX ops."""
        return self.opsets.get("", 0)

    def function_of(self, node: Node) -> Any | None:
        return self.functions.get((node.domain, node.op, node.overload)) if self.functions else None


def body_records(function: Any) -> Iterator[tuple[FunctionKey, Any]]:
    """Every node record in a local function, subgraphs included, with the key that it would call."""
    pending = list(function.node)
    while pending:
        record = pending.pop()
        yield ("" if record.domain == "ai.onnx" else record.domain, record.op_type, record.overload), record
        for attribute in record.attribute:
            pending.extend(inner for graph in (attribute.g, *attribute.graphs) for inner in graph.node)


def called_functions(model: Model, nodes: Iterable[Node]) -> list[FunctionKey]:
    """The local functions that these nodes call, directly or through others."""
    called: dict[FunctionKey, None] = {}
    pending = [(node.domain, node.op, node.overload) for node in nodes] if model.functions else []
    while pending:
        key = pending.pop()
        if key in model.functions and key not in called:
            called[key] = None
            pending.extend(inner for inner, _ in body_records(model.functions[key]))
    return list(called)
