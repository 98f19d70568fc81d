"""The one object that gives every stage of a job its feeds."""

import hashlib
import pickle
from functools import cache, cached_property
from itertools import compress, islice
from random import Random
from typing import NamedTuple

import numpy as np

from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.formats import load_input
from graphmill.engine.ir import Model
from graphmill.engine.job import Job
from graphmill.engine.rewrite.interface import apply_interface
from graphmill.engine.rules.lower.narrowing_groups import runnable
from graphmill.engine.runtime.errors import RunError
from graphmill.engine.runtime.job_runtime import job_runtime
from graphmill.engine.runtime.protocol import UNOPTIMIZED, Values
from graphmill.engine.runtime.runner import Runner
from graphmill.engine.shapes.sample_sizes import Sizes, result_sizes
from graphmill.engine.workload.cases import CaseFinder, untried_samples
from graphmill.engine.workload.decoding import long_prompt, next_token
from graphmill.engine.workload.feeds import feed_shapes
from graphmill.engine.workload.front import Front
from graphmill.engine.workload.npz import StoredSample, read_npz
from graphmill.engine.workload.rows import BatchedSample, find_batch
from graphmill.engine.workload.samples import Sample, Samples, fitted

VERIFIED_SAMPLES, TIMED_SAMPLES = 256, 4
_GENERATED_SAMPLES = 9
HELD_OUT_SHARE = 3 / 8
_MOST_SPLIT = 20_000
MOST_HELD_OUT = round(HELD_OUT_SHARE * _MOST_SPLIT)


class Split(NamedTuple):
    """Distinct samples in a seeded random order, so that any slice of a part is a fair draw."""

    search: Samples
    held_out: Samples
    timed: Samples
    prompts: Samples
    """For a decoder that is `timed` on the next token: a typical prompt and, if that is short, a long one."""

    @property
    def can_calibrate(self) -> bool:
        """Whether the search has the user's samples. Generated inputs must not shape the model."""
        return self.search.origin == "user"


class Workload:
    """What the models of one ONNX job are fed. Every feed suits both `model` and the job's result.

    Nothing is loaded or run until a stage asks for it, and then only once.
    """

    def __init__(self, job: Job) -> None:
        self.job = job
        self._new_batch = job.spec.rebatch if isinstance(job.spec.rebatch, int) else None

    @property
    def model(self) -> Model:
        """The original, with the inputs and outputs that the spec asks for. Stages share it, so edit only a copy."""
        return self._loaded[0]

    @property
    def runs_as_file(self) -> bool:
        """Whether the user's own file takes the same feeds as `model`, and has all its outputs."""
        graph, (_, inputs, outputs) = self.model.graph, self._loaded
        is_same = inputs.keys() == {v.name for v in graph.inputs} and outputs >= {v.name for v in graph.output_slots}
        return is_same and not self.job.spec.adapts_interface

    @cached_property
    def samples(self) -> Samples:
        """All the user's samples. The rows of a single batch count as samples if they are independent."""
        return self._unfitted.map(self._fitted)

    def draw(self, count: int) -> Samples:
        """Returns up to `count` of the user's inputs to run, evenly drawn. A small batch stays one input."""
        if self.job.files.samples is None:  # the model need not be loaded for that
            return Samples.of([], "user")
        if self._batch and self._batch.is_small and self._batch.fits_whole:
            return self._as_saved.map(self._fitted)
        return self.samples.draw(count)

    def timed(self, runner: Runner) -> Samples:
        """Returns the inputs to time on: generated ones at the spec's `sample_shapes`, or else the user's."""
        has_sizes = result_sizes(self.model, self.job.spec.sample_shapes)
        return (not has_sizes and self.draw(TIMED_SAMPLES)) or self.generate(runner, 1)

    def at_shapes(self, result: Model, shapes: Sizes) -> Samples:
        """Returns inputs of exactly these shapes, to try in turn: some of the user's, or else generated ones."""
        drawn = self.draw(VERIFIED_SAMPLES)
        fits = (all(shapes.get(name) == dims for name, dims in feed_shapes(sample.feed).items()) for sample in drawn)
        fitting = drawn.take([*islice(compress(range(len(drawn)), fits), TIMED_SAMPLES)])
        return fitting or untried_samples(result, shapes, self.job.limits)

    def generate(self, runner: Runner, count: int) -> Samples:
        """Returns up to `count` inputs that a session of the original or the result accepts, or raises `RunError`."""
        finder = CaseFinder(self.model, runner, self.job.spec.sample_shapes, self.job.limits, folder=self.job.scratch)
        further = finder.further_feeds() if finder.add_first() else self.generate_from_front()
        for feed in islice(further, count - len(finder.cases)):
            finder.add(feed)
        if not finder.cases:
            advice = "it rejects generated inputs, so give sample_shapes or upload samples"
            raise finder.stop or RunError(f"{advice}: {finder.error}")
        return Samples.of([case.feed for case in finder.cases], "generated")

    def generate_from_front(self) -> list[Values]:
        """For a model that is cut at new inputs, returns values that the removed nodes really compute."""
        return self._front.generated() if self.job.spec.inputs else []

    def split(self, original: Runner, most: int = _MOST_SPLIT) -> Split:
        """Draws up to `most` samples, and divides them into those that a search may see and those that judge it.

        With fewer than two samples, the search gets generated inputs. Raises if a sample holds NaN.
        """
        places = {digest(sample): place for place, sample in enumerate(self._unfitted.draw(most))}
        distinct = self.samples.draw(most).take(Random(0).sample(list(places.values()), len(places)))
        pool = distinct if len(distinct) > 1 else self.generate(original, _GENERATED_SAMPLES)
        count = max(round(HELD_OUT_SHARE * len(pool)), 1)
        search, held_out = (pool, distinct) if len(distinct) == 1 else (pool[count:] or pool, pool[:count])
        timed = (distinct if len(distinct) == 1 else search)[:TIMED_SAMPLES]
        steps = [step for sample in timed if (step := next_token(sample.feed, original))]
        prompts = Samples.of([timed[0].feed, *long_prompt(timed[0].feed, original)] if steps else [], timed.origin)
        return Split(search, held_out, Samples.of(steps, "next_token") or timed, prompts)

    @cached_property
    def _loaded(self) -> tuple[Model, dict[str, bool], set[str]]:
        """`model`, the inputs in the user's file with whether each must be fed, and the outputs there."""
        model = load_input(self.job)
        inputs = {value.name: value.default is None for value in model.graph.inputs}
        outputs = {slot.name for slot in model.graph.output_slots}
        apply_interface(model, self.job.spec)
        return model, inputs, outputs

    @cached_property
    def _front(self) -> Front:
        return Front(self.job, self.model)

    @cached_property
    def _stored(self) -> tuple[list[StoredSample], Model]:
        """The samples in the user's file, and the model whose inputs they name: `model`, or the front of a cut."""
        inputs, file_inputs = self.model.graph.inputs, self._loaded[1]
        old_names = {value.name: self.job.spec.old_name(value.name) for value in inputs}
        names = {name: name for name in (*file_inputs, *old_names.values())} | old_names
        orders = [[v.name for v in inputs if v.default is None], [*filter(file_inputs.get, file_inputs)]]
        stored = read_npz(self.job, names, orders[::-1] if self.job.spec.inputs else orders)
        added, taker = set(old_names.values()) - file_inputs.keys(), self.model
        if stored and added and all(added.isdisjoint(sample.arrays) for sample in stored):
            taker = self._front.model
            old_names = {value.name: value.name for value in taker.graph.inputs}
        return [sample.with_only(old_names) for sample in stored], taker

    @cached_property
    def _batch(self) -> BatchedSample | None:
        stored, taker = self._stored
        return find_batch(stored[0], taker, self._new_batch) if len(stored) == 1 else None

    @property
    def _as_saved(self) -> Samples:
        stored = self._stored[0]
        return Samples(lambda index: stored[index].read(), range(len(stored)))

    @cached_property
    def _unfitted(self) -> Samples:
        if batch := self._batch:
            original = cache(lambda: job_runtime(self.job).open(runnable(self.model), "the original", UNOPTIMIZED))
            if not batch.fits_whole or batch.has_independent_rows(lambda row: original().run(self._fitted(row).feed)):
                return batch.rows()
        return self._as_saved

    def _fitted(self, sample: Sample) -> Sample:
        is_of_front = self._stored[1] is not self.model
        return fitted(self._front.passed_through(sample) if is_of_front else sample, self.model, self._new_batch)


def samples_beside(held_out: int) -> int:
    """Returns how many samples a split gives to the search when it holds this many out."""
    return round(held_out / HELD_OUT_SHARE) - held_out


def digest(sample: Sample) -> bytes:
    """Identifies a sample by its feed, since a copy of one that the search saw would not be held out."""
    for name, array in sample.feed.items():
        if array.dtype.kind == "f" and np.isnan(array).any():
            raise InvalidSpecError(
                f"samples: input {name!r} of {sample.name} holds NaN, on which no range can be calibrated and no "
                "accuracy judged: correct or remove that sample"
            )
    return hashlib.sha256(pickle.dumps(sample.feed)).digest()
