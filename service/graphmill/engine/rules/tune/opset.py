"""Decides whether a job's result is tuned for one runtime's kernels, and at which opset those are fastest."""

from contextlib import suppress

from onnx import defs, helper

from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.ir import ONNX, Model, Node
from graphmill.engine.ir.copying import copy_model
from graphmill.engine.ir.model import body_records
from graphmill.engine.rules.opsets.raising import raise_opset
from graphmill.engine.rules.simplify.runtime_fusions import has_runtime_attention
from graphmill.engine.runtime.ort_releases import newest_opset
from graphmill.engine.runtime.protocol import Capability
from graphmill.engine.runtime.runner import REFERENCE
from graphmill.engine.spec import JobSpec
from graphmill.engine.targets import Target
from graphmill.engine.targets.catalog import resolve_target, wants_float16

_ATTENTION_OPSET = 23
"""It also has RMSNormalization and RotaryEmbedding."""
_GELU_OPSET = 20
"""It also has LayerNormalization."""


def wants_speed(spec: JobSpec) -> bool:
    """Checks whether the job asks for the fastest float32 model on its runtime.

    A target asks for that, and so does compression for speed. The parts of a partition may run on other devices.
    """
    is_asked = spec.compress.goal == "speed" if spec.compress else spec.target is not None
    return is_asked and not spec.partition and not wants_float16(spec.target)


def opsets_for_speed(model: Model, spec: JobSpec) -> list[int]:
    """Returns the newer opsets whose fused ops may make the model faster, with the best one first."""
    if model.dialect != ONNX:
        return []
    target = Target(spec.target and resolve_target(spec.target), model)
    if not target.runtime_can(Capability.CPU_KERNELS) or has_runtime_attention(model):
        return []
    in_functions = {op for body in model.functions.values() for (_, op, _), _ in body_records(body)}
    nodes = list(model.graph.all_nodes())
    ops, wanted = in_functions.union(node.op for node in nodes), []
    if target.has_op("Attention") and ("Softmax" in in_functions or any(map(_weighs_values, nodes))):
        wanted.append(_ATTENTION_OPSET)
    if "Sqrt" in ops or "Erf" in ops or {"Tanh", "Mul"} <= ops:
        wanted.append(_GELU_OPSET)
    return [opset for opset in wanted if model.opset < opset and takes_opset(target, opset)]


def takes_opset(target: Target, opset: int) -> bool:
    """The installed libraries must know the opset too, or the result could not be verified."""
    if opset > min(defs.onnx_opset_version(), newest_opset(REFERENCE.describe().version)):
        return False
    ir_version = helper.find_min_ir_version_for([helper.make_opsetid("", opset)])
    return opset <= (target.opset or opset) and ir_version <= (target.ir_version or ir_version)


def raised_copy(model: Model, opset: int) -> Model | None:
    """Returns a copy at a higher opset, if the model can be raised to it."""
    if opset > model.opset:
        with suppress(InvalidSpecError):
            raised = copy_model(model)
            raise_opset(raised, opset)
            return raised
    return None


def _weighs_values(node: Node) -> bool:
    """Checks for a Softmax whose result soon goes into a MatMul, as in attention."""
    level = [node] if node.is_op("Softmax") else []
    for _ in range(4):  # exporters put Casts, a Dropout or a guard against NaN between the two
        level = [reader for step in level for value in step.outputs for reader in value.readers]
        if any(reader.is_op("MatMul", "Einsum") for reader in level):
            return True
    return False
