"""Finds inputs that a model accepts, by trying them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from math import prod

from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.ir import Model
from graphmill.engine.job import Limits
from graphmill.engine.runtime.compare import is_informative
from graphmill.engine.runtime.inputs.feeds import EXTREMES, ONES, PLAIN, POSITIVE, WIDE, ZEROS, FeedMaker, Style
from graphmill.engine.runtime.inputs.sizes import Shapes, Sizes, Sizing
from graphmill.engine.runtime.runner import RunError, Runner, TooSlowError, Values

_MAX_GUESSED_ELEMENTS = 2**23
_MAX_TIMEOUTS = 2
_STYLES_TO_START_WITH = (PLAIN, POSITIVE, ONES, ZEROS)
_BYTES_PER_ELEMENT = 4


@dataclass(frozen=True)
class Case:
    """Inputs, and what the model made of them."""

    feed: Values
    outputs: Values


class CaseFinder:
    """Collects `cases`. If there are none, `error` says why."""

    def __init__(
        self,
        model: Model,
        runner: Runner,
        sample_shapes: Mapping[str, Sequence[int]] | None = None,
        limits: Limits | None = None,
    ) -> None:
        self.cases: list[Case] = []
        self.error: str | None = None
        """Why the first input that failed did."""
        self._model, self._runner = model, runner
        self._sizes, self._maker = Sizes(model, sample_shapes or {}), FeedMaker(model)
        self._max_elements = (limits or Limits()).sample_bytes // _BYTES_PER_ELEMENT
        self._base: tuple[Sizing, Style] | None = None
        self._timeouts = 0

    def add_samples(self, samples: Sequence[Values]) -> None:
        for number, feed in enumerate(samples, 1):
            try:
                self.cases.append(Case(feed, self._runner.run(feed)))
            except RunError as error:
                raise InvalidSpecError(f"samples: the original model fails on sample {number}: {error}") from None

    def add_first(self) -> bool:
        """One case: at the sample shapes if they run, else at the smallest sizes above 1 that do."""
        tried: list[tuple[Shapes, Style]] = []
        smallest = _elements(self._sizes.shapes(Sizing(1, 1, 0)))
        for style, sizing in product(_STYLES_TO_START_WITH, self._sizes.first_guesses()):
            shapes = self._sizes.shapes(sizing)
            if (shapes, style) in tried or (
                not sizing.given and _elements(shapes) > 8 * smallest + _MAX_GUESSED_ELEMENTS
            ):
                continue
            tried.append((shapes, style))
            if self._try(shapes, style, shift=_STYLES_TO_START_WITH.index(style)):  # another turn also flips the flags
                self._base = sizing, style
                return True
        return False

    def add_all(self) -> None:
        """A few cases that between them cover several sizes of each dynamic dim, 1 among them."""
        if not self.add_first() or self._base is None or not self._model.graph.inputs:
            return
        sizing, style = self._base
        base = self._sizes.shapes(sizing)
        seen = [base]
        for shapes in map(self._sizes.shapes, self._sizes.variations(sizing)):
            if shapes not in seen:
                seen.append(shapes)
                _ = self._try(shapes, style) or self._try(shapes, POSITIVE)
        _ = self._try(base, WIDE) or self._try(base, WIDE, shift=1) or self._try(base, style)
        for other in (POSITIVE, *EXTREMES):
            if uninformative_outputs(self.cases):
                self._try(base, other)

    def further_feeds(self) -> Iterator[Values]:
        """Untried inputs of every style, at sizes that ran and at others."""
        if self._base is not None:
            sizing, style = self._base
            first = len(self.cases)
            for turn, other in enumerate((style,) * 8 + (POSITIVE, *EXTREMES), first):
                yield self._maker.make(self._sizes.shapes(sizing), other, turn)
            for turn, varied in enumerate(self._sizes.variations(sizing), first + 1):
                yield self._maker.make(self._sizes.shapes(varied), style, turn)

    def add(self, feed: Values) -> bool:
        if self._timeouts >= _MAX_TIMEOUTS:
            return False
        try:
            self.cases.append(Case(feed, self._runner.run(feed)))
        except RunError as error:
            self.error = self.error or str(error)
            self._timeouts += isinstance(error, TooSlowError)
            return False
        return True

    def _try(self, shapes: Shapes, style: Style, shift: int = 0) -> bool:
        if _elements(shapes) > self._max_elements:
            self.error = self.error or f"inputs of {_elements(shapes):,} elements are past the limit for samples"
            return False
        with suppress(ValueError):  # numpy has no array of that many dims
            return self.add(self._maker.make(shapes, style, len(self.cases) + shift))
        return False


def uninformative_outputs(cases: Sequence[Case]) -> list[str]:
    """Those that are empty or not finite in every case."""
    return [name for name in cases[0].outputs if not any(is_informative(case.outputs[name]) for case in cases)]


def _elements(shapes: Shapes) -> int:
    return sum(map(prod, shapes.values()))
