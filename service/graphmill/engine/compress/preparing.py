"""Decides which forms exist for a job, and makes the float model that the search starts from."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from onnx import helper

from graphmill.engine.compress.forms import Form, allowed_forms
from graphmill.engine.compress.layers import Layer, find_layers, quantized_op, tie_transposed_copies
from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.ir import Model
from graphmill.engine.ir.copying import copy_model
from graphmill.engine.ir.model import count_nodes
from graphmill.engine.rules.opsets.raising import raise_opset
from graphmill.engine.runtime.job_runtime import JobRuntime
from graphmill.engine.runtime.protocol import Capability
from graphmill.engine.spec import JobSpec
from graphmill.engine.spec.target import TargetSpec
from graphmill.engine.targets import Target
from graphmill.engine.targets.catalog import resolve_target

_OPSET_WITH_FUSIONS = 20
"""It has Gelu and LayerNormalization. ONNX Runtime fuses their spelled-out forms itself, but not next to int8."""


class NothingToGainError(Exception):
    """The model stays as it is. The message says why."""


class Prepared(NamedTuple):
    model: Model
    layers: list[Layer]
    forms: list[Form]
    target: TargetSpec | None
    """None if the target is ONNX Runtime without further conditions."""


def prepare(
    lossless: Model, spec: JobSpec, optimize: Callable[[Model], Model], runtime: JobRuntime, *, has_samples: bool
) -> Prepared:
    """Returns a copy of the model at the opset that its forms need."""
    assert spec.compress is not None
    if op := quantized_op(lossless):
        raise NothingToGainError(f"the model is already quantized, as its {op} nodes show")
    if not (layers := find_layers(lossless)):
        has_defaults = any(value.default for value in lossless.graph.inputs)
        hint = " (an initializer that is also an input can be replaced, so it does not count)" if has_defaults else ""
        raise NothingToGainError(f"the model has no float32 weights to compress{hint}")
    conditions = None if spec.target in (None, TargetSpec(extends="onnxruntime")) else resolve_target(spec.target)
    target = Target(conditions, lossless)
    for_onnxruntime = target.runtime_can(Capability.FOLD_CASTS | Capability.BLOCK_KERNELS)
    forms = allowed_forms(spec.compress, for_onnxruntime=for_onnxruntime, has_samples=has_samples)
    forms = [form for form in forms if target.has_dtype(form.type) or form.kernel == "blocks"]
    if not runtime.can(Capability.BLOCK_KERNELS | Capability.CAST_INT4):
        forms = [form for form in forms if form.kernel != "blocks" and (form.kernel, form.type) != ("cast", "int4")]
    forms = [form for form in forms if all(map(target.has_op, form.ops))]
    needs = {need for layer in layers for need in _opsets_needed(layer, forms)}
    model = _raised(lossless, [need for need in needs if _may_have(need, spec, target)]) or copy_model(lossless)
    if for_onnxruntime and spec.compress.goal == "speed" and _may_have(_OPSET_WITH_FUSIONS, spec, target):
        fused = optimize(raised) if (raised := _raised(model, [_OPSET_WITH_FUSIONS])) else model
        model = min(model, fused, key=count_nodes)
    tie_transposed_copies(model)
    if not (forms := [form for form in forms if form.opset <= model.opset]):
        types, where = " or ".join(spec.compress.types), f"at opset {model.opset}"
        raise NothingToGainError(
            f"the ops and dtypes of the target {target.name!r} allow no weights in {types} {where}"
            if conditions
            else f"ONNX Runtime has no form for weights in {types} {where}"
        )
    return Prepared(model, find_layers(model), forms, conditions)


def _raised(model: Model, opsets: list[int]) -> Model | None:
    """Returns a copy at the highest of these opsets that the model can be raised to."""
    for opset in sorted((opset for opset in opsets if opset > model.opset), reverse=True):
        with suppress(InvalidSpecError):
            raised = copy_model(model)
            raise_opset(raised, opset)
            return raised
    return None


def _opsets_needed(layer: Layer, forms: list[Form]) -> list[int]:
    """Returns the opset of each form that the layer would be offered. Of forms with one name, that is the first.

    Int8 in blocks gains too little over int8 by channel to be worth a higher opset.
    """
    offered = {form.name: form for form in reversed(forms) if form.suits(layer)}
    return [form.opset for form in offered.values() if not (form.block and form.type == "int8")]


def _may_have(opset: int, spec: JobSpec, target: Target) -> bool:
    ir_version = helper.find_min_ir_version_for([helper.make_opsetid("", opset)])
    is_pinned = spec.optimize is not None and spec.optimize.opset is not None
    return not is_pinned and opset <= (target.opset or opset) and ir_version <= (target.ir_version or ir_version)
