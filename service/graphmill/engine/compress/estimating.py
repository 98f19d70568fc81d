"""Estimates the cosine that each form of each layer would cost.

One experiment for each layer adds noise to its weights, and measures what reaches the outputs. That gives the layer's
sensitivity. The error that a form makes inside the layer needs no run, and is multiplied by that sensitivity.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean

import numpy as np

from graphmill.engine.compress.calibration import Calibration, InputSummary
from graphmill.engine.compress.encoding import FLOAT16_MAX, encode, peak, row_chunks
from graphmill.engine.compress.forms import Choice, Form
from graphmill.engine.compress.layers import Layer
from graphmill.engine.compress.ranges import Range
from graphmill.engine.compress.switchboard import Switchboard
from graphmill.engine.ir import Array, Value
from graphmill.engine.runtime.runner import Values

_EXPERIMENT_SECONDS, _MAX_SAMPLES = 20, 8
"""Each experiment is repeated on as many samples as fit in this time, but on at least one."""
_NOISE_STEPS = 63
"""The noise is like that of rounding each channel to this many steps on either side of zero."""
_LOUD_CHANNELS, _OTHER_CHANNELS = 32, 96
_ASSUMED_INPUT_ERROR = 3e-4
"""The squared error of an int8 input that cannot be observed, as a share of its energy."""
_LEAST_SENSITIVITY = 1e-4
"""The share of a layer's relative error that is assumed to reach the outputs, however little was measured."""


def run_experiments(
    board: Switchboard,
    feeds: Sequence[Values],
    layers: Sequence["LayerErrors"],
    activations: dict[Value, Range],
    progress: Callable[[float], None],
) -> dict[Value, float]:
    """Returns the cosine lost by disturbing each weight, and by rounding each activation, if a sample reaches it."""
    errors: dict[Value, list[float]] = defaultdict(list)
    rng, count = np.random.default_rng(0), len(layers) + len(activations)
    repeats = min(max(int(_EXPERIMENT_SECONDS / (count * board.seconds_of_run(feeds[0]))), 1), _MAX_SAMPLES, len(feeds))
    done = 0

    def try_change(value: Value, change: Array, *, may_be_skipped: bool) -> None:
        nonlocal done
        progress(min((done := done + 1) / (count * repeats), 1))
        if (error := board.error_with({value: change})) or not may_be_skipped:
            errors[value].append(error)

    for number, feed in enumerate(feeds):
        # Further samples are for the branches that the first ones did not take.
        wanted = repeats if number < _MAX_SAMPLES else 1
        waiting = [layer for layer in layers if len(errors[layer.layer.weight]) < wanted]
        rounded = [value for value in activations if len(errors[value]) < repeats]
        if not waiting and not rounded:
            break
        board.start_experiments(feed)
        for layer in waiting:
            try_change(layer.layer.weight, layer.noisy_weight(rng), may_be_skipped=layer.layer.is_in_subgraph)
        for value, array in board.observe(feed, rounded).items():
            try_change(value, activations[value].rounded(array) - array, may_be_skipped=False)
    return {value: fmean(found) for value, found in errors.items() if found}


class LayerErrors:
    """Computes the squared errors that forms add to one layer's output, from some of its channels."""

    def __init__(self, layer: Layer, calibration: Calibration, *, corrects_bias: bool) -> None:
        self.layer, self._calibration = layer, calibration
        self._summary = summary = calibration.inputs.get(layer)
        self._corrects = corrects_bias and layer.bias is not None and summary is not None
        self._channels, self._shares = _some_channels(layer.matrix())
        importance = summary.importance(without_mean=self._corrects) if summary else np.ones(1, "float32")
        self._importance = self._columns(importance)
        self._balance = np.sqrt(importance)
        """Loud input channels get less noise, or the experiment would measure far more than a small disturbance."""

    def noisy_weight(self, rng: np.random.Generator) -> Array:
        layer, matrix = self.layer, self.layer.matrix().copy()
        balance = np.broadcast_to(layer.by_column(self._balance), matrix.shape)
        means = np.broadcast_to(layer.by_column(self._summary.mean), matrix.shape) if self._summary else None
        for rows in row_chunks(matrix):
            noise = (rng.random(matrix[rows].shape, "float32") - 0.5) * _noise_steps(matrix[rows], balance[rows])
            if self._corrects and means is not None:  # the corrected bias cancels the noise's product with the mean
                mean = means[rows].astype("float64")
                noise -= mean * ((noise * mean).sum(1, keepdims=True) / (np.square(mean).sum(1, keepdims=True) + 1e-60))
            matrix[rows] += noise
        return layer.layout.as_weight(matrix)

    def estimates(self, choices: Sequence[Choice], measured: float | None) -> dict[Choice, float]:
        """Returns the cosine that each choice would cost, given what the noisy weight cost if a sample reached it.

        A choice is left out if the weight would overflow float16.
        """
        whole = self.layer.matrix()
        matrix = whole[self._channels]
        sensitivity = self._sensitivity(matrix, measured)
        fitting = (choice for choice in choices if not self._overflows(whole, choice))
        return {choice: sensitivity * self._local_error(matrix, choice) for choice in fitting}

    def _sensitivity(self, matrix: Array, measured: float | None) -> float:
        """Returns the cosine lost for each unit of error. Unmeasured, a relative error is assumed to pass unchanged."""
        unchanged = 0.5 / (self._energy(matrix, self._importance) + 1e-60)
        steps = np.broadcast_to(_noise_steps(matrix, self._columns(self._balance)), matrix.shape)
        noise = self._energy(steps, self._importance) / 12  # the variance of uniform noise
        return unchanged if measured is None or not noise else max(measured / noise, _LEAST_SENSITIVITY * unchanged)

    def _overflows(self, matrix: Array, choice: Choice) -> bool:
        if choice.form.type != "float16":
            return False
        if choice.evened:
            matrix = matrix * self.layer.by_column(self._calibration.factors[self.layer])
        return peak(matrix) > FLOAT16_MAX

    def _local_error(self, matrix: Array, choice: Choice) -> float:
        form, importance, summary = choice.form, self._importance, self._summary
        factors = self._calibration.factors[self.layer] if choice.evened else None
        if factors is not None:
            matrix, importance = matrix * self._columns(factors), importance / self._columns(factors) ** 2
        error = self._energy(encode(matrix, form, importance).decoded() - matrix, importance)
        has_rounded_input = form.kernel == "lstm" or (self.layer.products and not form.only_stores)
        if not has_rounded_input or self.layer.is_conv:  # a Conv's input has its own experiment
            return error
        if summary is None:
            return error + _ASSUMED_INPUT_ERROR * self._energy(matrix, importance)
        rows = summary.rows if factors is None else summary.rows / factors
        return error + self._energy(matrix, summary.energy(self._rounded_input(rows, summary, form, factors) - rows))

    def _rounded_input(self, rows: Array, summary: InputSummary, form: Form, factors: Array | None) -> Array:
        if form.kernel == "dynamic":
            return np.stack([Range(sample.min(), sample.max()).rounded(sample) for sample in rows])
        if form.kernel == "half":
            return rows.astype("float16").astype("float32")
        if form.kernel == "blocks":
            as_int8 = Form(form.name, "int8", "dequantize", form.opset, block=form.block)
            return encode(rows.reshape(-1, rows.shape[-1]), as_int8).decoded().reshape(rows.shape)
        found = self._calibration.ranges[self.layer.node.inputs[0]]
        return (found if factors is None else summary.evened_range(factors, is_signed=found.is_signed)).rounded(rows)

    def _energy(self, matrix: Array, importance: Array) -> float:
        """Returns the weighted sum of squares of the whole matrix, given the channels that stand for it."""
        return float(((np.square(matrix, dtype="float64") * importance).sum(axis=1) * self._shares).sum())

    def _columns(self, per_input_channel: Array) -> Array:
        spread = self.layer.by_column(per_input_channel)
        return spread if len(spread) == 1 else spread[self._channels]


def _noise_steps(matrix: Array, balance: Array) -> Array:
    """Returns the noise's width for each element: one width for each channel, as if the matrix were balanced."""
    return np.asarray(abs(matrix * balance).max(axis=1, keepdims=True) / _NOISE_STEPS / balance)


def _some_channels(matrix: Array) -> tuple[Array, Array]:
    """Returns the channels with the largest weights and some random others, and how many channels each stands for."""
    by_peak = np.argsort(-np.maximum(matrix.max(axis=1), -matrix.min(axis=1)))
    loud, rest = by_peak[:_LOUD_CHANNELS], by_peak[_LOUD_CHANNELS:]
    others = np.random.default_rng(0).permutation(rest)[:_OTHER_CHANNELS]
    return np.concatenate([loud, others]), np.repeat([1, len(rest) / max(len(others), 1)], [len(loud), len(others)])
