"""Chooses the input shapes to try for a model that has dynamic dims."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from math import prod

from graphmill.engine.formats.onnx.types import read_type
from graphmill.engine.ir import Model, TensorType, Value
from graphmill.engine.shapes.sample_sizes import bound_symbols

Shapes = dict[str, tuple[int, ...]]
Runs = Sequence[Mapping[str, Sequence[int]]]
"""The input shapes of some runs."""
Symbol = str | tuple[str, int]
"""A dim's name or, if it has none, its input and axis."""

_GROWING_SIZES = (8, 32, 64, 128, 224, 256, 512, 1024, 4096, 16000)
_MAX_DIMS_SET_TO_ONE = 4
_SHORT_SIZE = 3
_SIGNAL_SIZE = 64
"""Images and sound get this size once. Strides shrink smaller ones to one point, which tests only a kernel's centre."""
_STRIDED = re.compile("Conv|Pool|Resize|STFT")


@dataclass(frozen=True)
class SizeChoice:
    """One choice of sizes for the dynamic dims. A batch dim is the first of some input, and all others are inner."""

    batch: int = 2
    inner: int = 5
    spread: int = 1
    """Each further batch or inner dim is this much larger, so that a rule that confuses two dims is caught."""
    rank: int = 2
    """The rank of inputs that declare none."""
    total: Symbol | None = None
    """An inner dim that is the sum of the others, as a decoder's mask covers past and new tokens."""
    unit: Symbol | None = None
    """A dim that is set to 1."""
    given: bool = False
    """Whether the spec's `sample_shapes` are used."""


class TrialShapes:
    """Proposes sizes for a model's dynamic dims, and turns each choice into input shapes."""

    def __init__(self, model: Model, given: Mapping[str, Sequence[int]]) -> None:
        self._declared = {v.name: element_type(v).shape for v in model.graph.inputs}
        self._given = {name: tuple(shape) for name, shape in given.items() if name in self._declared}
        self._named = bound_symbols(model, self._given, "sample_shapes")
        self._dims, self._symbols = cache(self._find_dims), cache(self._find_symbols)
        self._batch, self._inner = map(dict.fromkeys, self._symbols(SizeChoice.rank))
        floats = [v.name for v in model.graph.inputs if "float" in (v.type.dtype or "") or v.type.dtype == "uint8"]
        dims = self._dims(SizeChoice.rank)
        self._has_signal = any(dim in self._inner for name in floats for dim in dims[name])
        self._has_strides = self._has_signal and any(_STRIDED.search(node.op) for node in model.graph.all_nodes())

    def first_guesses(self, *, short: bool = False) -> Iterator[SizeChoice]:
        """Yields choices to try until one runs. Those that are cheap and reveal the most faults come first.

        With `short`, the first inner dims are smaller. The larger variation of them stays as large.
        """
        if self._given:
            yield from (SizeChoice(given=True), SizeChoice(spread=0, given=True), SizeChoice(1, 1, 0, given=True))
        totals = list(self._inner)[:8] if len(self._inner) > 2 else []
        for size in (_SHORT_SIZE, SizeChoice.inner) if short else (SizeChoice.inner,):
            yield from (SizeChoice(inner=size, total=symbol) for symbol in (None, *totals))
        yield from (
            SizeChoice(2, 2, 0),
            SizeChoice(2, 4, 0),
            SizeChoice(3, 3, 0),
            *(SizeChoice(2, 3, 0, rank) for rank in (1, 3, 4, 0)),
        )
        yield from (SizeChoice(2, size, 0, total=symbol) for size in (2, 1) for symbol in totals)
        for size in _GROWING_SIZES:
            yield from (SizeChoice(2, size, 0), SizeChoice(1, size, 0))
        yield SizeChoice(1, 1, 0)
        yield from (SizeChoice(size, size, 0) for size in _GROWING_SIZES)

    def variations(self, base: SizeChoice, costly_runs: Runs | None = None) -> list[SizeChoice]:
        """Returns variations of a choice that runs: all dims 1, each dim 1 in turn, and larger dims.

        For a costly model, `costly_runs` has the shapes that have run. Its batch does not grow, and it gets the size
        of a signal only if it has strides or has had no long input.
        """
        symbols = [symbol for symbol in (*self._batch, *self._inner) if symbol != base.total]
        together = base.spread == 0 and len(self._batch) > 1  # the batch dims may have to be equal
        set_to_one = [symbol for symbol in symbols if not (together and symbol in self._batch)][:_MAX_DIMS_SET_TO_ONE]
        inner = SizeChoice.inner if base.spread else base.inner
        doubled = 2 * inner + (inner < _GROWING_SIZES[0]) if inner <= _SIGNAL_SIZE else inner
        is_covered = costly_runs and not self._has_strides and self._longest(costly_runs) >= _SIGNAL_SIZE // 2
        larger = max(doubled, _SIGNAL_SIZE) if self._has_signal and not is_covered else doubled
        return [
            replace(base, batch=1, inner=1, spread=0, given=False),
            *([replace(base, batch=1, unit=next(iter(self._batch)))] if together else []),
            *(replace(base, unit=symbol) for symbol in set_to_one),
            replace(base, batch=base.batch + (costly_runs is None), inner=larger, given=False),
        ]

    def sizes_seen(self, runs: Runs) -> dict[str, set[int]]:
        """Returns the sizes that each dynamic dim had in these runs. A nameless dim is called `input[axis]`."""
        seen: dict[str, set[int]] = {}
        for run in runs:
            for name, shape in run.items():
                for axis, (dim, size) in enumerate(zip(self._declared.get(name) or (), shape, strict=False)):
                    if not isinstance(dim, int):
                        seen.setdefault(dim or f"{name}[{axis}]", set()).add(size)
        return seen

    @property
    def is_dynamic(self) -> bool:
        return bool(self._batch or self._inner)

    def shapes(self, choice: SizeChoice) -> Shapes:
        sizes = self._sizes(choice)
        shapes = {
            name: tuple(dim if isinstance(dim, int) else sizes[dim] for dim in dims)
            for name, dims in self._dims(choice.rank).items()
        }
        if choice.given:
            for name, shape in self._given.items():
                pairs = zip(self._dims(choice.rank)[name], shape, strict=True)
                ones = choice.unit in self._batch and choice.batch == 1
                shapes[name] = tuple(1 if d == choice.unit or (ones and d in self._batch) else n for d, n in pairs)
        return shapes

    def _longest(self, runs: Runs) -> int:
        """Returns the largest size that an inner dim had."""
        inputs = self._dims(SizeChoice.rank).items()
        sizes = (pair for run in runs for name, dims in inputs for pair in zip(dims, run.get(name, ()), strict=False))
        return max((size for dim, size in sizes if dim in self._inner), default=0)

    def _sizes(self, choice: SizeChoice) -> dict[Symbol, int]:
        batch, inner = self._symbols(choice.rank)
        sizes = {symbol: choice.batch + choice.spread * (index % 3) for index, symbol in enumerate(batch)}
        sizes |= {symbol: choice.inner + choice.spread * (index % 4) for index, symbol in enumerate(inner)}
        if choice.given:
            sizes.update(self._named.items())
        if choice.unit is not None:
            sizes[choice.unit] = 1
        sizes |= {symbol: size for symbol in sizes if (size := _evaluated(symbol, sizes)) is not None}
        if choice.total is not None:
            sizes[choice.total] = sum(sizes[symbol] for symbol in inner if symbol != choice.total)
        return sizes

    def _find_symbols(self, rank: int) -> tuple[list[Symbol], list[Symbol]]:
        """Returns the batch dims and the inner dims."""
        dynamic = [[dim for dim in dims if not isinstance(dim, int)] for dims in self._dims(rank).values()]
        leading = [dims[:2] if len(dims) > 2 else dims[:1] for dims in self._dims(rank).values()]
        later = dict.fromkeys(dim for dims in dynamic for dim in dims[1:])
        batch = dict.fromkeys(
            dims[0]
            for dims, lead in zip(dynamic, leading, strict=True)
            if dims and dims[0] in lead and dims[0] not in later
        )
        return list(batch), list(dict.fromkeys(dim for dims in dynamic for dim in dims if dim not in batch))

    def _find_dims(self, rank: int) -> dict[str, list[int | Symbol]]:
        found: dict[str, list[int | Symbol]] = {}
        for name, shape in self._declared.items():
            if shape is None:
                shape = (None,) * (len(self._given[name]) if name in self._given else rank)
            found[name] = [(name, axis) if dim is None else dim for axis, dim in enumerate(shape)]
        return found


def element_type(value: Value) -> TensorType:
    """Returns the type of a tensor, or of the tensors in a sequence or an optional."""
    if value.type.dtype is not None or value.source is None:
        return value.type
    proto = value.source.type
    while (kind := proto.WhichOneof("value")) in ("sequence_type", "optional_type"):
        proto = getattr(proto, kind).elem_type
    return TensorType(shape=()) if kind == "map_type" else read_type(proto)


def _evaluated(symbol: Symbol, sizes: Mapping[Symbol, int]) -> int | None:
    """Returns the size of a dim that is named like `2*width + 1`, if the names in it are other dims."""
    if not isinstance(symbol, str) or not re.fullmatch(r"\w{1,99}( ?[-+*] ?\w{1,99}){1,9}", symbol):
        return None
    total = 0
    for sign, term in re.findall(r"([-+]?)([\w*]+)", symbol.replace(" ", "")):
        factors = [int(word) if word.isdecimal() else sizes.get(word) for word in term.split("*")]
        if None in factors:
            return None
        total += (-1 if sign == "-" else 1) * prod(filter(None, factors))
    return max(total, 0)
