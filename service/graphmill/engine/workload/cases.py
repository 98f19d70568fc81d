"""Finds inputs that a model accepts, by trying them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from math import inf, prod
from pathlib import Path
from typing import Any

from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.ir import Model
from graphmill.engine.job import Limits
from graphmill.engine.report.warnings import JobWarning, listed
from graphmill.engine.runtime.compare import is_coarse, is_informative, varies
from graphmill.engine.runtime.errors import RunError, StoppedError
from graphmill.engine.runtime.protocol import Values
from graphmill.engine.runtime.runner import Runner
from graphmill.engine.runtime.stored_values import OutputStore
from graphmill.engine.shapes.sample_sizes import Sizes
from graphmill.engine.workload.feeds import (
    EXTREMES,
    ONES,
    POSITIVE,
    STANDARD,
    THRESHOLDS,
    WIDE,
    ZEROS,
    Distribution,
    FeedMaker,
    feed_shapes,
)
from graphmill.engine.workload.samples import Sample, Samples
from graphmill.engine.workload.trial_shapes import Shapes, SizeChoice, TrialShapes
from graphmill.engine.workload.usage import outputs_that_read_values

_MAX_GUESSED_ELEMENTS = 2**23
_COSTLY_ELEMENTS = 2**17
"""A feed of this many random elements is costly to run, and has the values that a further one would bring."""
_MAX_STOPS = 2
_GUESS_MEMORY_MB = 1024
"""The memory limit of a run at a guessed size, after the model has rejected smaller ones."""
_THRESHOLD_CASES, _THRESHOLD_ROWS, _MAX_THRESHOLD_ELEMENTS = 16, 256, 2**18
_FIRST_DISTRIBUTIONS = (STANDARD, POSITIVE, ONES, ZEROS)
_BYTES_PER_ELEMENT = 4
_PAST_LIMIT = "past the limit for samples"


@dataclass(frozen=True)
class Case:
    """A feed, and the outputs that the model computed from it."""

    feed: Values
    outputs: Mapping[str, Any]


class CaseFinder:
    """Runs inputs and collects those that the model accepts in `cases`. If there are none, `error` says why.

    Cases hold the named `outputs`, or all of them. With a `folder`, large outputs go to files there.
    """

    def __init__(
        self,
        model: Model,
        runner: Runner,
        sample_shapes: Mapping[str, Sequence[int]] | None = None,
        limits: Limits | None = None,
        *,
        outputs: Sequence[str] | None = None,
        folder: Path | None = None,
    ) -> None:
        self.cases: list[Case] = []
        self.error: str | None = None
        """The error of the first input that failed."""
        self.stop: StoppedError | None = None
        """The error of the last run that crashed or passed a limit."""
        self._model, self._runner = model, runner
        self._outputs, self._store = outputs, OutputStore(folder)
        self._sizes, self._maker = TrialShapes(model, sample_shapes or {}), FeedMaker(model)
        self._max_elements = (limits or Limits()).sample_bytes // _BYTES_PER_ELEMENT
        self._base: tuple[SizeChoice, Distribution] | None = None
        self._stops = 0
        self._given = {name: list(shape) for name, shape in (sample_shapes or {}).items()}
        self._errors: dict[str, None] = {}

    def add_samples(self, samples: Samples) -> None:
        for sample in samples:
            try:
                self.cases.append(self._case(sample.feed))
            except StoppedError:
                raise
            except RunError as error:
                raise InvalidSpecError(f"samples: the original model fails on {sample.name}: {error}") from None

    def add_first(self, *, short: bool = False) -> bool:
        """Adds one case, at the sample shapes or else at the smallest sizes above 1 that run. Returns success."""
        tried: list[tuple[Shapes, Distribution]] = []
        smallest = _elements(self._sizes.shapes(SizeChoice(1, 1, 0)))
        for distribution, choice in product(_FIRST_DISTRIBUTIONS, self._sizes.first_guesses(short=short)):
            shapes = self._sizes.shapes(choice)
            if (shapes, distribution) in tried or (
                not choice.given and _elements(shapes) > 8 * smallest + _MAX_GUESSED_ELEMENTS
            ):
                continue
            guessed = bool(tried) and not choice.given and _elements(shapes) > _elements(tried[0][0])
            tried.append((shapes, distribution))
            shift = _FIRST_DISTRIBUTIONS.index(distribution)  # another turn also flips the flags
            with self._runner.memory_limit(_GUESS_MEMORY_MB if guessed else inf):
                if self._try(shapes, distribution, shift):
                    self._base = choice, distribution
                    return True
            if self._stops >= _MAX_STOPS:
                break
        return False

    def add_all(self, *, is_large: bool = False) -> None:
        """Adds a few cases that together cover several sizes of each dynamic dim, including 1, and wide values.

        Where runs are costly, the sizes are smaller, and the last of them is the one that gets the wide values.
        """
        if not self.add_first(short=is_large) or self._base is None or not self._model.graph.inputs:
            return
        choice, distribution = self._base
        base = self._sizes.shapes(choice)
        is_costly = (is_large or _elements(base) >= _COSTLY_ELEMENTS) and not self._maker.has_switches
        costly_runs = [feed_shapes(case.feed) for case in self.cases] if is_costly else None
        varied = [self._sizes.shapes(one) for one in self._sizes.variations(choice, costly_runs)]
        varied = [shapes for at, shapes in enumerate(varied) if shapes not in (base, *varied[:at])]
        has_wide = False
        for shapes in varied:
            has_wide = is_costly and shapes is varied[-1] and self._try(shapes, WIDE)
            if not has_wide or not _shows_small_errors(self.cases[-1]):
                _ = self._try(shapes, distribution) or self._try(shapes, POSITIVE)
        _ = has_wide or self._try(base, WIDE) or self._try(base, WIDE, shift=1) or self._try(base, distribution)
        if self._maker.feeds_trees:  # each row reaches only one leaf of each tree
            many = self._sizes.shapes(replace(choice, batch=_THRESHOLD_ROWS, given=False))
            for shapes in (many, *[base] * _THRESHOLD_CASES):
                _ = _elements(shapes) <= _MAX_THRESHOLD_ELEMENTS and self._try(shapes, THRESHOLDS)
        for other in (POSITIVE, *EXTREMES, THRESHOLDS, THRESHOLDS):
            if not self.has_blank_outputs:
                break
            self._try(base, other)

    @property
    def has_blank_outputs(self) -> bool:
        """Whether an output has been empty, not finite or the same in all cases so far."""
        return bool(uninformative_outputs(self.cases) or unvaried_outputs(self._model, self.cases))

    def further_feeds(self) -> Iterator[Values]:
        """Yields untried feeds of every distribution, at the sizes that ran and at others."""
        if self._base is not None:
            choice, distribution = self._base
            first = len(self.cases)
            for turn, other in enumerate((distribution,) * 8 + (POSITIVE, *EXTREMES), first):
                yield self._maker.make(self._sizes.shapes(choice), other, turn)
            for turn, varied in enumerate(self._sizes.variations(choice), first + 1):
                yield self._maker.make(self._sizes.shapes(varied), distribution, turn)

    def add(self, feed: Values) -> bool:
        """Runs the feed, and returns whether the model accepted it."""
        if self._stops >= _MAX_STOPS:
            return False
        try:
            self.cases.append(self._case(feed))
        except RunError as error:
            self._fail(str(error))
            if isinstance(error, StoppedError):
                self.stop, self._stops = type(error)(str(error)), self._stops + 1
            return False
        return True

    def run_again(self) -> None:
        """Replaces the outputs of every case with those of a new session."""
        self._runner.reload()
        self.cases = [self._case(case.feed) for case in self.cases]

    def why_nothing_ran(self) -> str:
        """Returns why there is no case, with advice only where other inputs could help."""
        error = self.error or "no input could be made"
        if (self.stop and error == str(self.stop)) or error.endswith(_PAST_LIMIT):
            return error
        # An error that names no size still depends on the sizes if it is about two dims that do not match.
        if len(self._errors) == 1 and not (self._sizes.is_dynamic and "dimension mismatch" in error):
            return f"the original fails in the same way on every input, so the model itself may be invalid: {error}"
        advice = "give sample_shapes or upload samples" if self._sizes.is_dynamic else "upload samples"
        return f"the original rejected every generated input, so {advice}: {error}"

    def warnings(self) -> list[JobWarning]:
        """Returns the sizes that the cases fail to cover."""
        runs, found = [feed_shapes(case.feed) for case in self.cases], []
        if self.error and not any(
            all(run.get(name, dims) == dims for name, dims in self._given.items()) for run in runs
        ):
            message = f"the result was verified only at other sizes than sample_shapes: {self.error}"
            found.append(JobWarning(code="sample_shapes_unused", message=message))
        if fixed := [f"{dim} = {min(sizes)}" for dim, sizes in self._sizes.sizes_seen(runs).items() if len(sizes) == 1]:
            message = f"the original ran only with {listed(fixed)}, so other sizes are unchecked"
            found.append(JobWarning(code="ran_at_one_size", message=message))
        return found

    def _case(self, feed: Values) -> Case:
        return Case(feed, self._store.keep(self._runner.run(feed, self._outputs)))

    def _fail(self, error: str) -> None:
        self.error = self.error or error
        self._errors[error] = None

    def _try(self, shapes: Shapes, distribution: Distribution, shift: int = 0) -> bool:
        if _elements(shapes) > self._max_elements:
            self._fail(f"inputs of {_elements(shapes):,} elements are {_PAST_LIMIT}")
            return False
        with suppress(ValueError):  # numpy has no array of that many dims
            return self.add(self._maker.make(shapes, distribution, len(self.cases) + shift))
        return False


def untried_samples(model: Model, shapes: Sizes, limits: Limits) -> Samples:
    """Returns inputs of these shapes. Positive values come first, since they make masks full and lengths real."""
    given = {name: tuple(dims) for name, dims in shapes.items()}
    if missing := [value.name for value in model.graph.inputs if value.name not in given]:
        raise RunError(f"input {missing[0]!r} has no shape")
    if _elements(given) > limits.sample_bytes // _BYTES_PER_ELEMENT:
        raise RunError(f"inputs of {_elements(given):,} elements are {_PAST_LIMIT}")
    maker, values = FeedMaker(model), (POSITIVE, STANDARD, ONES, ZEROS)
    return Samples(lambda turn: Sample("", maker.make(given, values[turn], turn)), range(len(values)), "generated")


def uninformative_outputs(cases: Sequence[Case]) -> list[str]:
    """Returns the names of the outputs that are empty or not finite in every case."""
    return [name for name in cases[0].outputs if not any(is_informative(case.outputs[name]) for case in cases)]


def unvaried_outputs(model: Model, cases: Sequence[Case]) -> list[str]:
    """Returns the outputs that depend on the inputs' values, and yet had the same values in each of several cases."""
    same = [name for name in cases[0].outputs if len(cases) > 1 and not varies(case.outputs[name] for case in cases)]
    dependent = outputs_that_read_values(model) if same else set()
    return [name for name in same if name in dependent]


def _shows_small_errors(case: Case) -> bool:
    """Wide values can overflow or saturate a model's outputs."""
    return not uninformative_outputs([case]) and not all(map(is_coarse, case.outputs.values()))


def _elements(shapes: Shapes) -> int:
    return sum(map(prod, shapes.values()))
