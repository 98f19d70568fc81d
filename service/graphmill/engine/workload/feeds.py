"""Generates seeded input values that suit a model. A feed is one value for each input, by name."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from onnx import TypeProto

from graphmill.engine.formats.onnx.types import DTYPE_NAMES
from graphmill.engine.ir import Array, Model, Node, Value
from graphmill.engine.ir.dtypes import INTEGERS, numpy_dtype
from graphmill.engine.runtime.protocol import Values
from graphmill.engine.workload.tree_splits import Splits
from graphmill.engine.workload.trial_shapes import Shapes, element_type
from graphmill.engine.workload.usage import InputUsage, input_usages

_MAX_SETTING_ELEMENTS = 4
_MAX_OVERRIDDEN_ELEMENTS = 2**16
_MAX_WORDS = 64


@dataclass(frozen=True)
class Distribution:
    """The values to generate for inputs whose use in the graph does not restrict them."""

    mean: float
    deviation: float
    integers: tuple[int, int]
    """The lowest and the highest integer."""
    overrides: bool = False
    """Whether inputs with a default are given another value."""
    near_thresholds: bool = False
    """Whether inputs lie around the values at which trees split them, or with which they are compared."""


STANDARD = Distribution(0, 1, (1, 3))
WIDE = Distribution(0, 3, (-9, 9), overrides=True)
POSITIVE = Distribution(0.5, 0.1, (0, 1))
ZEROS, ONES = Distribution(0, 0, (0, 0)), Distribution(1, 0, (1, 1))
THRESHOLDS = Distribution(0, 1, (1, 3), near_thresholds=True)
EXTREMES = (
    *(Distribution(-2, 0.5, (-3, -1)), Distribution(2, 0.5, (4, 20)), ZEROS, ONES),
    *(Distribution(0, 0.01, (2, 2)), Distribution(100, 30, (50, 120)), Distribution(-100, 30, (-120, -50))),
)


class FeedMaker:
    def __init__(self, model: Model) -> None:
        self._inputs = model.graph.inputs
        self._usages = input_usages(model)
        self._words = [word for node in model.graph.all_nodes() for word in _words_of(node)][:_MAX_WORDS]
        self._has_data = any(not _is_small(value) for value in self._inputs if value.default is None)
        self.feeds_trees = any(usage.splits for usage in self._usages.values())
        self.has_switches = any(
            value.type.dtype in ("bool", None) or (_is_small(value) and bool(usage.thresholds))
            for value, usage in self._usages.items()
        )
        """Whether an input has a few values that matter, which take turns."""

    def make(self, shapes: Shapes, distribution: Distribution, turn: int) -> Values:
        """Returns a feed. Each `turn` gives other data, and successive turns cycle through the values of flags."""
        feed: Values = {}
        lengths = self._lengths(shapes)
        for place, value in enumerate(self._inputs):
            rng = np.random.default_rng([turn, place])
            if value.default is None:
                length = max(next((size for other, size in lengths if other is not value), 2), 1)
                generator = _InputGenerator(rng, distribution, self._usages[value], turn, place, length, self._words)
                is_setting = self._has_data and _is_small(value)
                feed[value.name] = generator.value(value, shapes[value.name], is_setting)
            elif distribution.overrides and value.default.size <= _MAX_OVERRIDDEN_ELEMENTS:
                feed[value.name] = _near(value.default.numpy(), rng, turn)
        return feed

    def _lengths(self, shapes: Shapes) -> list[tuple[Value, int]]:
        """Returns sizes that an input of lengths may refer to: dims after another input's batch, dynamic ones first."""
        sequences = [value for value in self._inputs if len(shapes[value.name]) > 1]
        dynamic = [
            (value, size)
            for value in sequences
            for size, dim in zip(shapes[value.name][1:], (element_type(value).shape or ())[1:], strict=False)
            if not isinstance(dim, int)
        ]
        return dynamic + [(value, shapes[value.name][1]) for value in sequences]


@dataclass
class _InputGenerator:
    """Generates the value of one input in one turn."""

    rng: np.random.Generator
    distribution: Distribution
    usage: InputUsage
    turn: int
    place: int
    length: int
    words: list[str]

    def value(self, value: Value, shape: tuple[int, ...], is_setting: bool) -> Any:
        if value.type.dtype is not None:
            return self.tensor(value.type.dtype, shape, is_setting)
        return None if value.source is None else self.container(value.source.type, shape)

    def container(self, proto: TypeProto, shape: tuple[int, ...]) -> Any:
        match proto.WhichOneof("value"):
            case "optional_type":
                return None if self.flag() else self.container(proto.optional_type.elem_type, shape)
            case "sequence_type":
                return [self.container(proto.sequence_type.elem_type, shape) for _ in range(3 - self.turn % 3)]
            case "map_type":
                keys = self.words or ["a", "b"] if DTYPE_NAMES[proto.map_type.key_type] == "string" else range(8)
                return {key: np.asarray(self.container(proto.map_type.value_type, ())).item() for key in keys}
        dtype = DTYPE_NAMES.get(proto.tensor_type.elem_type)
        return None if dtype is None else self.tensor(dtype, shape)

    def tensor(self, dtype: str, shape: tuple[int, ...], is_setting: bool = False) -> Array:
        data: Any
        if dtype == "string":
            data = self.rng.choice(np.array([*self.words, "the cat", "Sat", "3", "1.5"], object), shape)
        elif self.distribution.near_thresholds and dtype != "bool" and (splits := self.splits()):
            data = splits.draw(shape, self.rng)
            data = data.round() if "int" in dtype else data
        elif self.usage.is_mask and self.usage.bound is None and len(shape) > 1:
            data = self.mask(shape)
        elif dtype == "bool":
            data = np.full(shape, self.flag()) if prod(shape) == 1 else self.rng.integers(0, 2, shape)
        elif "int" in dtype:
            data = self.integers(shape, dtype)
        else:
            data = self.floats(shape, is_setting)
        return np.asarray(data).astype(numpy_dtype(dtype))

    def splits(self) -> Splits | None:
        usage = self.usage
        if usage.is_index or not (usage.splits or usage.thresholds):
            return None
        return usage.splits or Splits(np.zeros(len(usage.thresholds), "int64"), np.array(usage.thresholds))

    def flag(self) -> bool:
        """Returns a flag that alternates between turns. Any two of the first few inputs take every combination."""
        return bool((self.turn & (2 * self.place + 1)).bit_count() % 2)

    def mask(self, shape: tuple[int, ...]) -> Array:
        """Returns rows of ones followed by padding. The first of several rows has no padding."""
        kept = self.rng.integers(1, max(shape[-1], 1) + 1, (*shape[:-1], 1))
        kept.flat[:1] = shape[-1] - (self.turn % 2 if shape[-1] > 1 and kept.size == 1 else 0)
        return np.arange(shape[-1]) < kept

    def integers(self, shape: tuple[int, ...], dtype: str) -> Array:
        usage, (low, high) = self.usage, self.distribution.integers
        if usage.thresholds and prod(shape) == 1:
            return np.full(shape, self.near_threshold(1))
        if usage.bound is not None:
            low, high = (
                0,
                (usage.bound - 1 if self.distribution in (STANDARD, WIDE) else min(max(high, 0), usage.bound - 1)),
            )
        elif usage.is_length and len(shape) < 2 and self.distribution in (STANDARD, WIDE):
            lengths = self.rng.integers(1, self.length + 1, shape)
            lengths.flat[:1] = self.length
            return lengths
        elif usage.is_index:
            low, high = 0, min(max(high, 0), self.length - 1)
        elif usage.thresholds:
            low, high = min(low, int(min(usage.thresholds))), max(high, int(max(usage.thresholds)))
        elif dtype in ("uint8", "int8") and self.distribution is WIDE:
            low, high = -128, 127
        elif dtype.startswith("u"):
            low, high = max(low, 0), abs(high)
        return self.rng.integers(low, high + 1, shape)

    def floats(self, shape: tuple[int, ...], is_setting: bool) -> Array:
        if self.usage.thresholds and prod(shape) == 1:
            return np.full(shape, self.near_threshold(0.75))
        if is_setting:  # a speed or a scale near 0 could make the output extremely long
            return self.rng.uniform(0.7, 1.3, shape)
        data = self.rng.normal(self.distribution.mean, self.distribution.deviation, shape)
        if self.usage.only_cast_to in INTEGERS:  # ONNX leaves the Cast of a float outside the range open
            limits = np.iinfo(self.usage.only_cast_to)
            return np.clip(data if limits.min else np.abs(data), float(limits.min), float(limits.max))
        return data

    def near_threshold(self, step: float) -> float:
        marks = self.usage.thresholds
        choices = [*marks, *(mark + offset for mark in marks for offset in (step, -step))]
        return choices[self.turn % len(choices)]


def as_dtype(value: Any, dtype: str | None) -> Any:
    """Converts a tensor as a Cast would. Any other value is returned unchanged."""
    if dtype is None or not isinstance(value, np.ndarray):
        return value
    with np.errstate(all="ignore"):
        return value.astype(numpy_dtype(dtype), copy=False)


def feed_shapes(feed: Mapping[str, Any]) -> dict[str, list[int]]:
    return {name: list(value.shape) for name, value in feed.items() if isinstance(value, np.ndarray)}


def _is_small(value: Value) -> bool:
    return value.type.is_static and (value.type.elements or 0) <= _MAX_SETTING_ELEMENTS


def _near(default: Array, rng: np.random.Generator, turn: int) -> Array:
    """Returns a value near the default.

    Floats keep their sign, as a variance must. Integers may be shapes, so they change only in some turns.
    """
    if default.dtype.kind == "f":
        return np.asarray(default * rng.uniform(1.1, 1.4, default.shape) + 0.1 * (default == 0), default.dtype)
    if default.dtype.kind in "biu" and turn % 2:
        return np.asarray(~default if default.dtype.kind == "b" else default + 1, default.dtype)
    return default


def _words_of(node: Node) -> list[str]:
    """Returns the strings that a text op, such as LabelEncoder, looks for."""
    names = ("keys_strings", "cats_strings", "pool_strings", "string_vocabulary", "stopwords")
    return [word for name in names for word in node.attrs.get(name, ())] if node.attrs else []
