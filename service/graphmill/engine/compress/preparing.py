"""Makes the float model that the search starts from, and decides which forms exist for it."""

from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
from onnx import helper

from graphmill.engine.compress.building import Builder
from graphmill.engine.compress.calibration import Calibration
from graphmill.engine.compress.editing import Editor
from graphmill.engine.compress.equalizing import Observe, equalized
from graphmill.engine.compress.forms import offered_forms
from graphmill.engine.compress.forms.base import Choice, Conditions, Form
from graphmill.engine.compress.layers import Layer, find_layers, is_quantized, is_weight
from graphmill.engine.compress.ranges import Range
from graphmill.engine.errors import InvalidSpecError, did_you_mean
from graphmill.engine.ir import Model, Node, Value
from graphmill.engine.ir.copying import copy_model
from graphmill.engine.ir.model import body_records, called_functions, count_nodes
from graphmill.engine.report.lineage import Lineage
from graphmill.engine.rules.lower.narrowing_groups import widened
from graphmill.engine.rules.opsets.editing import inline_call
from graphmill.engine.rules.opsets.raising import raise_opset
from graphmill.engine.runtime.protocol import Capability
from graphmill.engine.spec import JobSpec
from graphmill.engine.spec.target import TargetSpec
from graphmill.engine.targets import Target
from graphmill.engine.targets.catalog import resolve_target
from graphmill.engine.targets.target import name_matcher

_OPSET_WITH_FUSIONS = 20
"""It has Gelu and LayerNormalization. ONNX Runtime fuses their spelled-out forms itself, but not next to int8."""
_LAYER_OPS = "Conv", "ConvTranspose", "MatMul", "Gemm", "Einsum", "Gather", "LSTM", "GRU", "RNN"


class NothingToGainError(Exception):
    """The model stays as it is. The message says why."""


@dataclass(frozen=True)
class Prepared:
    model: Model
    all_layers: list[Layer]
    forms: list[Form]
    conditions: Conditions
    target: TargetSpec | None
    kept: Collection[Node]
    """The nodes that `keep_float` names."""
    frozen_inputs: list[str]
    once: Collection[Layer] = ()
    """The layers that run only for a prompt, as an encoder's do, and not for each token after it."""

    @property
    def layers(self) -> list[Layer]:
        """The layers that may be compressed."""
        return [layer for layer in self.all_layers if not layer.is_small and not self.is_kept(layer)]

    def is_kept(self, layer: Layer) -> bool:
        return any(use.node in self.kept for use in layer.uses)


def prepare(
    lossless: Model,
    original: Model,
    spec: JobSpec,
    optimize: Callable[[Model], Model],
    observe: Observe,
    *,
    missing: Capability,
    fed: Collection[str],
    has_samples: bool,
    has_times: bool = True,
) -> Prepared:
    """Returns a copy of the model with plain, constant weights, at the opset that its forms need.

    `missing` is what the runtime lacks on this machine, and `fed` has the inputs that the samples give values for.
    """
    assert spec.compress is not None
    target_spec = spec.target and resolve_target(spec.target)
    target = Target(target_spec, lossless)
    has = Capability(sum(flag.value for flag in Capability if target.runtime_can(flag))) & ~missing
    conditions = Conditions(spec.compress, target, has, has_samples, has_times=has_times)
    model = copy_model(lossless)
    frozen = _freeze_weights(model, fed)
    widens_half = conditions.for_speed and Capability.WIDEN_FLOAT16 in has
    model = widened(_inlined(model, target), ["bfloat16", *["float16"] * widens_half])
    model = optimize(model) if frozen or len(model.graph.rewrites) > len(lossless.graph.rewrites) else model
    if not (layers := [layer for layer in find_layers(model) if not layer.is_small]):
        cause = "is already quantized" if is_quantized(model) else "has no float weights of 128 numbers or more"
        raise NothingToGainError(f"the model {cause}")
    forms = offered_forms(conditions._replace(weight_bytes=sum(layer.tensor.nbytes for layer in layers)))
    wanted = {form for layer in layers for form in _worth_an_opset(layer, forms, conditions)}
    for opset in sorted({form.opset for form in wanted if _may_have(form.opset, spec, target)}, reverse=True):
        raised, gained = _raised(model, opset), [form for form in wanted if form.opset == opset]
        if raised and (target_spec is None or _takes_any(raised, gained, target_spec, conditions)):
            model = raised
            break
    if conditions.for_speed and Capability.FUSE_PATTERNS in has and _may_have(_OPSET_WITH_FUSIONS, spec, target):
        fused = optimize(raised) if (raised := _raised(model, _OPSET_WITH_FUSIONS)) else model
        model = min(model, fused, key=count_nodes)
    model = _with_tied_transposes(model, target_spec)
    forms = [form for form in forms if form.opset <= model.opset]
    kept = _kept(spec.compress.keep_float, original, model)
    if any(form.is_calibrated for form in forms):
        model = equalized(model, kept, observe)
        names = {node.name for node in kept}
        kept = {node for node in model.graph.all_nodes() if node.name in names}
    return Prepared(model, find_layers(model), forms, conditions, target_spec, kept, frozen)


def _freeze_weights(model: Model, fed: Collection[str]) -> list[str]:
    """Old exports list their weights as inputs too. Returns the names of those that are constants from now on.

    A single number, such as a threshold, and an input that the samples feed, are meant to be set, and stay inputs.
    """
    graph = model.graph
    frozen = [value for value in graph.inputs if value.default and value.default.size > 1 and value.name not in fed]
    if not any(is_weight(value.default) for value in frozen):
        return []
    graph.inputs, model.ir_version = [value for value in graph.inputs if value not in frozen], max(model.ir_version, 4)
    for value in frozen:
        graph.add_constant(value).const, value.default = value.default, None
    return [value.name for value in frozen]


def _inlined(model: Model, target: Target) -> Model:
    """Inlines the local functions that hold layers, since each call needs its own forms and ranges."""

    def holds_layers(node: Node) -> bool:
        if target.lists(target.qualified_name(node.domain, node.op)):
            return False  # the target has a kernel for the whole function
        bodies = (model.functions[key] for key in called_functions(model, [node]))
        return any(op in _LAYER_OPS for body in bodies for (_, op, _), _ in body_records(body))

    if not model.functions or not any(map(holds_layers, model.graph.all_nodes())):
        return model
    editor = Editor(model)
    pending = list(editor.model.graph.all_nodes())
    while sum(inline_call(node, editor.rewrite) for node in pending if node.graph is not None and holds_layers(node)):
        pending = list(editor.model.graph.all_nodes())  # the bodies may hold further calls
    called = called_functions(editor.model, editor.model.graph.all_nodes())
    editor.model.functions = {key: model.functions[key] for key in called}
    return editor.finish()


def _with_tied_transposes(model: Model, target: TargetSpec | None) -> Model:
    """Replaces each matrix that is the transpose of another with a Transpose, as the two are one shared weight."""
    seen, pairs = dict[tuple[object, ...], Value](), []
    for value in model.graph.constants:
        if value.const is not None and is_weight(value.const) and len(value.const.shape) == 2 and value.uses:
            matrix = value.const.numpy()
            other = seen.get((matrix.shape[::-1], matrix[:, 0].tobytes()))
            if other is not None and other.const is not None and np.array_equal(other.const.numpy().T, matrix):
                pairs.append((value, other))
            else:
                seen[matrix.shape, matrix[0].tobytes()] = value
    if not pairs:
        return model
    editor = Editor(model, target)

    def tie(value: Value, other: Value) -> None:
        editor.rewrite.graph = editor.model.graph
        transposed = editor.rewrite.op("Transpose", editor.values[other], perm=[1, 0])
        editor.rewrite.replace_value(editor.values[value], transposed)

    for value, other in pairs:
        editor.attempt(value.readers[0].within(model.graph) or model.graph.sink, partial(tie, value, other))
    return editor.finish()


def _kept(patterns: list[str], original: Model, model: Model) -> set[Node]:
    """Returns the nodes that the patterns name, or whose weights they name, in the original or in the result."""
    lineage, nodes, kept = Lineage(model.graph.rewrites), {node.name: node for node in model.graph.all_nodes()}, set()
    for pattern in patterns:
        matches = name_matcher([pattern]).match
        old, new = (
            [node.name for node in one.graph.all_nodes() if any(map(matches, _names_of(node)))]
            for one in (original, model)
        )
        if not old and not new:
            known = [name for node in original.graph.all_nodes() for name in _names_of(node)]
            raise InvalidSpecError(
                f"compress.keep_float: no node or weight matches {pattern!r}{did_you_mean(pattern, known)}"
            )
        heirs = (heir for name in old for heir in lineage.fate_of(name).nodes)
        kept |= {nodes[name] for name in (*new, *heirs) if name in nodes}
    # The reader of a transposed weight is the node behind the Transpose.
    return kept | {
        reader for node in kept if node.is_op("Transpose") and node.inputs[0].const for reader in node.output.readers
    }


def _names_of(node: Node) -> list[str]:
    sources = (made.inputs[0] if (made := value.produced_by("Transpose", "Cast")) else value for value in node.inputs)
    return [node.name, *(value.name for value in sources if value.stored is not None)]


def _raised(model: Model, opset: int) -> Model | None:
    """Returns a copy at a higher opset, if the model can be raised to it."""
    if opset > model.opset:
        with suppress(InvalidSpecError):
            raised = copy_model(model)
            raise_opset(raised, opset)
            return raised
    return None


def _worth_an_opset(layer: Layer, forms: list[Form], conditions: Conditions) -> list[Form]:
    """Returns the forms that gain enough for a higher opset, which makes the file less portable."""
    offered = {form.name: form for form in reversed(forms) if form.takes(layer)}.values()
    if conditions.for_speed:
        return [form for form in offered if form.rounds_inputs]
    # Int8 in blocks gains too little over int8 by channel.
    return [form for form in offered if not (form.encoding.block and form.encoding.type == "int8")]


def _takes_any(model: Model, forms: list[Form], target: TargetSpec, conditions: Conditions) -> bool:
    """Asks the target about these forms before there are calibrated ranges."""
    any_range = Range(-1, 1, conditions.has_signed_activations)
    builder = Builder(model, Calibration(ranges=defaultdict(lambda: any_range)), target)
    return any(builder.accepted((one, Choice(form)) for one in find_layers(model) for form in forms if form.takes(one)))


def _may_have(opset: int, spec: JobSpec, target: Target) -> bool:
    ir_version = helper.find_min_ir_version_for([helper.make_opsetid("", opset)])
    is_pinned = spec.optimize is not None and spec.optimize.opset is not None
    return not is_pinned and opset <= (target.opset or opset) and ir_version <= (target.ir_version or ir_version)
