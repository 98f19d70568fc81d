"""Measures how much of the budget an error in each layer uses.

An experiment adds noise to a layer's weights, or rounds an activation. The experiments of one block share a single run
of the rest of the model, which is measured with the budget's own metrics. Each gets the share of that by which it alone
moves the block's output. The work thus grows linearly with the model's depth.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, count
from statistics import fmean

import numpy as np

from graphmill.engine.accuracy.judge import Judge
from graphmill.engine.compress.layer_errors import LayerErrors
from graphmill.engine.compress.observer import Observer
from graphmill.engine.compress.ranges import Range
from graphmill.engine.ir import Array, Value
from graphmill.engine.runtime.errors import RunError, StoppedError

Loads = dict[str, float]
"""The share of each of the budget's limits that is used, by the limit's name."""

_FEW_EXPERIMENTS = 12
"""Up to this many each get their own run."""
_MOST_GROUPS = 32
"""In a deeper model, neighbouring blocks share a run."""
_WORK_FLOPS, _MOST_RUNS, _MOST_REPEATS = 1.5e11, 96, 8
"""Each experiment is repeated on as many samples as these allow, but on at least one."""


def measure_sensitivities(
    observer: Observer,
    judge: Judge,
    layers: Sequence[LayerErrors],
    activations: Mapping[Value, Range],
    flops: float,
    progress: Callable[[float], None],
) -> dict[Value, Loads]:
    """Returns what disturbing each weight and rounding each activation costs, if it changes the outputs on a sample.

    `flops` is the work of one run. Samples beyond the repeats serve the branches that the first ones did not take.
    """
    weights, checks = {errors.layer.weight: errors for errors in layers}, judge.guiding_checks
    groups = _groups(
        {value: exits for value, exits in observer.exits.items() if value in weights or value in activations}
    )
    size = len(weights) + len(activations)
    runs = 1 + len(groups) / 2 + size / observer.block_count
    repeats = max(min(int(_WORK_FLOPS / flops / runs), _MOST_RUNS // max(len(groups), 1), _MOST_REPEATS), 1)
    rng, done = np.random.default_rng(0), count()
    found: defaultdict[Value, list[tuple[int, Loads]]] = defaultdict(list)

    def disturb(group: Sequence[Value], arrays: Mapping[Value, Array]) -> Iterator[tuple[Value, float]]:
        for value in group:
            progress(min(next(done) / (repeats * size), 1))
            array = weights[value].noisy_weight(rng) if value in weights else activations[value].error_of(arrays[value])
            yield value, observer.disturb(value, array, is_alone=len(group) == 1)

    def measure(group: Sequence[Value], arrays: Mapping[Value, Array]) -> dict[Value, Loads]:
        if not (errors := dict(disturb(group, arrays))):
            return {}
        try:
            loads, total = judge.smooth_loads(observer.measure(checks)), sum(errors.values()) or 1
        except RunError as error:
            if len(group) == 1 or isinstance(error, StoppedError):
                raise
            # Where values decide a shape, one disturbance may leave another without the shape that it was made for.
            return {value: loads for one in group for value, loads in measure([one], arrays).items()}
        return {
            value: {name: load * error / total for name, load in loads.items()}
            for value, error in errors.items()
            if (error and any(loads.values())) or value in activations
        }

    for number, sample in enumerate(judge.samples):
        wanted = repeats if number < repeats else 1
        if not (waiting := {value for value in chain(*groups) if len(found[value]) < wanted}):
            break
        arrays = observer.observe(sample.feed, [value for value in activations if value in waiting], checks)
        for group in groups:
            due = [one for one in group if one in arrays or (one in waiting and one in weights)]
            for value, loads in measure(due, arrays).items():
                found[value].append((number, loads))
    return _averaged({value: runs for value, runs in found.items() if runs})


def _groups(exits: Mapping[Value, frozenset[Value]]) -> list[list[Value]]:
    """Joins the experiments whose errors leave a block by the same tensors. Where there are none, each stays alone."""
    alike: defaultdict[frozenset[Value], list[Value]] = defaultdict(list)
    for value, found in exits.items():
        alike[found if len(exits) > _FEW_EXPERIMENTS else frozenset()].append(value)
    alone = [[value] for value in alike.pop(frozenset(), [])]
    ordered = [
        alike[key]
        for key in sorted(alike, key=lambda key: sorted((v.producer.position for v in key if v.producer), reverse=True))
    ]
    step = -(-len(ordered) // _MOST_GROUPS) or 1
    return [*(list(chain(*ordered[at : at + step])) for at in range(0, len(ordered), step)), *alone]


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
