"""Makes the float model that the search starts from, and decides which forms exist for it."""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from graphmill.engine.compress.building import Builder
from graphmill.engine.compress.calibration import Calibration
from graphmill.engine.compress.equalizing import Observe, equalized
from graphmill.engine.compress.forms import offered_forms
from graphmill.engine.compress.forms.base import Choice, Conditions, Form
from graphmill.engine.compress.layers import Layer, find_layers, is_quantized
from graphmill.engine.compress.ranges import Range
from graphmill.engine.compress.sources import freeze_weights, inlined, with_casts_folded, with_tied_transposes
from graphmill.engine.errors import InvalidSpecError, did_you_mean
from graphmill.engine.ir import Model, Node
from graphmill.engine.ir.copying import copy_model
from graphmill.engine.report.lineage import Lineage
from graphmill.engine.rules.lower.narrowing_groups import widened
from graphmill.engine.rules.tune.opset import raised_copy, takes_opset
from graphmill.engine.runtime.protocol import Capability
from graphmill.engine.spec import JobSpec
from graphmill.engine.spec.target import TargetSpec
from graphmill.engine.targets import Target
from graphmill.engine.targets.catalog import resolve_target
from graphmill.engine.targets.target import name_matcher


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
    folder: Path,
    *,
    missing: Capability,
    fed: Collection[str],
    has_samples: bool,
    has_times: bool = True,
) -> Prepared:
    """Returns a copy of the model with plain, constant weights, at the opset that its forms need.

    `missing` is what the runtime lacks on this machine, and `fed` has the inputs that the samples give values for.
    Weights that are converted go to files in `folder`.
    """
    assert spec.compress is not None
    target_spec = spec.target and resolve_target(spec.target)
    target = Target(target_spec, lossless)
    has = Capability(sum(flag.value for flag in Capability if target.runtime_can(flag))) & ~missing
    conditions = Conditions(spec.compress, target, has, has_samples, has_times=has_times)
    model = copy_model(lossless)
    frozen = freeze_weights(model, fed)
    widens_half = conditions.for_speed and Capability.WIDEN_FLOAT16 in has
    model = with_casts_folded(inlined(model, target), folder)
    model = widened(model, ["bfloat16", *["float16"] * widens_half], folder)
    model = optimize(model) if frozen or len(model.graph.rewrites) > len(lossless.graph.rewrites) else model
    if not (layers := [layer for layer in find_layers(model) if not layer.is_small]):
        cause = "is already quantized" if is_quantized(model) else "has no float weights of 128 numbers or more"
        raise NothingToGainError(f"the model {cause}")
    forms = offered_forms(conditions._replace(weight_bytes=sum(layer.tensor.nbytes for layer in layers)))
    wanted = {form for layer in layers for form in _worth_an_opset(layer, forms, conditions)}
    is_pinned = spec.optimize is not None and spec.optimize.opset is not None
    opsets = {form.opset for form in wanted if not is_pinned and takes_opset(target, form.opset)}
    for opset in sorted(opsets, reverse=True):
        raised, gained = raised_copy(model, opset), [form for form in wanted if form.opset == opset]
        if raised and (target_spec is None or _takes_any(raised, gained, target_spec, conditions)):
            model = raised
            break
    model = with_tied_transposes(model, target_spec)
    forms = [form for form in forms if form.opset <= model.opset]
    kept = _kept(spec.compress.keep_float, original, model)
    if any(form.is_calibrated for form in forms):
        model = equalized(model, kept, observe)
        names = {node.name for node in kept}
        kept = {node for node in model.graph.all_nodes() if node.name in names}
    return Prepared(model, find_layers(model), forms, conditions, target_spec, kept, frozen)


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
