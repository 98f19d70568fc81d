"""The checks of a gate. One fails if its whole interval is past the limit, or if it cannot be measured."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from statistics import fmean, median
from time import monotonic

from graphmill.engine.accuracy.intervals import Losses
from graphmill.engine.accuracy.judge import Judge
from graphmill.engine.cost.testbed import Testbed
from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.report.accuracy import Interval
from graphmill.engine.report.benchmark import BenchmarkReport
from graphmill.engine.report.comparison import Comparison
from graphmill.engine.report.gate import CheckName, GateCheck, GateReport
from graphmill.engine.runtime.errors import RunError
from graphmill.engine.runtime.peak_memory import peak_bytes
from graphmill.engine.runtime.protocol import Values
from graphmill.engine.spec.compress import BudgetSpec, CompressSpec
from graphmill.engine.spec.gate import CompareSpec, GateSpec
from graphmill.engine.spec.verify import VerifySpec
from graphmill.engine.verify.comparing.onnx import compare_onnx
from graphmill.engine.verify.errors import MismatchError, UnverifiableError
from graphmill.engine.verify.gate.pair import Pair
from graphmill.engine.workload.samples import Samples
from graphmill.engine.workload.workload import TIMED_SAMPLES, VERIFIED_SAMPLES

_FEWEST_TRIALS, _MOST_TRIALS = 3, 16
_LONGEST_S = 120
"""After this long, no trial beyond the fewest is begun."""
_TIME_NOISE = 0.01
"""Two files of one model can differ by this much in every trial."""
_MEMORY_NOISE_BYTES = 2**20
_MOST_SAMPLES = 10_000


class Gate:
    def __init__(self, pair: Pair, spec: GateSpec) -> None:
        self._pair, self._job, self._spec = pair, pair.job, spec
        self._testbed = Testbed(pair.job)
        self._timing: BenchmarkReport | None = None
        self._comparison: Comparison | None = None

    def run(self) -> GateReport:
        spec, checks = self._spec, []
        wanted: list[tuple[CheckName, object, Callable[[], GateCheck]]] = [
            ("time", spec.time_limit, self._time),
            ("size", spec.max_size_ratio, self._size),
            ("memory", spec.max_memory_ratio, self._memory),
            ("metric", spec.limits_metric or (self._job.metric and not self._job.spec.compress), self._metric),
            ("outputs", spec.compare, self._outputs),
        ]
        for name, is_wanted, check in wanted:
            try:
                checks += [check()] if is_wanted else []
            except (RunError, MismatchError, UnverifiableError) as error:
                checks.append(GateCheck(name=name, passed=False, reason=f"it could not be measured: {error}"))
        passed = all(check.passed for check in checks)
        return GateReport(passed=passed, checks=checks, timing=self._timing, comparison=self._comparison)

    @cached_property
    def _feeds(self) -> list[Values]:
        self._testbed.require_times()
        workload = self._pair.baseline_workload(self._pair.workload.draw(TIMED_SAMPLES))
        return workload.timed(self._testbed.open(self._pair.baseline_path, "the baseline")).feeds()

    def _time(self) -> GateCheck:
        """Each trial opens new sessions, because two sessions of one file differ for as long as they last."""
        pair, feeds, trials = self._pair, self._feeds, list[BenchmarkReport]()
        paths = {"the baseline": pair.baseline_path, "the result": pair.result_path}

        def trial() -> float:
            order = reversed(paths) if len(trials) % 2 else paths
            sessions = {name: self._testbed.open(paths[name], name) for name in order}
            trials.append(
                self._testbed.time(sessions["the baseline"], sessions["the result"], feeds, pair.pairing.feed)
            )
            return max(trials[-1].time_ratio, 1e-4)

        figure = _until_clear(trial, self._spec.time_limit, lambda: _TIME_NOISE)
        before_ms = median(one.before_ms for one in trials)
        after_ms = round(before_ms * figure.mean, 5)
        self._timing = trials[0].model_copy(
            update={
                "before_ms": before_ms,
                "after_ms": after_ms,
                "time_ratio": figure.mean,
                "noise": round(max(figure.high - figure.mean, figure.mean - figure.low), 4),
                "change": "faster" if figure.high < 1 else "slower" if figure.low > 1 else "none",
                "rounds": sum(one.rounds for one in trials),
            }
        )
        return _judged("time", before_ms, after_ms, "ms", figure)

    def _size(self) -> GateCheck:
        before, after = self._pair.sizes()
        figure = Interval(mean=(ratio := after / before), low=ratio, high=ratio, limit=self._spec.max_size_ratio)
        return _judged("size", before, after, "bytes", figure)

    def _memory(self) -> GateCheck:
        pair, testbed, before, after = self._pair, self._testbed, list[int](), list[int]()
        models = (
            (before, pair.baseline_path, self._feeds),
            (after, pair.result_path, [*map(pair.pairing.feed, self._feeds)]),
        )

        def trial() -> float:
            for readings, path, feeds in models:
                readings.append(max(peak_bytes(testbed.runtime, path, testbed.settings, feeds), _MEMORY_NOISE_BYTES))
            return after[-1] / before[-1]

        figure = _until_clear(trial, self._spec.max_memory_ratio, lambda: _MEMORY_NOISE_BYTES / before[0])
        return _judged("memory", round(fmean(before)), round(fmean(after)), "bytes", figure)

    def _metric(self) -> GateCheck:
        pair, compress = self._pair, self._job.spec.compress
        name = self._spec.metric or (compress and compress.metric) or None
        limit = {} if self._spec.max_drop is None else {"max_drop": self._spec.max_drop}
        workload = pair.baseline_workload(self._unseen_samples(_MOST_SAMPLES))
        if self._spec.metric:
            workload.job = replace(workload.job, metric=None)
        baseline = self._testbed.open_to_judge(pair.baseline, "the baseline", pair.baseline_path)
        try:
            judge = Judge(workload, baseline, workload.samples, BudgetSpec.model_validate({"metric": name, **limit}))
        except InvalidSpecError as error:
            message = str(error).replace("compress.", "gate.", 1).replace("the original", "the baseline")
            raise InvalidSpecError(message) from None
        del baseline
        result = self._testbed.open_to_judge(pair.result, "the result", pair.result_path)
        found = judge.score(result, convert=pair.pairing.feed, renamed=pair.pairing.output_names).report().metric
        if found is None:
            raise UnverifiableError("the metric has no value on these samples")
        return _judged("metric", found.original, found.result, found.name, found.drop)

    def _outputs(self) -> GateCheck:
        pair, options = self._pair, self._spec.compare if isinstance(self._spec.compare, CompareSpec) else CompareSpec()
        given = options.model_dump(exclude_unset=True)
        tolerance = {key: given.pop(key, None) for key in ("rtol", "atol")}
        samples = self._unseen_samples(_MOST_SAMPLES) if given else pair.workload.draw(VERIFIED_SAMPLES)
        job = pair.baseline_workload(samples).job
        sections = {
            "verify": (job.spec.verify or VerifySpec()).model_copy(update=tolerance),
            "compress": CompressSpec(**given) if given else None,
            "benchmark": False,
        }
        job = replace(job, spec=job.spec.model_copy(update=sections), metric=None)
        self._comparison = found = compare_onnx(job, pair.baseline, pair.result_job, pair.result)
        return GateCheck(name="outputs", passed=found.status == "passed", reason=found.reason)

    def _unseen_samples(self, most: int) -> Samples:
        """Returns the user's samples, without those that compression has tuned the result on."""
        workload = self._pair.workload
        if self._job.spec.compress and workload.samples:
            return workload.split(self._testbed.open(workload.model, "the original")).held_out[:most]
        return workload.samples.draw(most)


def _until_clear(trial: Callable[[], float], limit: float | None, least_noise: Callable[[], float]) -> Interval:
    """Repeats a measurement of a ratio while the limit lies in its interval, and more trials could change that."""
    assert limit is not None
    deadline, ratios = monotonic() + _LONGEST_S, [trial() for _ in range(_FEWEST_TRIALS)]
    while True:
        found, noise = Losses(ratios), least_noise()
        high = 1 / Losses([1 / ratio for ratio in ratios]).low()  # `high` would allow for a long tail on one side
        low, high = min(found.low(), found.mean - noise), max(high, found.mean + noise)
        is_steady = max(ratios) - min(ratios) < noise
        if not low <= limit < high or is_steady or len(ratios) == _MOST_TRIALS or monotonic() > deadline:
            return Interval(mean=round(found.mean, 4), low=round(max(low, 0), 4), high=round(high, 4), limit=limit)
        ratios.append(trial())


def _judged(name: CheckName, baseline: float, result: float, unit: str, figure: Interval) -> GateCheck:
    assert figure.limit is not None
    return GateCheck(
        name=name,
        passed=figure.low <= figure.limit,
        within_noise=figure.low <= figure.limit < figure.high,
        baseline=baseline,
        result=result,
        unit=unit,
        figure=figure,
    )
