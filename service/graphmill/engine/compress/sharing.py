"""Gives the forms that were chosen for one model to another that holds the same weights."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path

from graphmill.engine.compress.bases import can_change_basis
from graphmill.engine.compress.building import Builder, Built, RoundedWeight
from graphmill.engine.compress.calibration import Calibration
from graphmill.engine.compress.forms.base import Choice
from graphmill.engine.compress.layers import Layer, contiguous
from graphmill.engine.compress.preparing import Prepared


class WeightIndex:
    """Finds the layer with the same matrix as another. Among several, one whose weight has the same name is taken."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        self._layers: dict[bytes, list[Layer]] = {}
        for layer in layers:
            self._layers.setdefault(_digest(layer), []).append(layer)

    def twins(self, layers: Sequence[Layer]) -> dict[Layer, Layer]:
        return {
            layer: min(found, key=lambda twin: not twin.weight.name.endswith(layer.weight.name))
            for layer in layers
            if (found := self._layers.get(_digest(layer)))
        }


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
        return self.source._rounded_weight(self.twins[layer], choice)


def _digest(layer: Layer) -> bytes:
    matrix = contiguous(layer.matrix())
    return hashlib.sha256(matrix.data).digest() + repr(matrix.shape).encode()
