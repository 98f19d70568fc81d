"""Lists what keeps a model from fitting a target, and what would help."""

from collections.abc import Iterator
from difflib import get_close_matches

from onnx import defs

from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.ir import ONNX, Model, Node
from graphmill.engine.ops.effects import is_task
from graphmill.engine.ops.table import OP_TABLE
from graphmill.engine.report.target import Unsupported
from graphmill.engine.report.warnings import JobWarning
from graphmill.engine.spec import JobSpec
from graphmill.engine.targets.target import Cause, Obstacle, Target


def list_unsupported(model: Model, target: Target) -> list[Unsupported]:
    """Returns a row for each node that does not fit, in subgraphs too, and then for each fault of the whole model."""
    rows = []
    for node in filter(is_task, model.graph.all_nodes()):
        placement = target.obstacles(node) if node.graph is model.graph else ()
        obstacles = [*target.own_obstacles(node), *(found for found in placement if found.cause is Cause.PLACEMENT)]
        explanation = target.explanations.get(node.name)
        if obstacles or (explanation and explanation.is_obstacle):
            rows.append(_row(node, obstacles, model, target))
    explanation = target.explanations.get("")
    for fault in _version_faults(model, target):
        reason = f"{fault}: {explanation.reason}" if explanation else fault
        rows.append(Unsupported(node="", op="", reason=reason, help=explanation.help if explanation else None))
    return [*rows, *(Unsupported(node="", op="", reason=fault) for fault in _weight_faults(model, target))]


def check_op_names(spec: JobSpec, model: Model) -> Iterator[JobWarning]:
    """Warns of each op in a spec that neither ONNX nor the model has. Ops of other domains are not checked.

    Raises an error if the name should restrict an op, because the op that was meant would then be said to fit.
    """
    engines = [*([spec.target] if spec.target else ()), *(spec.partition.engines if spec.partition else ())]
    if model.dialect != ONNX or not engines:
        return
    known = {schema.name for schema in defs.get_all_schemas_with_history() if not schema.domain} | {*OP_TABLE[""]}
    known.update(node.op for node in model.graph.all_nodes() if not node.domain)
    by_lower_case = {op.lower(): op for op in sorted(known)}
    by_lower_case |= {n.op.lower(): f"{n.domain}.{n.op}" for n in model.graph.all_nodes() if n.op not in known}
    for engine in engines:
        extra, restricted = getattr(engine, "extra_ops", ()), (*engine.exclude_ops, *engine.limits)
        for op in (*(engine.ops or ()), *extra, *restricted):
            if op not in known and "." not in op:
                nearest = get_close_matches(op.lower(), by_lower_case, 1)
                hint = "".join(f"; did you mean {by_lower_case[match]!r}?" for match in nearest)
                message = f"{engine.name} names {op!r}, which is not an ONNX op{hint}"
                if op in restricted:
                    raise InvalidSpecError(message)
                yield JobWarning(code="unknown_op", message=message)


def _row(node: Node, obstacles: list[Obstacle], model: Model, target: Target) -> Unsupported:
    reasons = [obstacle.text for obstacle in obstacles]
    helps = [_help(obstacle, node, model, target) for obstacle in obstacles]
    if explanation := target.explanations.get(node.name):
        reasons.append(explanation.reason)
        helps.append(explanation.help)
    help = "; ".join(dict.fromkeys(filter(None, helps)))
    return Unsupported(node=node.name, op=node.op, reason="; ".join(dict.fromkeys(reasons)), help=help or None)


def _help(obstacle: Obstacle, node: Node, model: Model, target: Target) -> str | None:
    is_static = all(target.type_of(value).is_static for value in node.outputs)
    if obstacle.cause is Cause.DYNAMIC or (obstacle.cause is Cause.RANK and not is_static):
        dims = [(value, dim) for value in model.graph.inputs for dim in value.type.shape or ()]
        names = dict.fromkeys(f"`{dim}`" for _, dim in dims if isinstance(dim, str))
        inputs = dict.fromkeys(repr(value.name) for value, dim in dims if dim is None)
        steps = [f"pin {', '.join(names)} with `dims`"] if names else []
        steps += [f"give the shape of {', '.join(inputs)} in `input_shapes`"] if inputs else []
        return "; ".join(steps) or None
    if obstacle.cause is Cause.DTYPE:
        public = [v for v in (*node.inputs, *node.outputs) if v in model.graph.inputs or v in model.graph.outputs]
        tensors = [repr(value.name) for value in public if not target.has_dtype(target.type_of(value).dtype)]
        return f"change the type of {', '.join(dict.fromkeys(tensors))} with `io_types`" if tensors else None
    return None


def _version_faults(model: Model, target: Target) -> Iterator[str]:
    if target.opset is not None and model.opset > target.opset:
        yield f"the model has opset {model.opset}, and {target.name} reads up to {target.opset}"
    if target.ir_version is not None and model.ir_version > target.ir_version:
        yield f"the model has IR version {model.ir_version}, and {target.name} reads up to {target.ir_version}"


def _weight_faults(model: Model, target: Target) -> Iterator[str]:
    if (cap := target.spec.max_weight_bytes) is not None:
        values = (value for graph in model.graph.graphs() for value in graph.values())
        if (stored := sum(value.const.nbytes for value in values if value.const is not None)) > cap:
            yield f"the model has {stored:,} bytes of weights, and {target.name} holds up to {cap:,}"
