"""Judges any lossy copy of an ONNX model as compression judges its own, and times one model against another."""

from dataclasses import replace

from graphmill.engine.accuracy.judge import Judge
from graphmill.engine.cost.testbed import Testbed
from graphmill.engine.ir import Model
from graphmill.engine.report.benchmark import BenchmarkReport
from graphmill.engine.report.comparison import Comparison
from graphmill.engine.runtime.errors import RunError, StoppedError
from graphmill.engine.spec.compress import BudgetSpec
from graphmill.engine.verify.comparing.pairing import Pairing
from graphmill.engine.verify.errors import MismatchError, UnverifiableError
from graphmill.engine.workload.workload import Workload

_MOST_SAMPLES = 10_000


def judge_copy(workload: Workload, other: Model, pairing: Pairing, budget: BudgetSpec) -> Comparison:
    """The copy passes only if its budget is shown. No search took place, so all distinct samples are judged."""
    testbed = Testbed(workload.job)
    try:
        original = testbed.open_to_judge(workload.model, "the first model")
        search, samples, *_ = workload.split(original)
        if search.origin == samples.origin:
            samples = replace(samples, indices=[*dict.fromkeys([*samples.indices, *search.indices])])
        judge = Judge(workload, original, samples[:_MOST_SAMPLES], budget)
        if not judge.score(original, most=2).kept:
            raise UnverifiableError("two runs of the first model differ by more than the budget")
    except RunError as error:
        raise UnverifiableError(f"the first model could not be run: {error}") from None
    del original
    try:
        copy = testbed.open_to_judge(other, "the second model")
        score = judge.score(copy, convert=pairing.feed, renamed=pairing.output_names, describes=True)
    except StoppedError as error:
        raise UnverifiableError(f"the second model was stopped: {error}") from None
    except RunError as error:
        raise MismatchError(f"the first model runs, but the second fails: {error}") from None
    found = Comparison(status="passed", accuracy=(accuracy := score.report()))
    if not score.kept:
        found.status, found.reason = "failed", score.misses()
    elif not score.is_judged:
        found.status, found.reason = "inconclusive", "no limit applies to these outputs"
    elif not accuracy.budget_shown:
        found.status, found.reason = "inconclusive", f"the budget is {accuracy.verdict()}"
    return found


def time_copy(workload: Workload, other: Model, pairing: Pairing) -> BenchmarkReport:
    testbed = Testbed(workload.job)
    testbed.require_times()
    original = testbed.open(workload.model, "the first model")
    feeds = workload.timed(original).feeds()
    return testbed.time(original, testbed.open(other, "the second model"), feeds, pairing.feed)
