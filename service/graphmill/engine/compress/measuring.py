"""Measures a float model, and lists what each form of each layer would gain and cost."""

import gc
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import partial
from math import inf, prod

import numpy as np

from graphmill.engine.compress.bases import Basis
from graphmill.engine.compress.building import Builder
from graphmill.engine.compress.calibration import Calibration, Calibrator
from graphmill.engine.compress.chains import averages_overlapping_windows, find_chains, rounded_activations
from graphmill.engine.compress.evaluation import Evaluation
from graphmill.engine.compress.forms.base import Choice, Form
from graphmill.engine.compress.layer_errors import LayerErrors
from graphmill.engine.compress.layers import Layer
from graphmill.engine.compress.observer import Observer, can_observe
from graphmill.engine.compress.preparing import Prepared
from graphmill.engine.compress.probes import Probe, Shapes, input_shape, signature, time_forms
from graphmill.engine.compress.selection import Option, SearchSpace, TensorCost, is_chained
from graphmill.engine.compress.sensitivity import Loads, measure_sensitivities
from graphmill.engine.ir import Node, Value
from graphmill.engine.runtime.protocol import Capability
from graphmill.engine.targets.asking import refusals
from graphmill.engine.targets.catalog import named_runtime, target_runtime

_CHECKING_SAMPLES = 8
_SIZE_BESIDE_SPEED = 0.02
"""With the goal `speed`, saving all bytes counts as much as saving this share of the time."""
_BASIS_MUST_LEAVE = 0.7
"""Another basis adds nodes, so it is offered only if it leaves at most this share of the error."""
_WORTH_A_VENDOR_OP = 0.95
"""With the goal `speed`, a form that is not portable may take at most this share of the float layer's time."""
_NODE_BYTES, _NODE_SECONDS = 150, 1e-6
"""About what one more node adds to the file, and to the run time."""
_PRODUCT_SECONDS, _PRODUCTS_PER_CONVERSION = 2e-11, 10
"""The scale of the times that are not measured."""

Seconds = dict[Form | None, float]


class Measurements:
    def __init__(self, prepared: Prepared, evaluation: Evaluation) -> None:
        self.prepared, self._evaluation, self._conditions = prepared, evaluation, prepared.conditions
        self._probes: dict[Hashable, Probe] = {}
        self._compiler, self._compiled = named_runtime(evaluation.job), dict[Hashable, bool]()
        forms = {layer: [form for form in prepared.forms if form.takes(layer)] for layer in prepared.layers}
        static = [layer for layer, found in forms.items() if any(form.is_calibrated for form in found)]
        self._chains = find_chains(prepared.model, [layer for layer in static if layer.is_conv], self._stays_float)
        errors, self.sensitivities = self._measure_errors(forms, static)
        """What the experiment on each weight and on each chained activation cost."""
        learned = self.calibration if self._conditions.has_samples else Calibration()
        self.builder = Builder(prepared.model, learned, prepared.target, evaluation.job.scratch)
        choices = self._accepted({layer: found for layer, found in forms.items() if layer.weight in self.sensitivities})
        find_times = self._measure_times if self._conditions.has_times else self._assume_times
        seconds, self._per_element = (
            find_times(choices, self.calibration.shapes) if self._conditions.for_speed else ({}, 0.0)
        )
        self.options = {layer: self._options(errors[layer], choices[layer], seconds.get(layer)) for layer in choices}
        """For each layer that a sample reached. The errors are multiples of the one in the layer's experiment."""
        self._for_each_step, self._prompt_seconds = self.options, dict[Layer, Seconds]()
        if self._conditions.for_speed and evaluation.prompts:
            self._prompt_seconds = find_times(choices, self._prompt_shapes)[0]
            self.count_prompt(1)
        self._probes.clear()
        gc.collect()  # each probe's graph holds weights

    def count_prompt(self, factor: float) -> None:
        """Adds to each option's time for a decoder's step its share of a typical prompt's, times a factor."""
        sizes = [max(map(np.size, feed.values())) for feed in self._evaluation.prompts]
        share = factor * sizes[0] / sizes[-1] / self._evaluation.spec.max_new_tokens  # the last one was timed

        def seconds(layer: Layer, option: Option) -> float:
            found = self._prompt_seconds.get(layer, {})
            on_prompt = found.get(option.choice and option.choice.form, found.get(None, 0))
            return share * on_prompt + (0 if layer in self.prepared.once else option.seconds)

        self.options = {
            layer: [option._replace(seconds=seconds(layer, option)) for option in options]
            for layer, options in self._for_each_step.items()
        }

    def search_space(self, weights: Mapping[str, float]) -> SearchSpace:
        """Counts each error as the sum of its shares of the limits. `weights` correct the shares of some limits.

        Most errors strain several limits at once, so the sum also evens out the chance in each one's measurement.
        """

        def cost_of(value: Value) -> float:
            return sum(load * weights.get(name, 1) for name, load in self.sensitivities[value].items())

        options = {
            layer: [option._replace(error=option.error * cost_of(layer.weight)) for option in found]
            for layer, found in self.options.items()
        }
        chains = [
            member
            for member in self._chains
            if all(value in self.sensitivities for value in member.tensors)
            and (not member.layer or any(is_chained(member.layer, one) for one in options.get(member.layer, ())))
        ]
        shapes, tensors = self.calibration.shapes, (value for member in chains for value in member.tensors)
        costs = {value: TensorCost(cost_of(value), self._per_element * prod(shapes[value])) for value in tensors}
        total_seconds = sum(found[0].seconds for found in options.values())
        total_bytes = sum(layer.tensor.nbytes for layer in options) or 1
        per_byte = (_SIZE_BESIDE_SPEED if self._conditions.for_speed else 1) / total_bytes
        return SearchSpace(options, chains, costs, 1 / total_seconds if total_seconds else 0, per_byte)

    def estimated_loads(self, choices: Mapping[Layer, Choice]) -> Loads:
        """Returns about how much of each limit some choices would use."""
        parts = {
            value: 1.0
            for layer, one in choices.items()
            if one.form.is_calibrated
            for value in rounded_activations(layer)
        }
        parts |= {
            layer.weight: one.error for layer in choices for one in self.options[layer] if one.choice == choices[layer]
        }
        loads: Loads = {}
        for value, multiple in parts.items():
            for name, load in self.sensitivities.get(value, {}).items():
                loads[name] = loads.get(name, 0) + multiple * load
        return loads

    def _stays_float(self, node: Node) -> bool:
        is_slow = Capability.INTEGER_CHAINS in self._conditions.capabilities and averages_overlapping_windows(node)
        return is_slow or node in self.prepared.kept

    def _measure_errors(
        self, forms: Mapping[Layer, Sequence[Form]], static: Sequence[Layer]
    ) -> tuple[dict[Layer, LayerErrors], dict[Value, Loads]]:
        evaluation, conditions, layers = self._evaluation, self._conditions, list(forms)
        chained = [value for member in self._chains for value in member.tensors if can_observe(value)]
        ranged = dict.fromkeys([*chained, *(value for layer in static for value in rounded_activations(layer))])
        inputs = (use.node.inputs[0] for layer in layers if layer.is_timed for use in layer.products or layer.uses)
        read = dict.fromkeys([*inputs, *ranged, *(v for one in layers for f in forms[one] for v in f.watched(one))])
        runtime = target_runtime(evaluation.job, Capability.RUN | Capability.REPLACE_WEIGHTS)
        observer = Observer(self.prepared.model, [one.weight for one in layers], read, dict.fromkeys(chained), runtime)
        # Without fixed ranges to find, the later samples only check the compensation, or reach further layers.
        is_rough = not ranged and not any(form.watched(one) for one in layers for form in forms[one])
        count = (
            min(evaluation.fitting + _CHECKING_SAMPLES, len(evaluation.search)) if is_rough else len(evaluation.search)
        )
        calibrator = Calibrator(layers, ranged, evaluation.fitting, count, evaluation.job.scratch)
        for number, sample in enumerate(evaluation.search):
            if number >= count and calibrator.has_seen(filter(can_observe, read)):
                break
            evaluation.show_progress("calibrating", number / count)
            calibrator.add(observer.observe(sample.feed))
        progress = partial(evaluation.show_progress, "learning how to round")
        self.calibration = found = calibrator.finish(
            self._chains,
            progress,
            is_signed=conditions.has_signed_activations,
            rotates=conditions.for_speed and conditions.has_times,
        )
        found.shapes |= {value: array.shape for value, array in observer.observe(evaluation.timed[0]).items()}
        on_prompt = observer.observe(evaluation.prompts[-1]) if evaluation.prompts else {}
        self._prompt_shapes = found.shapes | {value: array.shape for value, array in on_prompt.items()}
        errors = {layer: LayerErrors(layer, found) for layer in layers if _may_be_reached(layer, found)}
        ranges = {value: found.ranges[value] for value in chained if value in found.ranges}
        progress = partial(evaluation.show_progress, "measuring layers")
        reached = list(errors.values())
        return errors, measure_sensitivities(
            observer, evaluation.trial_judge, reached, ranges, evaluation.flops, progress
        )

    def _accepted(self, forms: Mapping[Layer, Sequence[Form]]) -> dict[Layer, list[Choice]]:
        """Returns the choices that the measurements can vouch for, and that the target and the runtime take."""
        wanted = [(layer, choice) for layer, found in forms.items() for choice in self._candidates(layer, found)]
        accepted: dict[Layer, list[Choice]] = {layer: [] for layer in forms}
        runs: dict[tuple[Probe, Form], bool] = {}
        for (layer, choice), is_accepted in zip(wanted, self.builder.accepted(wanted), strict=True):
            form, others = choice.form, (one.form for one in accepted[layer] if not one.form.is_fallback)
            if not is_accepted or (form.is_fallback and any(form.name in (one.name, *one.replaces) for one in others)):
                continue
            if not self._compiles(layer, form):
                continue
            if not self._conditions.for_speed and not form.is_fallback:  # with the goal `speed`, timing finds this out
                if (key := (self._probe(layer, self.calibration.shapes), form)) not in runs:
                    runs[key] = key[0].open(form, self._evaluation.testbed.runtime) is not None
                if not runs[key]:
                    continue
            accepted[layer].append(choice)
        return accepted

    def _compiles(self, layer: Layer, form: Form) -> bool:
        """Asks the target's compiler about a form, once for each kind of layer that it takes as float."""
        compiler = self._compiler
        if compiler is None or compiler.absence or compiler.is_reference:
            return True
        shape = layer.layout.shape if form.encoding.block else len(layer.layout.shape)  # blocks may not divide it
        kind = layer.node.op, repr(layer.node.attrs), shape, frozenset(use.role for use in layer.uses)
        for asked in (None, form):
            if (kind, asked) not in self._compiled:
                self._compiled[kind, asked] = not refusals(
                    compiler, self._probe(layer, self.calibration.shapes).model(asked)
                )
        return self._compiled[kind, form] or not self._compiled[kind, None]

    def _candidates(self, layer: Layer, forms: Sequence[Form]) -> Iterable[Choice]:
        for form in forms:
            is_chain = form.is_calibrated and layer.is_conv
            if is_chain and not all(value in self.sensitivities for value in rounded_activations(layer)):
                continue
            if form.is_joint and (layer.partner is None or layer.partner.weight not in self.sensitivities):
                continue
            if form.is_safe(layer, self.calibration):
                yield Choice(form)
                for basis in () if is_chain or form.watched(layer) else self.builder.calibration.bases.get(layer, ()):
                    if not basis.block or (form.rounds_inputs and not form.is_calibrated):
                        yield Choice(form, basis)

    def _probe(self, layer: Layer, shapes: Shapes) -> Probe:
        is_signed = self._conditions.has_signed_activations
        if (key := signature(layer, shapes)) not in self._probes:
            self._probes[key] = Probe(self.prepared.model, layer, shapes, is_signed=is_signed)
        return self._probes[key]

    def _measure_times(
        self, choices: Mapping[Layer, Sequence[Choice]], shapes: Shapes
    ) -> tuple[dict[Layer, Seconds], float]:
        """Returns the seconds of each layer as float and in the forms that differ, and those of one conversion."""
        self._evaluation.show_progress("timing layers")
        timed = {
            layer: [None, *(choice.form for choice in found if choice.form.changes_time(layer))]
            for layer, found in choices.items()
        }
        probes = {
            layer: self._probe(layer, shapes) for layer, found in timed.items() if layer.is_timed or len(found) > 1
        }
        wanted = dict.fromkeys((probe, form) for layer, probe in probes.items() for form in timed[layer])
        seconds, per_element = time_forms(
            self._evaluation.testbed, self.prepared.model, wanted, is_signed=self._conditions.has_signed_activations
        )
        by_layer: dict[Layer, Seconds] = {}
        for layer, probe in probes.items():
            work = max(len(layer.products), 1) * layer.tensor.size / probe.elements
            by_layer[layer] = found = {
                form: work * seconds[probe, form] for form in timed[layer] if (probe, form) in seconds
            }
            # The probe of an int8 Conv converts its input and output. A plan counts that only next to a float node.
            for form in filter(None, found) if layer.is_conv else ():
                if form.is_calibrated:
                    converted = sum(prod(shapes[value]) for value in rounded_activations(layer))
                    found[form] = max(found[form] - per_element * converted, found[form] / 2)
        return by_layer, per_element

    def _assume_times(
        self, choices: Mapping[Layer, Sequence[Choice]], shapes: Shapes
    ) -> tuple[dict[Layer, Seconds], float]:
        """Ranks the layers by their products where the device is absent. This CPU's times would say nothing of it."""
        by_layer: dict[Layer, Seconds] = {}
        for layer, found in choices.items():
            shape = input_shape(layer, shapes) if layer.products else (1,)
            positions = prod(shape) / shape[1 if layer.is_conv else -1] / prod(layer.node.attrs.get("strides", ()))
            seconds = _PRODUCT_SECONDS * len(layer.products) * layer.tensor.size * positions
            by_layer[layer] = {None: seconds} | {one.form: seconds * one.form.assumed_time for one in found}
        return by_layer, _PRODUCTS_PER_CONVERSION * _PRODUCT_SECONDS

    def _options(self, local: LayerErrors, choices: Sequence[Choice], seconds: Seconds | None) -> list[Option]:
        layer, as_float = local.layer, (seconds or {}).get(None, 0)
        errors, options = local.estimates(choices), [Option(None, 0, as_float, layer.tensor.nbytes)]
        for choice, error in errors.items():
            form = choice.form
            spent = seconds.get(form, inf) if seconds is not None and form.changes_time(layer) else as_float
            nodes = (6 if form.encoding.block else 3) * len(layer.uses)
            nbytes = form.encoding.stored_bytes(layer.layout) + nodes * _NODE_BYTES
            if basis := choice.basis:
                if error >= _BASIS_MUST_LEAVE * errors.get(Choice(form), inf):
                    continue
                spent += _seconds_of_basis(layer, basis, self.calibration.shapes, self._per_element)
                nbytes += (basis.nodes * _NODE_BYTES + basis.factors.nbytes) // basis.sharers
            is_needless = self._conditions.for_speed and not form.is_portable and spent >= _WORTH_A_VENDOR_OP * as_float
            if spent < inf and not is_needless:
                options.append(Option(choice, error, spent, nbytes))
        return options


def _seconds_of_basis(layer: Layer, basis: Basis, shapes: Shapes, per_element: float) -> float:
    on_elements = (per_element + basis.block * _PRODUCT_SECONDS) * prod(input_shape(layer, shapes))
    return (basis.nodes * _NODE_SECONDS + on_elements) / basis.sharers


def _may_be_reached(layer: Layer, calibration: Calibration) -> bool:
    """False spares the experiments on a layer whose input no sample computed."""
    inputs = [use.node.inputs[0] for use in layer.products]
    return layer.products != layer.uses or any(x in calibration.shapes or not can_observe(x) for x in inputs)
