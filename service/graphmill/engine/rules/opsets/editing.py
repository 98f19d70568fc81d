"""The edits that raising and lowering an opset have in common. They are made outside the rule driver."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from onnx import FunctionProto

from graphmill.engine.formats.onnx.functions import expand_call
from graphmill.engine.formats.onnx.reader import standard_domain
from graphmill.engine.ir import Model, Node, Value
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.rewrite.guards import Veto
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.spill import Spill
from graphmill.engine.spec import JobSpec
from graphmill.engine.spec.optimize import OptimizeSpec

_NO_SIZE_LIMIT = JobSpec(optimize=OptimizeSpec(size_budget=2**62))


def unlimited_rewriter(model: Model, rule_name: str, spill: Spill | None = None, veto: Veto | None = None) -> Rewriter:
    """Returns a rewriter without a size budget, whose edits are reported under this name."""
    rewrite = Rewriter(model, _NO_SIZE_LIMIT, spill or Spill(None), veto)
    rewrite.rule_name = rule_name
    return rewrite


@contextmanager
def editing(rewrite: Rewriter, node: Node) -> Iterator[None]:
    """Makes the edits in a `with` block one rewrite of this node."""
    rewrite.begin(node.graph or rewrite.model.graph, node)
    yield
    rewrite.commit()
    rewrite.end(undo=False)


def edit_in_place(node: Node, rewrite: Rewriter, inputs: Sequence[Value], attrs: dict[str, Any]) -> None:
    """Changes a node so that it keeps its names and metadata. An attribute that is set to None is removed."""
    ports = list(inputs or node.inputs)
    while ports and ports[-1] is ABSENT:
        ports.pop()
    rewrite.graph.set_inputs(node, ports)
    node.attrs = {name: content for name, content in (node.attrs | attrs).items() if content is not None}
    node.source = None


def inline_call(call: Node, rewrite: Rewriter) -> bool:
    """Replaces a call of a local function with its body. Returns False if the body cannot stand in for the call."""
    model = rewrite.model
    body = expand_call(call, model)
    if body is None:
        return False
    for entry in model.functions[call.domain, call.op, call.overload].opset_import:
        model.opsets.setdefault(standard_domain(entry.domain), entry.version)
    with editing(rewrite, call):
        rewrite.replace(call, rewrite.inline(body, call.inputs)[: len(call.outputs)])
    return True


def function_at(function: FunctionProto, opsets: dict[str, int]) -> FunctionProto:
    """Returns a copy of a function that imports these versions of the domains that it already imports."""
    copy = FunctionProto()
    copy.CopyFrom(function)
    for entry in copy.opset_import:
        entry.version = opsets.get(standard_domain(entry.domain), entry.version)
    return copy
