"""Sizes to try for a model's dynamic dims."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod

from graphmill.engine.formats.onnx.types import read_type
from graphmill.engine.ir import Model, TensorType, Value
from graphmill.engine.shapes.planning import bound_symbols

Shapes = dict[str, tuple[int, ...]]
Symbol = str | tuple[str, int]
"""A dim's name or, if it has none, its input and axis."""

_LADDER = (8, 32, 64, 128, 224, 256, 512, 1024, 4096, 16000)
_MAX_SINGLED_OUT = 4
_SIGNAL = 64
"""Images and sound get this size once. Strides shrink less to one point, which only a kernel's centre sees."""


@dataclass(frozen=True)
class Sizing:
    """One choice of sizes. A batch dim is the first dynamic dim of some input, and an inner dim is any other."""

    batch: int = 2
    inner: int = 5
    spread: int = 1
    """Each further dim of a kind is this much larger, so that mixing two of them up shows."""
    rank: int = 2
    """For inputs that declare none."""
    total: Symbol | None = None
    """An inner dim that is the sum of the others, as a decoder's mask covers past and new tokens."""
    unit: Symbol | None = None
    """A dim that is 1."""
    given: bool = False
    """Whether the sample shapes apply."""


class Sizes:
    def __init__(self, model: Model, given: Mapping[str, Sequence[int]]) -> None:
        self._declared = {v.name: element_type(v).shape for v in model.graph.inputs}
        self._given = {name: tuple(shape) for name, shape in given.items() if name in self._declared}
        self._named = bound_symbols(model, self._given, "sample_shapes")
        self._batch, self._inner = self._symbols(Sizing())
        floats = [v.name for v in model.graph.inputs if "float" in (v.type.dtype or "") or v.type.dtype == "uint8"]
        dims = self._dims(Sizing())
        self._has_signal = any(dim in self._inner for name in floats for dim in dims[name])

    def first_guesses(self) -> Iterator[Sizing]:
        """From the cheapest and most telling to the last resorts, for a search that ends at the first that runs."""
        if self._given:
            yield from (Sizing(given=True), Sizing(spread=0, given=True), Sizing(1, 1, 0, given=True))
        yield from (Sizing(), *(Sizing(total=symbol) for symbol in self._inner[:8] if len(self._inner) > 2))
        yield from (
            Sizing(2, 2, 0),
            Sizing(2, 4, 0),
            Sizing(3, 3, 0),
            *(Sizing(2, 3, 0, rank) for rank in (1, 3, 4, 0)),
        )
        for size in _LADDER:
            yield from (Sizing(2, size, 0), Sizing(1, size, 0))
        yield Sizing(1, 1, 0)
        yield from (Sizing(size, size, 0) for size in _LADDER)

    def variations(self, base: Sizing) -> list[Sizing]:
        """Other sizes around one that runs: all dims 1, each dim 1 in turn, and larger ones."""
        symbols = [symbol for symbol in (*self._batch, *self._inner) if symbol != base.total]
        together = base.spread == 0 and len(self._batch) > 1  # they may have to be equal
        singled = [symbol for symbol in symbols if not (together and symbol in self._batch)][:_MAX_SINGLED_OUT]
        doubled = 2 * base.inner + (base.inner < _LADDER[0]) if base.inner <= _SIGNAL else base.inner
        larger = max(doubled, _SIGNAL) if self._has_signal else doubled
        return [
            replace(base, batch=1, inner=1, spread=0, given=False),
            *([replace(base, batch=1, unit=self._batch[0])] if together else []),
            *(replace(base, unit=symbol) for symbol in singled),
            replace(base, batch=base.batch + 1, inner=larger, given=False),
        ]

    def shapes(self, sizing: Sizing) -> Shapes:
        sizes = self._sizes(sizing)
        shapes = {
            name: tuple(dim if isinstance(dim, int) else sizes[dim] for dim in dims)
            for name, dims in self._dims(sizing).items()
        }
        if sizing.given:
            for name, shape in self._given.items():
                pairs = zip(self._dims(sizing)[name], shape, strict=True)
                ones = sizing.unit in self._batch and sizing.batch == 1
                shapes[name] = tuple(1 if d == sizing.unit or (ones and d in self._batch) else n for d, n in pairs)
        return shapes

    def _sizes(self, sizing: Sizing) -> dict[Symbol, int]:
        batch, inner = self._symbols(sizing)
        sizes = {symbol: sizing.batch + sizing.spread * (index % 3) for index, symbol in enumerate(batch)}
        sizes |= {symbol: sizing.inner + sizing.spread * (index % 4) for index, symbol in enumerate(inner)}
        if sizing.given:
            sizes.update(self._named.items())
        if sizing.unit is not None:
            sizes[sizing.unit] = 1
        sizes |= {symbol: size for symbol in sizes if (size := _evaluated(symbol, sizes)) is not None}
        if sizing.total is not None:
            sizes[sizing.total] = sum(sizes[symbol] for symbol in inner if symbol != sizing.total)
        return sizes

    def _symbols(self, sizing: Sizing) -> tuple[list[Symbol], list[Symbol]]:
        dynamic = [[dim for dim in dims if not isinstance(dim, int)] for dims in self._dims(sizing).values()]
        leading = [dims[:2] if len(dims) > 2 else dims[:1] for dims in self._dims(sizing).values()]
        later = dict.fromkeys(dim for dims in dynamic for dim in dims[1:])
        batch = dict.fromkeys(
            dims[0]
            for dims, lead in zip(dynamic, leading, strict=True)
            if dims and dims[0] in lead and dims[0] not in later
        )
        return list(batch), list(dict.fromkeys(dim for dims in dynamic for dim in dims if dim not in batch))

    def _dims(self, sizing: Sizing) -> dict[str, list[int | Symbol]]:
        found: dict[str, list[int | Symbol]] = {}
        for name, shape in self._declared.items():
            if shape is None:
                shape = (None,) * (len(self._given[name]) if name in self._given else sizing.rank)
            found[name] = [(name, axis) if dim is None else dim for axis, dim in enumerate(shape)]
        return found


def element_type(value: Value) -> TensorType:
    """The type of a tensor, or of the tensors in a sequence or an optional."""
    if value.type.dtype is not None or value.source is None:
        return value.type
    proto = value.source.type
    while (kind := proto.WhichOneof("value")) in ("sequence_type", "optional_type"):
        proto = getattr(proto, kind).elem_type
    return TensorType(shape=()) if kind == "map_type" else read_type(proto)


def _evaluated(symbol: Symbol, sizes: Mapping[Symbol, int]) -> int | None:
    """The size of a dim that is named like `2*width + 1`, if the names in it are other dims."""
    if not isinstance(symbol, str) or not re.fullmatch(r"\w{1,99}( ?[-+*] ?\w{1,99}){1,9}", symbol):
        return None
    total = 0
    for sign, term in re.findall(r"([-+]?)([\w*]+)", symbol.replace(" ", "")):
        factors = [int(word) if word.isdecimal() else sizes.get(word) for word in term.split("*")]
        if None in factors:
            return None
        total += (-1 if sign == "-" else 1) * prod(filter(None, factors))
    return max(total, 0)
