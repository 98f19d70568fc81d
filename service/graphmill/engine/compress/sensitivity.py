"""Estimates the share of the budget that each form of each layer would use.

One experiment for each layer adds noise to its weights, and measures the outputs with the budget's own metrics. That
gives the layer's sensitivity. The error that a form makes inside the layer needs no run, and is multiplied by it.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import chain, count
from statistics import fmean

import numpy as np

from graphmill.engine.accuracy.judge import Judge
from graphmill.engine.compress.calibration import Calibration
from graphmill.engine.compress.encoding import FLOAT16_MAX, Encoding, encode, peak, row_chunks
from graphmill.engine.compress.forms.base import Choice
from graphmill.engine.compress.layers import Layer
from graphmill.engine.compress.observer import Observer
from graphmill.engine.compress.ranges import Range
from graphmill.engine.ir import Array, Value

Loads = dict[str, float]
"""The share of each of the budget's limits that is used, by the limit's name."""

_NOISE_STEPS = 63
"""The noise is like that of rounding each channel to this many steps on either side of zero."""
_LOUD_CHANNELS, _OTHER_CHANNELS = 32, 96
_ASSUMED_INPUT_ERROR = 3e-4
"""The squared error of an int8 input that cannot be observed, as a share of its energy."""


def measure_sensitivities(
    observer: Observer,
    judge: Judge,
    layers: Sequence["LayerErrors"],
    activations: Mapping[Value, Range],
    repeats: int,
    progress: Callable[[float], None],
) -> dict[Value, Loads]:
    """Returns what disturbing each weight and rounding each activation costs, if it changes the outputs on a sample.

    Each experiment runs on `repeats` samples. Further ones serve the branches that those did not take.
    """
    rng, done, total = np.random.default_rng(0), count(), repeats * (len(layers) + len(activations))
    found: defaultdict[Value, list[tuple[int, Loads]]] = defaultdict(list)
    for number, sample in enumerate(judge.samples):
        wanted = repeats if number < repeats else 1
        waiting = [errors for errors in layers if len(found[errors.layer.weight]) < wanted]
        rounded = [value for value in activations if len(found[value]) < wanted]
        if not waiting and not rounded:
            break
        baseline, arrays = judge.against(observer.session, number), observer.observe(sample.feed, rounded)
        for value, array in chain(
            ((errors.layer.weight, errors.noisy_weight(rng)) for errors in waiting),
            ((value, activations[value].error_of(array)) for value, array in arrays.items()),
        ):
            progress(min(next(done) / total, 1))
            loads = baseline.score(observer.session, replacements={observer.inputs[value]: array}).loads(smooth=True)
            if any(loads.values()) or value in activations:
                found[value].append((number, loads))
    return _averaged({value: runs for value, runs in found.items() if runs})


def _averaged(found: Mapping[Value, Sequence[tuple[int, Loads]]]) -> dict[Value, Loads]:
    """Gives each sample the same say. Otherwise one that is close to a tie would decide alone, from a single draw."""
    by_sample: defaultdict[str, defaultdict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for number, loads in (run for runs in found.values() for run in runs):
        for name, load in loads.items():
            by_sample[name][number].append(load)
    weights = {}
    for name, samples in by_sample.items():
        means = {number: fmean(loads) for number, loads in samples.items() if 2 * len(loads) > len(found)}
        weights[name] = {number: fmean(means.values()) / mean for number, mean in means.items() if mean}
    return {
        value: {name: fmean(loads[name] * weights[name].get(at, 1) for at, loads in runs) for name in weights}
        for value, runs in found.items()
    }


class LayerErrors:
    """Computes the squared errors that forms add to one layer's output, from some of its channels."""

    def __init__(self, layer: Layer, calibration: Calibration) -> None:
        self.layer, self._calibration = layer, calibration
        self._summary = summary = calibration.inputs.get(layer)
        self._cancels_mean = summary is not None and (layer.bias is not None or layer in calibration.feedback)
        self._channels, self._shares = _some_channels(layer.matrix())
        self._energies = summary.importance(without_mean=self._cancels_mean) if summary else np.ones(1, "float32")
        self._balance = np.sqrt(self._energies)
        """Loud input channels get less noise, or the experiment would measure far more than a small disturbance."""

    def noisy_weight(self, rng: np.random.Generator) -> Array:
        layer, matrix = self.layer, self.layer.matrix().copy()
        balance = np.broadcast_to(layer.by_column(self._balance), matrix.shape)
        means = np.broadcast_to(layer.by_column(self._summary.mean), matrix.shape) if self._summary else None
        for rows in row_chunks(matrix):
            noise = (rng.random(matrix[rows].shape, "float32") - 0.5) * _noise_steps(matrix[rows], balance[rows])
            if self._cancels_mean and means is not None:  # as a corrected bias or compensated rounding does
                direction = means[rows] / (abs(means[rows]).max() + 1e-30)
                along = np.einsum("ck,ck->c", noise, direction) / (np.einsum("ck,ck->c", direction, direction) + 1e-30)
                noise -= direction * along[:, None]
            matrix[rows] += noise
        return layer.layout.as_weight(matrix).astype(layer.tensor.dtype, copy=False)

    def estimates(self, choices: Sequence[Choice]) -> dict[Choice, float]:
        """Returns each choice's error as a multiple of the noisy weight's. One that overflows is left out."""
        whole, energies = self.layer.matrix(), self._columns(self.layer.by_column(self._energies))
        matrix, balance = whole[self._channels], self._columns(self.layer.by_column(self._balance))
        steps = np.broadcast_to(_noise_steps(matrix, balance), matrix.shape)
        noise = self._energy(steps, energies) / 12 + 1e-60  # the variance of uniform noise
        of_weights: dict[tuple[Encoding, bool], float] = {}
        found = {}
        for choice in choices:
            encoding, factors = choice.form.encoding, self._calibration.factors[self.layer] if choice.smoothed else None
            spread = np.ones((1, 1), "float32") if factors is None else self.layer.by_column(factors)
            if encoding.type == "float16" and peak(whole * spread) > FLOAT16_MAX:
                continue
            scaled = matrix * self._columns(spread)
            if (encoding, choice.smoothed) not in of_weights:
                known = self._calibration.importance(self.layer) if encoding.type != "float16" else energies
                importance = self._columns(known) / self._columns(spread) ** 2
                errors = encode(scaled, encoding, importance).decoded() - scaled
                of_weights[encoding, choice.smoothed] = self._energy(errors, importance)
            of_input = self._input_error(scaled, energies, choice, factors)
            found[choice] = (of_weights[encoding, choice.smoothed] + of_input) / noise
        return found

    def _input_error(self, matrix: Array, energies: Array, choice: Choice, factors: Array | None) -> float:
        layer, summary = self.layer, self._summary
        if (
            not choice.form.rounds_inputs or not layer.is_timed or layer.is_conv
        ):  # a Conv's input has its own experiment
            return 0
        if summary is None:
            return _ASSUMED_INPUT_ERROR * self._energy(matrix, energies)
        rows, range = summary.rows, self._calibration.ranges.get(layer.node.inputs[0])
        if factors is not None:
            rows, range = rows / factors, range and summary.smoothed_range(factors, is_signed=range.is_signed)
        return self._energy(matrix, summary.energy(choice.form.rounded_input(rows, range) - rows))

    def _energy(self, matrix: Array, importance: Array) -> float:
        """Returns the weighted sum of squares of the whole matrix, given the channels that stand for it."""
        return float(((np.square(matrix, dtype="float64") * importance).sum(axis=1) * self._shares).sum())

    def _columns(self, spread: Array) -> Array:
        return spread[self._channels] if len(spread) == self.layer.layout.channels else spread


def _noise_steps(matrix: Array, balance: Array) -> Array:
    """Returns the noise's width for each element: one width for each channel, as if the matrix were balanced."""
    return np.asarray(abs(matrix * balance).max(axis=1, keepdims=True) / _NOISE_STEPS / balance)


def _some_channels(matrix: Array) -> tuple[Array, Array]:
    """Returns the channels with the largest weights and some random others, and how many channels each stands for."""
    by_peak = np.argsort(-np.maximum(matrix.max(axis=1), -matrix.min(axis=1)))
    loud, rest = by_peak[:_LOUD_CHANNELS], by_peak[_LOUD_CHANNELS:]
    others = np.random.default_rng(0).permutation(rest)[:_OTHER_CHANNELS]
    return np.concatenate([loud, others]), np.repeat([1, len(rest) / max(len(others), 1)], [len(loud), len(others)])
