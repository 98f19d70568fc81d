"""Lowers a model's opset and IR version to those that a target reads, or says which nodes stand in the way."""

from graphmill.engine.formats.onnx.reader import standard_domain
from graphmill.engine.ir import ONNX, Model, Node
from graphmill.engine.ir.model import FunctionKey, body_records, called_functions, with_callers
from graphmill.engine.ir.sorting import sort_graphs
from graphmill.engine.rules.opsets.editing import function_at, inline_call, unlimited_rewriter
from graphmill.engine.rules.opsets.ir_versions import ir_version_of_function, set_ir_version, why_not_at_ir_version
from graphmill.engine.rules.opsets.stepping import (
    RULE_NAME,
    has_changed,
    needs_conversion,
    opset_check,
    step_down,
    versions_at,
)
from graphmill.engine.shapes.inference import infer_model
from graphmill.engine.targets import Target


def lower_opset(model: Model, target: Target) -> dict[Node, str]:
    """Converts a model in place, and returns the reason for each node that the target's versions cannot hold.

    A model has one opset, so a single such node keeps all of them as they are. The same holds for the IR version.
    Call `inline_newer_functions` first.
    """
    if not _newer_domains(model, target) and not _has_newer_ir_version(model, target):
        return {}
    infer_model(model)
    misfits = _opset_misfits(model, target)
    if target.opset is not None and not misfits:
        rewrite = unlimited_rewriter(model, RULE_NAME)
        for node in list(model.graph.all_nodes()):
            if node.graph is not None and needs_conversion(node, model, target.opset):
                step_down(node, rewrite, target.opset)
        lowered = _newer_domains(model, target)
        model.opsets.update(lowered)
        model.functions = {key: function_at(function, lowered) for key, function in model.functions.items()}
        sort_graphs(model.graph)
    unstorable = _ir_version_misfits(model, target)
    if target.ir_version is not None and _has_newer_ir_version(model, target) and not unstorable:
        set_ir_version(model, target.ir_version)
    return unstorable | misfits


def inline_newer_functions(model: Model, target: Target) -> None:
    """Inlines the local functions that the target's IR version cannot hold, or whose bodies change at its opset."""
    newer = _newer_functions(model, target)
    if not newer:
        return
    rewrite, stuck = unlimited_rewriter(model, RULE_NAME), set[Node]()
    while calls := [n for n in model.graph.all_nodes() if (n.domain, n.op, n.overload) in newer and n not in stuck]:
        stuck.update(call for call in calls if not inline_call(call, rewrite))
    unused = newer.difference(called_functions(model, model.graph.all_nodes()))
    model.functions = {key: function for key, function in model.functions.items() if key not in unused}
    sort_graphs(model.graph)


def _newer_functions(model: Model, target: Target) -> set[FunctionKey]:
    """Returns the functions that are newer than the target, and those that call one of them."""
    return with_callers(model, (key for key in model.functions if _is_newer_function(model, key, target)))


def _is_newer_function(model: Model, key: FunctionKey, target: Target) -> bool:
    function = model.functions[key]
    if target.ir_version is not None and ir_version_of_function(function) > target.ir_version:
        return True
    own = {standard_domain(entry.domain): entry.version for entry in function.opset_import}
    return target.opset is not None and any(
        has_changed(op, domain, own.get(domain, 0), target.opset) for (domain, op, _), _ in body_records(function)
    )


def _newer_domains(model: Model, target: Target) -> dict[str, int]:
    """Returns the target's version of each standard domain of which the model imports a newer one."""
    if target.opset is None or model.dialect != ONNX:
        return {}
    return {domain: limit for domain, limit in versions_at(target.opset).items() if model.opsets.get(domain, 0) > limit}


def _has_newer_ir_version(model: Model, target: Target) -> bool:
    return target.ir_version is not None and model.ir_version > target.ir_version


def _opset_misfits(model: Model, target: Target) -> dict[Node, str]:
    if target.opset is None or not _newer_domains(model, target):
        return {}
    newer, misfits = _newer_functions(model, target), {}
    why_not = opset_check(model, target.opset)
    for node in model.graph.all_nodes():
        if (node.domain, node.op, node.overload) in newer:
            misfits[node] = "it calls a local function that has to change, but cannot be inlined"
        elif reason := why_not(node):
            misfits[node] = reason
    return misfits


def _ir_version_misfits(model: Model, target: Target) -> dict[Node, str]:
    if target.ir_version is None or not _has_newer_ir_version(model, target):
        return {}
    reasons = {node: why_not_at_ir_version(node, model, target.ir_version) for node in model.graph.all_nodes()}
    return {node: reason for node, reason in reasons.items() if reason}
