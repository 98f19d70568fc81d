"""Raises a model's opset: checks the request, and then converts each graph and local function."""

from onnx import FunctionProto, defs, helper

from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.formats.onnx.reader import standard_domain
from graphmill.engine.ir import ONNX, Model, Node
from graphmill.engine.ir.model import body_records, called_functions, with_callers
from graphmill.engine.ir.sorting import sort_graphs
from graphmill.engine.ops.table import REVIEWED_OPSETS
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rules.opsets.editing import editing, function_at, inline_call, unlimited_rewriter
from graphmill.engine.rules.opsets.upgrades import OPS_THAT_NEED_SHAPES, Upgrade, changes_between, upgrade
from graphmill.engine.runtime.kernels import nodes_at_risk, refuse_unrunnable
from graphmill.engine.shapes.declarations import declarations, declare_proved_sizes, forget_sizes_after
from graphmill.engine.shapes.functions.convolutions import DROPS_PADDING_WINDOWS, POOLS
from graphmill.engine.shapes.inference import infer_model

OLDEST = 7
"""Older opsets broadcast differently and have other defaults, and ONNX Runtime does not run them."""
_RULE_NAME = "raise_opset"


def raise_opset(model: Model, target: int) -> None:
    """Converts a model in place, without reading its weights.

    Raises InvalidSpecError if the result would compute something else, or would not run in ONNX Runtime.
    """
    _check_request(model, target)
    old = model.opset
    if old in (0, target):
        return
    rewrite = unlimited_rewriter(model, _RULE_NAME)
    _raise_functions(model, rewrite, target)
    changing = [node for node in model.graph.all_nodes() if node.domain == "" and changes_between(node.op, old, target)]
    if any(node.op in OPS_THAT_NEED_SHAPES for node in changing):
        infer_model(model)
    at_risk = nodes_at_risk(model, target)
    model.opsets[""] = rewrite.opset = target
    needed = helper.find_min_ir_version_for([helper.make_opsetid("", target)], ignore_unknown=True)
    model.ir_version = max(model.ir_version, needed)
    for node in changing:
        with editing(rewrite, node):
            upgrade(Upgrade(node, rewrite, old))
    sort_graphs(model.graph)
    if old < DROPS_PADDING_WINDOWS <= target:
        _declare_pooled_sizes(model)
    refuse_unrunnable(model, at_risk, old)


def _declare_pooled_sizes(model: Model) -> None:
    """The sizes that were declared after a pool with `ceil_mode` may count a window that the new op drops."""
    if pools := [node for node in model.graph.all_nodes() if _may_pool_past_the_end(node, model)]:
        forget_sizes_after(model.graph, pools)
        infer_model(model)
        declare_proved_sizes(declarations(model.graph))


def _may_pool_past_the_end(node: Node, model: Model) -> bool:
    if node.is_op(*POOLS):
        return bool(node.attrs.get("ceil_mode"))
    bodies = (model.functions[key] for key in called_functions(model, [node]))
    return any(op in POOLS for body in bodies for (_, op, _), _ in body_records(body))


def _check_request(model: Model, target: int) -> None:
    if model.dialect != ONNX:
        raise InvalidSpecError(f"optimize.opset: only ONNX models have an opset, and this is a {model.dialect} graph")
    if target > (newest := defs.onnx_opset_version()):
        raise InvalidSpecError(f"optimize.opset: there is no opset {target}; the newest is {newest}")
    if target > max(model.opset, reviewed := REVIEWED_OPSETS[""]):
        raise InvalidSpecError(f"optimize.opset: graphmill knows the changes up to opset {reviewed}, but not {target}")
    if target < model.opset:
        raise InvalidSpecError(
            f"optimize.opset: the model has opset {model.opset}, which cannot be lowered to {target}"
        )
    if 0 < model.opset < min(OLDEST, target):
        raise InvalidSpecError(f"optimize.opset: the model has opset {model.opset}; the oldest to raise is {OLDEST}")


def _raise_functions(model: Model, rewrite: Rewriter, target: int) -> None:
    """Inlines each function whose body has to change, as the change may depend on a call's attributes and ranks."""

    def changes(function: FunctionProto) -> bool:
        own = next((entry.version for entry in function.opset_import if not standard_domain(entry.domain)), target)
        return any(not domain and changes_between(op, own, target) for (domain, op, _), _ in body_records(function))

    to_inline = with_callers(model, (key for key, function in model.functions.items() if changes(function)))
    while to_inline and (calls := [n for n in model.graph.all_nodes() if (n.domain, n.op, n.overload) in to_inline]):
        for call in calls:
            if not inline_call(call, rewrite):
                raise InvalidSpecError(
                    f"optimize.opset: node {call.name!r} calls function {call.op!r}, "
                    "which has to change but cannot be inlined"
                )
    model.functions = {
        key: function_at(body, {"": target}) for key, body in model.functions.items() if key not in to_inline
    }
