"""Replaces the lossless result with a compressed one, if one gains and keeps the budget on held-out samples."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, NamedTuple

from threadpoolctl import threadpool_limits

from graphmill.engine.accuracy.score import Score
from graphmill.engine.compress.evaluation import Evaluation
from graphmill.engine.compress.explaining import explain_layers
from graphmill.engine.compress.layers import Layer
from graphmill.engine.compress.measuring import Measurements
from graphmill.engine.compress.preparing import NothingToGainError, Prepared, prepare
from graphmill.engine.compress.search import Aim, Search
from graphmill.engine.compress.selection import Plan
from graphmill.engine.errors import InvalidSpecError, VerificationError
from graphmill.engine.formats import onnx
from graphmill.engine.ir import ONNX, Model
from graphmill.engine.job import Job
from graphmill.engine.report.benchmark import BenchmarkReport
from graphmill.engine.report.compress import AlternativeReport, CompressReport
from graphmill.engine.report.warnings import JobWarning
from graphmill.engine.runtime.errors import RunError
from graphmill.engine.runtime.isolation.held_files import delete, move
from graphmill.engine.runtime.protocol import DEFAULT, UNOPTIMIZED, Settings
from graphmill.engine.runtime.runner import Runner
from graphmill.engine.runtime.seeding import is_random
from graphmill.engine.shapes.inference import end_inference
from graphmill.engine.stages import optimize, order, save, target
from graphmill.engine.stages.base import Results
from graphmill.engine.workload.workload import MOST_HELD_OUT

_MAX_JUDGED = 3
"""The intervals are wide enough for this many candidates to be judged on the same held-out samples."""
_TIGHTENING = 0.8
"""After a miss on the held-out samples, the next candidate aims this far below what would just have passed."""
_WORTH_NOT_SHOWING, _MORE_SAMPLES = 0.8, 4
"""A candidate that is not shown must cost at most this share of a shown one. It aims at so many times the samples."""
_PROMPT_FACTORS = 8, 1000
"""After a candidate that makes a decoder's prompt slower, the search counts the prompt's time so many times."""


class _SlowerPromptError(NothingToGainError):
    pass


class _Candidate(NamedTuple):
    plan: Plan
    results: Results
    score: Score
    details: dict[str, Any]
    """Fields of the report."""


def run(job: Job, earlier: Results) -> Results:
    if earlier.model.dialect != ONNX:
        raise InvalidSpecError(
            f"compress: only ONNX models can be compressed, and this is a {earlier.model.dialect} graph"
        )
    results = compressed(job, earlier, lambda: Compression(job, earlier, Evaluation(job, earlier.workload)))
    if results.saved == earlier.saved:
        return results
    for path in earlier.saved:
        delete(path)
    return replace(results, saved=[move(path, job.artifacts / path.name) for path in results.saved])


def compressed(job: Job, lossless: Results, start: Callable[[], "Compression"]) -> Results:
    """Returns the result of a compression, or the lossless one with the reason why there is none."""
    try:
        with threadpool_limits(1, "blas"):  # on matrices this small, further threads mostly spin, and disturb timing
            results = start().run()
    except NothingToGainError as error:
        results = _reported(job, lossless, reason=str(error))
    except RunError as error:
        results = _reported(job, lossless, reason=f"the runtime could not run what had to be measured: {error}")
    report = results.report.compress
    assert report is not None
    if report.status == "compressed":
        return results
    return results.warning(JobWarning(code="not_compressed", message=f"The model was not compressed: {report.reason}."))


class Compression:
    def __init__(self, job: Job, lossless: Results, evaluation: Evaluation) -> None:
        self._job, self._evaluation = job, evaluation
        self._lossless = lossless.warning(*self._evaluation.warnings())
        self._judged = 0
        self._timings: dict[Model, list[BenchmarkReport]] = {}

    def run(self) -> Results:
        search = plan = None
        try:
            search = Search(Measurements(self._prepared(), self._evaluation), self._evaluation)
            plan, results, score, details = self._compressed(search)
        except NothingToGainError as error:
            results, details = self._lossless, {"reason": str(error)}
            if not (score := self._judge(results)).kept and not is_random(results.workload.model):
                advice = (
                    "Loosen the budget, or do not let the target approximate"
                    if self._job.spec.target
                    else "Rounding alone changes these outputs that much, so loosen the budget"
                )
                raise VerificationError(
                    f"compress: nothing meets the budget; even without compression {score.misses()}. {advice}"
                ) from None
        return _reported(
            self._job,
            results,
            **self._figures(results, score),
            search_samples=len(self._evaluation.search),
            prompt_timings=self._against_original(results)[1:],
            candidates_judged=self._judged,
            alternatives=list(self._alternatives(search, plan)) if search else [],
            **details,
        )

    def _prepared(self) -> Prepared:
        evaluation, lossless = self._evaluation, self._lossless
        prepared = prepare(
            lossless.model,
            lossless.workload.model,
            self._job.spec,
            self._optimized,
            evaluation.observe,
            self._job.scratch,
            missing=evaluation.testbed.runtime.description.missing,
            fed=evaluation.search[0].feed if evaluation.has_samples else (),
            has_samples=evaluation.has_samples,
            has_times=evaluation.has_times,
        )
        if not evaluation.rerun.kept:
            raise NothingToGainError(
                "its outputs are random, and two runs of the original differ by more than the budget"
            )
        if not evaluation.rerun.is_judged:
            raise NothingToGainError("no limit of the budget applies to its outputs, so give one such as `min_top1`")
        return prepared

    def _compressed(self, search: Search) -> _Candidate:
        """Prefers a candidate whose budget the held-out samples show.

        If they are too few to show any that gains nearly as much, one is taken whose budget they keep, and that more
        samples are expected to show. If the user gave those, it is judged on them.
        """
        held_out = len(self._evaluation.held_out)
        to_show, to_keep, kept = Aim(held_out), Aim(min(_MORE_SAMPLES * held_out, MOST_HELD_OUT)), None
        prompt_factors = iter(_PROMPT_FACTORS)
        while self._judged < _MAX_JUDGED:
            plan, aim = search.best_plan(to_show), to_show
            worth_it = _WORTH_NOT_SHOWING * (plan.cost if plan else 1)
            if kept and (plan is None or kept.plan.cost <= worth_it):
                break
            if not kept and self._evaluation.has_samples and (cheaper := search.best_plan(to_keep, worth_it)):
                plan, aim = cheaper, to_keep
                self._evaluation.hold_out(aim.samples)
            if plan is None:
                break
            try:
                candidate = self._candidate(search, plan, aim)
            except NothingToGainError as error:
                if kept:
                    break
                if not isinstance(error, _SlowerPromptError) or (factor := next(prompt_factors, None)) is None:
                    raise
                search.measurements.count_prompt(factor)
                search = Search(search.measurements, self._evaluation)
                continue
            score, plan = candidate.score, candidate.plan
            if score.kept and self._judge(candidate.results, UNOPTIMIZED).kept:
                if score.passes:
                    return candidate
                kept = candidate
            to_show, to_keep = (_tightened(one, search.load(plan, one), score) for one in (to_show, to_keep))
        if kept is None:
            raise NothingToGainError(search.why_no_plan())
        return kept

    def _candidate(self, search: Search, estimated: Plan, aim: Aim) -> _Candidate:
        (plan, results, refused), prepared = self._built(search, estimated, aim), search.measurements.prepared
        self._require_gain(results, plan)
        checks_prompts = prepared.conditions.for_speed and self._evaluation.prompts
        if checks_prompts and any(one.change == "slower" for one in self._against_original(results)[1:]):
            raise _SlowerPromptError("each candidate within the budget makes the prompt slower")
        self._judged += 1
        score, used = self._judge(results), search.loads(plan, aim)
        details = {
            "layers": list(explain_layers(search, plan, estimated, used, refused, 1 - (score.report().cosine or 1))),
            "small_layers": sum(layer.is_small for layer in prepared.all_layers),
            "frozen_inputs": prepared.frozen_inputs,
        }
        return _Candidate(plan, results.warning(*_unreached_warnings(search)), score, details)

    def _built(self, search: Search, estimated: Plan, aim: Aim) -> tuple[Plan, Results, Collection[Layer]]:
        plan = search.fastest_variant(estimated, aim) if self._evaluation.has_times else estimated
        model, refused = search.build(plan, self._new_folder())
        self._require_fit(results := self._saved(model, self._job.result_name))
        return plan, results, refused

    def _against_original(self, results: Results) -> list[BenchmarkReport]:
        """Times a model once, if the device is here. A decoder's prompts follow its next token in the list."""
        if self._evaluation.has_times and results.model not in self._timings:
            self._evaluation.show_progress("timing against the original")
            self._timings[results.model] = self._timed_against_original(results)
        return self._timings.get(results.model, [])

    def _timed_against_original(self, results: Results) -> list[BenchmarkReport]:
        evaluation, (before, after) = self._evaluation, self._open_pair(None, results)
        return [
            evaluation.time(before, after, feeds)
            for feeds in (evaluation.timed, *([one] for one in evaluation.prompts))
        ]

    def _open_pair(self, before: Results | None, after: Results) -> tuple[Runner, Runner]:
        """Opens the compressed model first, since packing its weights takes much memory for a moment."""
        opened = self._open(after)
        return self._open(before), opened

    def _open(self, results: Results | None) -> Runner:
        """Opens a result in order to time it. None stands for the original."""
        if results is None:
            return self._evaluation.open(self._lossless.workload.model)
        return self._evaluation.open(results.model, results.saved[0])

    def _alternatives(self, search: Search, main: Plan | None) -> Iterator[AlternativeReport]:
        plans = sorted(islice(search.alternatives(main), self._evaluation.spec.alternatives), key=lambda one: one.error)
        folder = self._job.artifacts
        for number, plan in enumerate(plans, 1):
            self._evaluation.show_progress(f"building alternative {number}")
            model, refused = search.build(plan, self._new_folder())
            name = f"{Path(self._job.result_name or 'model.onnx').stem}.alternative{number}.onnx"
            results, choices = self._saved(model, name), search.space.choices(plan)
            first, *data = results.saved
            moved = [move(first, folder / name), *(move(path, folder / path.name) for path in data)]
            results = replace(results, saved=moved)
            yield AlternativeReport(
                file=name,
                forms=Counter(choice.form.name for layer, choice in choices.items() if layer not in refused),
                size_ratio=_size_ratio(self._job, results),
                opset=results.model.opset,
                requires=results.report.requires,
                **self._figures(results, self._judge(results)),
            )

    def _optimized(self, model: Model) -> Model:
        """Applies the rules again, without those that verification found faulty."""
        spec = self._job.spec
        if spec.optimize is None:
            return model
        skip = [*spec.optimize.skip, *(faulty.rule for faulty in self._lossless.report.verification.rolled_back)]
        spec = spec.model_copy(update={"optimize": spec.optimize.model_copy(update={"skip": skip})})
        model = optimize.optimize(model, spec, self._job.scratch).model
        end_inference(model)
        return model

    def _require_fit(self, candidate: Results) -> None:
        before, after = self._lossless.report.target, candidate.report.target
        if before and after and before.fits and not after.fits:
            raise NothingToGainError(f"it would no longer fit {after.name}: {after.unsupported[0].reason}")
        if (
            after
            and candidate.answer
            and self._lossless.answer
            and candidate.answer.split > self._lossless.answer.split
        ):
            raise NothingToGainError(f"{after.name} would split it more: {after.unsupported[0].reason}")

    def _require_gain(self, candidate: Results, plan: Plan) -> None:
        evaluation = self._evaluation
        if evaluation.spec.goal == "size":
            if _size(candidate.saved) >= _size(self._lossless.saved):
                raise NothingToGainError("no candidate within the budget is smaller than the float model")
            return
        if not evaluation.has_times:
            if not any(option.choice and option.choice.form.assumed_time < 1 for option in plan.options):
                cause = "within the budget" if evaluation.has_samples else "without samples"
                raise NothingToGainError(f"{cause}, no form is known to be faster on the device")
            return
        evaluation.show_progress("timing the candidate")
        timing = evaluation.time(*self._open_pair(self._lossless, candidate))
        if timing.change != "faster":
            advice = 'The goal "size" may still shrink it' if evaluation.has_samples else "Integer kernels need samples"
            raise NothingToGainError(
                f"nothing within the budget is faster: the best candidate takes {timing.time_ratio:.2f} "
                f"(+/- {timing.noise:.2f}) of the float model's time in {timing.runtime}. {advice}"
            )

    def _saved(self, model: Model, name: str | None) -> Results:
        """Does for a candidate what the earlier stages did for the lossless model, so that the final file is judged."""
        job = replace(self._job, artifacts=self._new_folder(), result_name=name)
        results = replace(self._lossless, model=model)
        if job.spec.target:
            results = target.run(job, results)
        return save.run(job, order.run(job, results) if job.spec.order else results)

    def _judge(self, results: Results, settings: Settings = DEFAULT) -> Score:
        evaluation = self._evaluation
        evaluation.show_progress("judging")
        session = evaluation.open_to_judge(results.model, results.saved[0], settings)
        return evaluation.final_judge.score(session, describes=settings.optimized, limits_only=not settings.optimized)

    def _figures(self, results: Results, score: Score) -> dict[str, Any]:
        evaluation = self._evaluation
        accuracy = dict(score.report(other_samples=evaluation.samples_not_judged))
        if not evaluation.has_times:
            return accuracy
        timing = self._against_original(results)[0]
        return {**accuracy, "time_ratio": timing.time_ratio, "timing": timing}

    def _new_folder(self) -> Path:
        return Path(mkdtemp(dir=self._job.scratch))


def _tightened(aim: Aim, expected: float, held_out: Score) -> Aim:
    """Corrects an aim by how much more of the budget a candidate used on the held-out samples than was expected."""
    found = max(held_out.load(unseen=aim.samples), 1)
    return aim._replace(share=min(aim.share, _TIGHTENING * expected / found))


def _unreached_warnings(search: Search) -> list[JobWarning]:
    names = [
        repr(layer.node.name) for layer in search.measurements.prepared.layers if layer not in search.space.options
    ]
    message = (
        f"No input reached {len(names)} of the layers, such as {', '.join(names[:5])}, so they stay float. "
        "Upload samples that take every branch."
    )
    return [JobWarning(code="layers_not_reached", message=message)] if names else []


def _reported(job: Job, results: Results, **details: object) -> Results:
    assert job.spec.compress is not None
    fixed = {
        "status": "unchanged" if "reason" in details else "compressed",
        "goal": job.spec.compress.goal,
        "size_ratio": _size_ratio(job, results),
        "opset": results.model.opset,
    }
    return results.reporting(compress=CompressReport.model_validate(fixed | details))


def _size_ratio(job: Job, results: Results) -> float:
    data = onnx.external_files(job.files.model) if job.files.data is None else job.files.data
    return round(_size(results.saved) / _size({job.files.model, *data.values()}), 4)


def _size(files: Iterable[Path]) -> int:
    return sum(path.stat().st_size for path in files)
