"""Measures a float model, and lists what each form of each layer would gain and cost."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import inf, prod

from graphmill.engine.compress.calibration import Calibration, calibrate, observed_values
from graphmill.engine.compress.chains import Step, find_steps
from graphmill.engine.compress.encoding import FLOAT16_MAX, peak
from graphmill.engine.compress.estimating import LayerErrors, run_experiments
from graphmill.engine.compress.forms import FLOAT16, FLOAT16_WEIGHTS, Choice, Form
from graphmill.engine.compress.layers import Layer
from graphmill.engine.compress.probes import Probe, input_shape, signature, time_forms
from graphmill.engine.compress.selection import Menu, Option, Rounding, is_chained
from graphmill.engine.compress.switchboard import Switchboard, can_observe
from graphmill.engine.cost.testbed import Testbed
from graphmill.engine.ir import Model, Value
from graphmill.engine.report.warnings import JobWarning
from graphmill.engine.spec.target import TargetSpec
from graphmill.engine.targets import Target
from graphmill.engine.workload.workload import Split

_SIZE_BESIDE_SPEED = 0.02
"""With the goal `speed`, saving all bytes counts as much as saving this share of the time."""
_EVENING_MUST_LEAVE = 0.7
"""Evening adds a Mul, so it is offered only if it leaves at most this share of the error."""
_FLOAT16_PEAKS = 1e-2, FLOAT16_MAX / 8
"""A tensor that peaks lower loses precision. The upper bound leaves room for louder inputs, and for partial sums."""
_NODE_BYTES, _NODE_SECONDS = 150, 2e-6
"""About what one more node adds to the file, and to the run time."""


@dataclass
class Survey:
    """`menu` takes all the measurements, and leaves the calibration for building candidates."""

    model: Model
    layers: Sequence[Layer]
    forms: Sequence[Form]
    target: TargetSpec | None
    """None stands for ONNX Runtime, which takes every form."""
    for_speed: bool
    testbed: Testbed
    inputs: Split
    progress: Callable[[str, float], None]

    def __post_init__(self) -> None:
        self.calibration = Calibration()
        self.unreached: list[Layer] = []
        """The layers in branches that no input took."""
        self._probes: dict[Hashable, Probe] = {}
        self._fits: dict[tuple[Probe, Form], bool] = {}
        self._is_signed = self.target is not None and not _dequantizes_uint8(self.target)

    def menu(self) -> Menu:
        static = [layer for layer in self.layers if self._may_be_static(layer)]
        convolutions = [layer for layer in static if layer.is_conv]
        steps = find_steps(self.model, convolutions, for_onnxruntime=self.target is None)
        local, measured = self._measure_errors(static, steps)
        self.unreached = [layer for layer in self.layers if layer.weight not in measured]
        forms = {layer: self._forms_of(layer, steps, measured) for layer in self.layers}
        seconds, per_element = self._measure_times(forms, steps) if self.for_speed else ({}, 0.0)
        options = {
            layer: self._options(
                local[layer], forms[layer], measured.get(layer.weight), seconds.get(layer, {}), per_element
            )
            for layer in self.layers
        }
        steps = [
            step
            for step in steps
            if all(value in measured for value in step.tensors)
            and (step.layer is None or any(is_chained(step.layer, option) for option in options[step.layer]))
        ]
        shapes = self.calibration.shapes
        roundings = {v: Rounding(measured[v], per_element * prod(shapes[v])) for step in steps for v in step.tensors}
        total_seconds = sum(found[0].seconds for found in options.values())
        per_byte = (_SIZE_BESIDE_SPEED if self.for_speed else 1) / sum(layer.tensor.nbytes for layer in self.layers)
        return Menu(options, steps, roundings, 1 / total_seconds if total_seconds else 0, per_byte)

    def warnings(self) -> list[JobWarning]:
        names = ", ".join(repr(layer.node.name) for layer in self.unreached[:5])
        message = (
            f"No input reached {len(self.unreached)} of the layers, such as {names}, so their accuracy was not judged. "
            "Upload samples that take every branch."
        )
        return [JobWarning(code="layers_not_reached", message=message)] if self.unreached else []

    def target_has(self, op: str) -> bool:
        return Target(self.target, self.model).has_op(op)

    def _may_be_static(self, layer: Layer) -> bool:
        """ONNX Runtime multiplies matrices as fast with a dynamic range, which is safer than a calibrated one."""
        is_offered = any(form.kernel == "static" and form.suits(layer) for form in self.forms)
        return is_offered and (layer.is_conv or self.target is not None or len(layer.layout.shape) > 2)

    def _measure_errors(
        self, static: Sequence[Layer], steps: Sequence[Step]
    ) -> tuple[dict[Layer, LayerErrors], dict[Value, float]]:
        chained = [value for value in dict.fromkeys(v for step in steps for v in step.tensors) if can_observe(value)]
        ranged = [*chained, *(use.node.inputs[0] for layer in static for use in layer.products)]
        halved = [layer for layer in self.layers if FLOAT16 in self.forms and FLOAT16.suits(layer)]
        bounded = [value for layer in halved for value in _activations(layer)]
        sequences = [layer.node.inputs[0] for layer in self.layers if layer.partner]
        observed, feeds = observed_values(self.layers, [*ranged, *bounded, *sequences]), self.inputs.search.feeds()
        board = Switchboard(self.model, [layer.weight for layer in self.layers], observed, chained, self.testbed)
        report = partial(self.progress, "calibrating")
        self.calibration = found = calibrate(
            board, feeds, self.layers, ranged, bounded, steps, is_signed=self._is_signed, progress=report
        )
        found.shapes |= {
            value: array.shape for value, array in board.observe(self.inputs.timed[0].feed, observed).items()
        }
        local = {layer: LayerErrors(layer, found, corrects_bias=self.inputs.can_calibrate) for layer in self.layers}
        ranges = {value: found.ranges[value] for value in chained if value in found.ranges}
        return local, run_experiments(
            board, feeds, list(local.values()), ranges, partial(self.progress, "measuring layers")
        )

    def _forms_of(self, layer: Layer, steps: Sequence[Step], measured: Mapping[Value, float]) -> list[Form]:
        """Returns the forms that suit the layer and the target, and that the measurements can vouch for."""
        rounded = [value for step in steps if step.layer is layer for value in step.tensors]
        has_ranges = all(use.node.inputs[0] in self.calibration.ranges for use in layer.products)
        can_be_static = self._may_be_static(layer) and has_ranges and all(value in measured for value in rounded)
        found: dict[str, Form] = {}
        for form in self.forms:
            if form.name in found or not form.suits(layer) or (form.kernel == "static" and not can_be_static):
                continue
            if layer.weight not in measured and (form.type == "int4" or not form.only_stores):
                continue
            if (form != FLOAT16 or self._fits_float16(layer)) and self._target_takes(layer, form):
                found[form.name] = form
        return [form for form in found.values() if form != FLOAT16_WEIGHTS or FLOAT16.name not in found]

    def _fits_float16(self, layer: Layer) -> bool:
        """Checks the ranges here, since ONNX Runtime's CPU provider would compute in float32 and hide an overflow."""
        low, high = _FLOAT16_PEAKS
        biases = (bias for use in layer.uses if (bias := use.node.input(2).array()) is not None)
        peaks = (self.calibration.peaks.get(value, inf) for value in _activations(layer))
        return all(low < found < high for found in peaks) and all(peak(bias) < high for bias in biases)

    def _target_takes(self, layer: Layer, form: Form) -> bool:
        if self.target is None:
            return True
        probe = self._probe(layer)
        if (probe, form) not in self._fits:
            self._fits[probe, form] = probe.fits(form, self.target)
        return self._fits[probe, form]

    def _probe(self, layer: Layer) -> Probe:
        key = signature(layer, self.calibration.shapes)
        if key not in self._probes:
            self._probes[key] = Probe(self.model, layer, self.calibration.shapes, is_signed=self._is_signed)
        return self._probes[key]

    def _measure_times(
        self, forms: Mapping[Layer, Sequence[Form]], steps: Sequence[Step]
    ) -> tuple[dict[Layer, dict[Form | None, float]], float]:
        """Returns the seconds of each layer as float and in the forms that differ, and those of one conversion."""
        self.progress("timing layers", 0)
        timed = {layer: [None, *(form for form in found if _takes_time(layer, form))] for layer, found in forms.items()}
        probes = {layer: self._probe(layer) for layer, found in timed.items() if layer.is_timed or len(found) > 1}
        wanted = list(dict.fromkeys((probe, form) for layer, probe in probes.items() for form in timed[layer]))
        seconds, per_element = time_forms(self.testbed, self.model, wanted)
        self._probes.clear()
        by_layer = {}
        for layer, probe in probes.items():
            work = max(len(layer.products), 1) * layer.tensor.size / probe.elements
            by_layer[layer] = {form: work * seconds[probe, form] for form in timed[layer]}
        for step in steps:
            if step.layer is not None:
                converted = sum(prod(self.calibration.shapes.get(value, [0])) for value in step.tensors)
                _leave_out_conversions(by_layer.get(step.layer, {}), per_element * converted)
        return by_layer, per_element

    def _options(
        self,
        local: LayerErrors,
        forms: Sequence[Form],
        measured: float | None,
        seconds: Mapping[Form | None, float],
        per_element: float,
    ) -> list[Option]:
        layer, as_float = local.layer, seconds.get(None, 0)
        choices = [Choice(form) for form in forms]
        if self.inputs.can_calibrate and layer in self.calibration.factors and self.target_has("Mul"):
            plain = [form for form in forms if form != FLOAT16 and not (form.kernel == "static" and layer.is_conv)]
            choices += [Choice(form, evened=True) for form in plain]
        errors, options = local.estimates(choices, measured), [Option(None, 0, as_float, layer.tensor.nbytes)]
        for choice, error in errors.items():
            form = choice.form
            nodes = (6 if form.block else 3) * len(layer.uses)
            spent, nbytes = seconds.get(form, as_float), form.stored_bytes(layer) + nodes * _NODE_BYTES
            if choice.evened:
                spent += _NODE_SECONDS + per_element * prod(input_shape(layer, self.calibration.shapes))
                nbytes += _NODE_BYTES + self.calibration.factors[layer].nbytes
            if not choice.evened or error < _EVENING_MUST_LEAVE * errors.get(Choice(form), inf):
                options.append(Option(choice, error, spent, nbytes))
        return options


def _leave_out_conversions(seconds: dict[Form | None, float], converting: float) -> None:
    """The probe of an int8 Conv converts its input and output. A plan counts that only where a float node is met."""
    for form, spent in seconds.items():
        if form is not None and form.kernel == "static":
            seconds[form] = max(spent - converting, spent / 2)


def _dequantizes_uint8(target: TargetSpec) -> bool:
    limits = target.limits.get("DequantizeLinear")
    return all(dtypes is None or "uint8" in dtypes for dtypes in (target.dtypes, limits.dtypes if limits else None))


def _activations(layer: Layer) -> list[Value]:
    return [value for use in layer.products for value in (use.node.inputs[0], use.node.output)]


def _takes_time(layer: Layer, form: Form) -> bool:
    """ONNX Runtime computes a Cast once, when it loads the model, and a lookup converts only the rows that it reads."""
    reads_few_rows = all(use.role == "lookup" for use in layer.uses) and (form.kernel == "blocks" or not form.block)
    return form.kernel != "cast" and not reads_few_rows
