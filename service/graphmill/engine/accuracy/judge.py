"""Holds the original's outputs on some samples, and scores other models against them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from math import isfinite
from typing import Any

import numpy as np

from graphmill.engine.accuracy.budget import USERS_METRIC, checks_for
from graphmill.engine.accuracy.changed import describe_change, most_changed
from graphmill.engine.accuracy.kinds import find_parts
from graphmill.engine.accuracy.measuring import Check, OutputSlice, measure, measure_run
from graphmill.engine.accuracy.metrics import SampleLoss
from graphmill.engine.accuracy.score import Drops, Score
from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.report.accuracy import ChangedSample
from graphmill.engine.runtime.errors import RunError, StoppedError
from graphmill.engine.runtime.protocol import Values
from graphmill.engine.runtime.runner import Runner
from graphmill.engine.runtime.stored_values import StoredValues, run_into_file
from graphmill.engine.spec.compress import BudgetSpec, MetricFunction
from graphmill.engine.workload.samples import Sample, Samples
from graphmill.engine.workload.workload import Workload

_HELD_IN_MEMORY = 8
"""A search runs its first few samples very often."""
_MOST_STORED_BYTES = 4 * 2**30
"""Once the outputs fill this much of the disk, further samples are left out."""
_MOST_CALLS = 100
"""How often a user's function is called to find the samples' shares in its figure."""
_WORST = -1e30
"""What a user's metric counts as where it is not finite."""


class Judge:
    """A judge that is `like` another reads the outputs as that one does.

    Finding the outputs' kinds may infer shapes, which makes the facts of other models stale.
    """

    def __init__(
        self, workload: Workload, original: Runner, samples: Samples, spec: BudgetSpec, like: "Judge | None" = None
    ) -> None:
        self.samples, self._spec, self._function = samples, spec, workload.job.metric
        self._first = list(samples[:_HELD_IN_MEMORY])
        self._names = [slot.name for slot in workload.model.graph.output_slots]
        self._outputs: list[StoredValues] = []
        self._labels: list[Any] = []
        self._folder, stored = workload.job.scratch.absolute(), 0
        try:
            for sample in self._read():
                self._outputs.append(original.apply(run_into_file, sample.feed, self._folder, self._names))
                self._labels.append(_plain_label(sample.label))
                if (stored := stored + self._outputs[-1].path.stat().st_size) > _MOST_STORED_BYTES:
                    self.samples = samples[: len(self._outputs)]
                    break
        except StoppedError:
            raise
        except RunError as error:
            raise InvalidSpecError(f"samples: the original model fails on {sample.name}: {error}") from None
        self.parts: list[OutputSlice] = like.parts if like else find_parts(workload.model, self._outputs, spec.outputs)
        self._checks = checks_for(self.parts, spec, has_function=self._function is not None)
        self._own_figures = self._figures_of_original()

    def score(
        self,
        session: Runner,
        most: int | None = None,
        *,
        convert: Callable[[Values], Values] = dict,
        renamed: Mapping[str, str] | None = None,
        describes: bool = False,
        limits_only: bool = False,
    ) -> Score:
        """Runs a session on the first `most` samples.

        A model with other inputs needs its feeds `convert`ed, and one with other outputs `renamed`. With `describes`,
        the samples that changed most are run again, for the report. With `limits_only`, no report can be made.
        """
        checks = [one for one in self._checks if not limits_only or one.guides_search or one.name == USERS_METRIC]
        function = self._function
        wanted = self._names if function else [check.part.output for check in checks]
        names = {name: (renamed or {}).get(name, name) for name in wanted}
        measured, outputs = [], []
        for expected, sample in zip(self._outputs[:most], self._read(), strict=False):
            feed, label = convert(sample.feed), sample.label
            if function:
                found = session.run(feed, list(names.values()))
                outputs.append({name: found[theirs] for name, theirs in names.items()})
                measured.append(measure(feed, expected, outputs[-1], label, checks))
            else:
                measured.append(session.apply(measure_run, feed, expected, label, checks, names))
        score = Score(self.parts, checks, measured, self._drops(measured, outputs), self.samples.origin == "user")
        for index, check in most_changed(checks, measured) if describes else ():
            sample, loss = self.samples[index], measured[index][check.name].loss
            arguments = (sample.name, convert(sample.feed), sample.label, self._outputs[index], check, loss)
            fields = session.apply(describe_change, *arguments, names[check.part.output])
            score.changed_samples.append(ChangedSample.model_validate(fields))
        return score

    @property
    def guiding_checks(self) -> list[Check]:
        """What `smooth_loads` needs to have measured."""
        return [check for check in self._checks if check.guides_search]

    def smooth_loads(self, measured: Mapping[str, SampleLoss]) -> dict[str, float]:
        """Returns the share of each limit that one run uses, by figures that any error moves."""
        drops = Drops("", self._spec.max_drop, [], []) if self._own_figures else None
        return Score(self.parts, self.guiding_checks, [measured], drops, is_real=False).loads(smooth=True)

    def _read(self) -> Iterator[Sample]:
        return chain(self._first, self.samples[len(self._first) :])

    def _figures_of_original(self) -> list[float | None]:
        if self._function:
            figures = self._shares(self._function, [dict(outputs) for outputs in self._outputs])
            if not all(map(isfinite, figures)):
                raise InvalidSpecError("metric: the function returns no finite number for the original's outputs")
            return list(figures)
        checks: list[Check] = [check for check in self._checks if check.name == USERS_METRIC]
        if checks and checks[0].metric.takes_labels and any(label is None for label in self._labels):
            raise InvalidSpecError(f"compress.metric: {self._spec.metric!r} needs samples with `labels`")
        try:
            samples = zip(self._read(), self._outputs, strict=False) if checks else ()
            return [_figure(measure(sample.feed, own, own, sample.label, checks)) for sample, own in samples]
        except (ValueError, TypeError, IndexError) as error:
            raise InvalidSpecError(f"compress.metric: {self._spec.metric!r} fails on the original: {error}") from None

    def _drops(self, measured: Sequence[Mapping[str, SampleLoss]], outputs: list[Values]) -> Drops | None:
        before: Sequence[float | None] = self._own_figures
        if not before:
            return None
        after: Sequence[float | None] = [_figure(sample) for sample in measured]
        if self._function and outputs:
            after = self._shares(self._function, outputs)
            if len(outputs) < len(self._outputs):
                before = self._shares(self._function, [dict(own) for own in self._outputs[: len(outputs)]])
        pairs = [
            (own, other if isfinite(other) else _WORST)
            for own, other in zip(before, after, strict=False)
            if own is not None and other is not None and isfinite(own)
        ]
        name = self._spec.metric or getattr(self._function, "__name__", "metric")
        return Drops(str(name), self._spec.max_drop, [own for own, _ in pairs], [other for _, other in pairs])

    def _shares(self, function: MetricFunction, outputs: list[Values]) -> list[float]:
        """Returns a figure for each sample, or group of them, whose mean is the function's: a jackknife."""

        def figure(without: int | None) -> float:
            chosen = [index for index in range(len(outputs)) if index % groups != without]
            labels = None if self._labels[0] is None else [self._labels[index] for index in chosen]
            found = np.asarray(function([outputs[index] for index in chosen], labels))
            if found.size != 1 or found.item() is None:
                raise InvalidSpecError("metric: the function must return one number for all the samples")
            return float(found.item())

        groups = min(len(outputs), _MOST_CALLS)
        whole = figure(None)
        others = np.array([figure(group) for group in range(groups)] if groups > 1 else [whole])
        return list((whole + (groups - 1) * (others.mean() - others)).tolist())


def _plain_label(label: Any) -> Any:
    """A list of labels that each kept an axis of 1 would broadcast against a list of answers, without any error."""
    return np.asarray(label).item() if np.shape(label) == (1,) else label


def _figure(sample: Mapping[str, SampleLoss]) -> float | None:
    loss = sample[USERS_METRIC].loss if USERS_METRIC in sample else None
    return None if loss is None else -loss
