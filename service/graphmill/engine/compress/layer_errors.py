"""Computes the error that each form makes inside a layer, which needs no run.

It is given as a multiple of the error of a noisy weight, whose cost an experiment has measured.
"""

from collections.abc import Sequence

import numpy as np

from graphmill.engine.compress.bases import Basis
from graphmill.engine.compress.calibration import Calibration
from graphmill.engine.compress.encoding import FLOAT16_MAX, Encoding, encode, peak, row_chunks
from graphmill.engine.compress.forms.base import Choice
from graphmill.engine.compress.layers import Layer, contiguous
from graphmill.engine.ir import Array

_NOISE_STEPS = 63
"""The noise is like that of rounding each channel to this many steps on either side of zero."""
_LOUD_CHANNELS, _OTHER_CHANNELS = 32, 96
_ASSUMED_INPUT_ERROR = 3e-4
"""The squared error of an int8 input that cannot be observed, as a share of its energy."""


class LayerErrors:
    """Computes the squared errors that forms add to one layer's output, from some of its channels."""

    def __init__(self, layer: Layer, calibration: Calibration) -> None:
        self.layer, self._calibration = layer, calibration
        self._summary = summary = calibration.inputs.get(layer)
        is_compensated = any((layer, rotated) in calibration.compensated_importance for rotated in (False, True))
        self._cancels_mean = summary is not None and (layer.bias is not None or is_compensated)
        self._channels, self._shares = _some_channels(layer.matrix())
        self._energies = summary.importance(without_mean=self._cancels_mean) if summary else np.ones(1, "float32")
        self._balance = np.sqrt(self._energies)
        """Loud input channels get less noise, or the experiment would measure far more than a small disturbance."""

    def noisy_weight(self, rng: np.random.Generator) -> Array:
        layer, matrix = self.layer, np.require(contiguous(self.layer.matrix()), requirements="W")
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
        found = {}
        for basis in dict.fromkeys(choice.basis for choice in choices):
            spread = self.layer.by_column(basis.factors) if basis else np.ones((1, 1), "float32")
            changed = basis.of_weights(matrix, self._columns(spread)) if basis else matrix
            of_columns, of_weights = self._shares @ np.square(changed, dtype="float64"), dict[Encoding, float]()
            for choice in (one for one in choices if one.basis is basis):
                if (encoding := choice.form.encoding).type == "float16" and peak(whole * spread) > FLOAT16_MAX:
                    continue
                if encoding not in of_weights:
                    importance = self._importance(encoding, basis)
                    of_weights[encoding] = self._energy(
                        encode(changed, encoding, importance).decoded() - changed, importance
                    )
                of_input = self._input_error(choice)
                found[choice] = (
                    of_weights[encoding] + (0 if of_input is None else (of_columns * of_input).sum())
                ) / noise
        return {choice: float(found[choice]) for choice in choices if choice in found}

    def _importance(self, encoding: Encoding, basis: Basis | None) -> Array:
        if encoding.type != "float16":
            return self._columns(self._calibration.importance(self.layer, basis))
        return self._columns(self.layer.by_column(self._energies / basis.factors**2 if basis else self._energies))

    def _input_error(self, choice: Choice) -> Array | None:
        """Returns the mean squared error of each channel of the input. That of a Conv has its own experiment."""
        layer, summary, (form, basis) = self.layer, self._summary, choice
        if not form.rounds_inputs or not layer.is_timed or layer.is_conv:
            return None
        if summary is None:
            return _ASSUMED_INPUT_ERROR * self._energies
        if (key := (type(form), form.encoding.block, basis)) not in summary.rounding_errors:
            rows, range = summary.rows, self._calibration.ranges.get(layer.node.inputs[0])
            if basis:
                rows = basis.of_inputs(rows)
                range = range and summary.smoothed_range(basis.factors, is_signed=range.is_signed)
            summary.rounding_errors[key] = summary.energy(form.rounded_input(rows, range) - rows)
        return summary.rounding_errors[key]

    def _energy(self, matrix: Array, importance: Array) -> float:
        """Returns the weighted sum of squares of the whole matrix, given the channels that stand for it."""
        return float(self._shares @ (np.square(matrix, dtype="float64") * importance).sum(axis=1))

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
