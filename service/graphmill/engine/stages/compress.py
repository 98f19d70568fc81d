"""Replaces the lossless result with a compressed one, if one gains and keeps the budget on held-out samples."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp

from graphmill.engine.accuracy.judge import Judge
from graphmill.engine.accuracy.score import Score
from graphmill.engine.compress.explaining import explain_layers
from graphmill.engine.compress.preparing import NothingToGainError, prepare
from graphmill.engine.compress.race import fastest_plan
from graphmill.engine.compress.search import best_plan, why_no_plan
from graphmill.engine.compress.survey import Survey
from graphmill.engine.compress.trials import Trials
from graphmill.engine.cost.testbed import Testbed, benchmark
from graphmill.engine.errors import InvalidSpecError, VerificationError
from graphmill.engine.formats.onnx import external_files
from graphmill.engine.ir import ONNX, Model
from graphmill.engine.job import Job
from graphmill.engine.report.compress import CompressReport
from graphmill.engine.report.warnings import JobWarning
from graphmill.engine.rewrite.recording import record_differences, roster_of
from graphmill.engine.runtime.isolation.held_files import delete, move
from graphmill.engine.runtime.runner import RunError
from graphmill.engine.runtime.seeding import is_random
from graphmill.engine.shapes.inference import end_inference
from graphmill.engine.stages import optimize, order, save, target
from graphmill.engine.stages.base import Results
from graphmill.engine.workload.workload import Split

_SEARCHED, _JUDGED, _ENOUGH_SAMPLES = 160, 96, 32
_RERUNS = 2
_MAX_JUDGED = 3
_TIGHTENING = 0.8
"""After a miss on the held-out samples, the next candidate aims this far below what would just have passed."""


def run(job: Job, earlier: Results) -> Results:
    if earlier.model.dialect != ONNX:
        raise InvalidSpecError(
            f"compress: only ONNX models can be compressed, and this is a {earlier.model.dialect} graph"
        )
    try:
        results = _Compression(job, earlier).run()
    except RunError as error:
        results = _reported(job, earlier, reason=f"the runtime could not run what had to be measured: {error}")
    report = results.report.compress
    assert report is not None
    if report.status == "unchanged":
        return results.warning(
            JobWarning(code="not_compressed", message=f"The model was not compressed: {report.reason}.")
        )
    # Compression mixes rules with edits of its own, so it is recorded as one step.
    results.model.graph.rewrites = earlier.model.graph.rewrites[:]
    record_differences(results.model.graph, "compress", roster_of(earlier.model.graph))
    for path in earlier.saved:
        delete(path)
    return replace(results, saved=[move(path, job.artifacts / path.name) for path in results.saved])


class _Compression:
    def __init__(self, job: Job, lossless: Results) -> None:
        assert job.spec.compress is not None
        self._job, self._spec, self._testbed = job, job.spec.compress, Testbed(lossless.workload)
        original = self._testbed.open_original()
        split = lossless.workload.split(original)
        self._inputs = inputs = split._replace(search=split.search[:_SEARCHED], held_out=split.held_out[:_JUDGED])
        self._search_judge = Judge(lossless.workload, original, inputs.search, self._spec)
        self._final_judge = Judge(lossless.workload, original, inputs.held_out, self._spec, like=self._search_judge)
        self._rerun = self._search_judge.score(original, most=_RERUNS)
        self._lossless = lossless.warning(*_input_warnings(split))
        self._judged, self._last_progress = 0, ""

    def run(self) -> Results:
        try:
            return self._compressed()
        except NothingToGainError as error:
            reason = str(error)
        score = self._judge(self._lossless)
        if not score.kept and not is_random(self._testbed.original):
            raise VerificationError(
                f"compress: nothing meets the budget; even without compression {score.misses()}. "
                "Loosen the budget, or do not let the target approximate"
            )
        return self._measured(self._lossless, score, reason=reason)

    def _compressed(self) -> Results:
        spec, inputs = self._spec, self._inputs
        prepared = prepare(
            self._lossless.model,
            self._job.spec,
            self._optimized,
            self._testbed.runtime,
            has_samples=inputs.can_calibrate,
        )
        self._require_judgeable()
        survey = Survey(*prepared, spec.goal == "speed", self._testbed, inputs, self._show_progress)
        trials, limit = Trials(survey, spec, self._search_judge, self._show_progress), 1.0
        while self._judged < _MAX_JUDGED and (estimated := best_plan(trials, limit)):
            plan = fastest_plan(trials, estimated, limit) if survey.for_speed else estimated
            results = self._saved(trials.build(plan, self._new_folder()))
            self._require_fit(results)
            self._require_gain(results)
            self._judged += 1
            score = self._judge(results)
            if score.passes:
                layers = explain_layers(trials, plan, estimated, 1 - (score.report().cosine or 1))
                return self._measured(results.warning(*survey.warnings()), score, layers=layers)
            limit = trials.loads[plan] / max(score.load(unseen=score.samples), 1) * _TIGHTENING
        raise NothingToGainError(why_no_plan(trials))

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

    def _require_judgeable(self) -> None:
        if not self._rerun.kept:
            raise NothingToGainError(
                "its outputs are random, and two runs of the original differ by more than the budget"
            )
        if not self._rerun.is_judged:
            raise NothingToGainError("it has no finite float output that could be judged, so give `min_top1`")

    def _require_fit(self, candidate: Results) -> None:
        before, after = self._lossless.report.target, candidate.report.target
        if before and after and before.fits and not after.fits:
            raise NothingToGainError(f"it would no longer fit {after.name}: {after.unsupported[0].reason}")

    def _require_gain(self, candidate: Results) -> None:
        if self._spec.goal == "size":
            if _size(candidate.saved) >= _size(self._lossless.saved):
                raise NothingToGainError("no candidate within the budget is smaller than the float model")
            return
        self._show_progress("timing the candidate")
        before, after = (self._testbed.open(results.saved[0], "a candidate") for results in (self._lossless, candidate))
        timing = benchmark(self._testbed.runtime, before, after, self._inputs.timed.feeds())
        if timing.change != "faster":
            raise NothingToGainError(
                f"nothing within the budget is faster: the best candidate takes {timing.time_ratio:.2f} "
                f'(+/- {timing.noise:.2f}) of the float model\'s time on this CPU. The goal "size" may still shrink it'
            )

    def _saved(self, model: Model) -> Results:
        """Does for a candidate what the earlier stages did for the lossless model, so that the final file is judged."""
        job, results = replace(self._job, artifacts=self._new_folder()), replace(self._lossless, model=model)
        if job.spec.target:
            results = target.run(job, results)
        return save.run(job, order.run(job, results) if job.spec.order else results)

    def _judge(self, results: Results) -> Score:
        self._show_progress("judging")
        return self._final_judge.score(self._testbed.open(results.saved[0], "the result"))

    def _measured(self, results: Results, score: Score, **details: object) -> Results:
        testbed, inputs = self._testbed, self._inputs
        result = testbed.open(results.saved[0], "the result")  # first, since loading it takes the most memory
        timing = benchmark(testbed.runtime, testbed.open_original(), result, inputs.timed.feeds())
        return _reported(
            self._job,
            results,
            **dict(score.report(other_samples=len(inputs.search) * inputs.can_calibrate)),
            time_ratio=timing.time_ratio,
            timing=timing,
            search_samples=len(inputs.search),
            candidates_judged=self._judged,
            **details,
        )

    def _new_folder(self) -> Path:
        return Path(mkdtemp(dir=self._job.scratch))

    def _show_progress(self, doing: str, share: float = 0) -> None:
        text = f"compress: {doing}" + (f" {int(share * 10) * 10}%" if share >= 0.1 else "")
        if text != self._last_progress and self._job.progress is not None:
            self._job.progress(text)
        self._last_progress = text


def _input_warnings(split: Split) -> Iterator[JobWarning]:
    count = sum(len(part) for part in (split.search, split.held_out) if part.origin == "user")
    if not count:
        message = (
            "There were no samples, so accuracy and time were judged on generated inputs, which may be unlike yours. "
            f"Only forms that need no data were used. Upload {_ENOUGH_SAMPLES} or more real inputs as samples."
        )
        yield JobWarning(code="compressed_without_samples", message=message)
    elif count < _ENOUGH_SAMPLES:
        message = (
            f"The number of distinct samples is {count}, so ranges may be too narrow and the accuracy figures are "
            f"rough. Upload {_ENOUGH_SAMPLES} or more. A batch is one sample unless its rows prove independent."
        )
        yield JobWarning(code="few_samples", message=message)
    if split.timed.origin == "next_token":
        message = "The samples are prompts with an empty cache. The model was timed and tuned on the token after them."
        yield JobWarning(code="timed_on_next_token", message=message)


def _reported(job: Job, results: Results, **details: object) -> Results:
    assert job.spec.compress is not None
    data = external_files(job.files.model) if job.files.data is None else job.files.data
    fixed = {
        "status": "unchanged" if "reason" in details else "compressed",
        "goal": job.spec.compress.goal,
        "size_ratio": round(_size(results.saved) / _size({job.files.model, *data.values()}), 4),
        "opset": results.model.opset,
    }
    return results.reporting(compress=CompressReport.model_validate(fixed | details))


def _size(files: Iterable[Path]) -> int:
    return sum(path.stat().st_size for path in files)
