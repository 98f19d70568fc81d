"""Decides whether a job's result is tuned for one runtime's kernels, and at which opset those are fastest."""

from contextlib import suppress

from onnx import defs, helper

from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.ir import ONNX, Model, Node
from graphmill.engine.ir.copying import copy_model
from graphmill.engine.ir.model import body_records
from graphmill.engine.rewrite.registry import phase_of
from graphmill.engine.rewrite.rule import Phase, Rule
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
_CONSTANT_SOURCES = ("Constant", "Cast", "CastLike", "Identity", "Expand")
"""The ops that give an exported scalar before the rules have folded it."""


def wants_speed(spec: JobSpec) -> bool:
    """Checks whether the job asks for the fastest float32 model on its runtime.

    A target asks for that, and so does compression for speed. The parts of a partition may run on other devices.
    """
    is_asked = spec.compress.goal == "speed" if spec.compress else spec.target is not None
    return is_asked and not spec.partition and not wants_float16(spec.target)


def newer_fusions(model: Model, rules: list[Rule]) -> list[Rule]:
    """Returns the fusions that need a higher opset than the model has."""
    return [rule for rule in rules if phase_of(rule) is Phase.FUSE and rule.min_opset > model.opset]


def opsets_for_speed(model: Model, spec: JobSpec, rules: list[Rule]) -> list[int]:
    """Returns the newer opsets whose fused ops may make the model faster, with the best one first.

    A trial that fuses nothing costs a whole run of the rules, so this looks at the nodes around each likely op.
    """
    if model.dialect != ONNX or not newer_fusions(model, rules):
        return []
    target = Target(spec.target and resolve_target(spec.target), model)
    if not target.runtime_can(Capability.CPU_KERNELS) or has_runtime_attention(model):
        return []
    in_functions = {op for body in model.functions.values() for (_, op, _), _ in body_records(body)}
    nodes, wanted = list(model.graph.all_nodes()), []
    if target.has_op("Attention") and ("Softmax" in in_functions or any(map(_weighs_values, nodes))):
        wanted.append(_ATTENTION_OPSET)
    if in_functions & {"Sqrt", "Erf", "Tanh"} or any(_may_be_gelu(node) or _may_be_norm(node) for node in nodes):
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


def _may_be_gelu(node: Node) -> bool:
    """Checks for an Erf or a Tanh whose result is shifted or scaled. That of a recurrent cell or a gate is not."""
    readers = node.output.readers if node.is_op("Erf", "Tanh") else ()
    operands = (value for reader in readers for value in reader.inputs if value is not node.output)
    return any(value.const is not None or value.produced_by(*_CONSTANT_SOURCES) for value in operands)


def _may_be_norm(node: Node) -> bool:
    """Checks for the root of a mean or a sum. The magnitude of a spectrum is neither."""
    level = {node} if node.is_op("Sqrt") else set()
    for _ in range(8):  # Flax puts a Div, a Sub, a Max, an Add and reshapes between the two
        level = {value.producer for step in level for value in step.inputs if value.producer is not None}
        if any(step.is_op("ReduceMean", "ReduceSum", "GlobalAveragePool") for step in level):
            return True
    return False
