"""Gives the forms that were chosen for one model to another that holds the same weights."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path

import numpy as np

from graphmill.engine.compress.bases import can_change_basis
from graphmill.engine.compress.building import Builder, Built, RoundedWeight
from graphmill.engine.compress.calibration import Calibration
from graphmill.engine.compress.encoding import peak, row_chunks
from graphmill.engine.compress.forms.base import Choice
from graphmill.engine.compress.layers import Layer, contiguous
from graphmill.engine.compress.preparing import Prepared
from graphmill.engine.ir import Array

_FOLDING_ERROR = 1e-6
"""The relative error that float32 leaves in a weight that was multiplied by a few scales."""


class WeightIndex:
    """Finds the layer whose matrix is that of another, or a multiple of it.

    A rule may have folded a scale into the weight of one file, but not into that of a file whose branches share it.
    """

    def __init__(self, layers: Sequence[Layer]) -> None:
        self._layers: dict[bytes, list[Layer]] = {}
        for layer in layers:
            self._layers.setdefault(_digest_of_signs(layer.matrix()), []).append(layer)

    def twins(self, layers: Sequence[Layer]) -> dict[Layer, Layer]:
        return {layer: twin for layer in layers if (twin := self._twin(layer))}

    def _twin(self, layer: Layer) -> Layer | None:
        """Among several, one whose weight has the same name is taken."""
        matrix = layer.matrix()
        alike = self._layers.get(_digest_of_signs(matrix), [])
        alike = sorted(alike, key=lambda twin: not twin.weight.name.endswith(layer.weight.name))
        return next((twin for twin in alike if _is_multiple(matrix, twin.matrix())), None)


def build_like(
    prepared: Prepared, twins: Mapping[Layer, Layer], source: Builder, choices: Mapping[Layer, Choice], folder: Path
) -> Built:
    """Builds a model whose layers have the forms and the rounded weights that `source` gives their twins."""
    wanted = {layer: choices[twin] for layer, twin in twins.items() if twin in choices}
    possible = {
        layer: choice
        for layer, choice in wanted.items()
        if choice.form.takes(layer) and (not choice.basis or can_change_basis(layer))
    }
    peaks = {
        value: source.calibration.peaks[same]
        for layer, choice in possible.items()
        for value, same in zip(choice.form.watched(layer), cycle(choice.form.watched(twins[layer])))
    }
    learned = Calibration(peaks=peaks)
    builder = _TwinBuilder(prepared.model, learned, prepared.target, source=source, twins=twins)
    model, refused = builder.build(possible, folder=folder)
    return Built(model, [*refused, *(layer for layer in wanted if layer not in possible)])


@dataclass
class _TwinBuilder(Builder):
    source: Builder = field(kw_only=True)
    twins: Mapping[Layer, Layer] = field(kw_only=True)

    def _rounded_weight(self, layer: Layer, choice: Choice) -> RoundedWeight:
        twin = self.twins[layer]
        if (factor := _factor(layer.matrix(), twin.matrix())) == 1:
            return self.source._rounded_weight(twin, choice)
        return self.source._round(twin, choice, factor)


def _digest_of_signs(matrix: Array) -> bytes:
    signs = contiguous(matrix > 0)
    return hashlib.sha256(np.packbits(signs).data).digest() + repr(signs.shape).encode()


def _factor(matrix: Array, other: Array) -> float:
    own, others = peak(matrix), peak(other)
    return own / others if others and own != others else 1


def _is_multiple(matrix: Array, other: Array) -> bool:
    if (factor := _factor(matrix, other)) == 1:
        return np.array_equal(matrix, other)
    return all(np.allclose(matrix[rows], factor * other[rows], _FOLDING_ERROR, 0) for rows in row_chunks(matrix))
