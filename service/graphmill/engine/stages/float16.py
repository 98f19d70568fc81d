"""Replaces the verified float32 result with one in float16, if the target asks for that and the outputs stay.

The rules work in float32, where verification sees the smallest fault. This stage judges its own result in real float16.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from graphmill.engine.accuracy.judge import Judge
from graphmill.engine.accuracy.score import Score
from graphmill.engine.formats.onnx.binding import bind_names
from graphmill.engine.ir import Model, Value
from graphmill.engine.ir.copying import copy_model
from graphmill.engine.ir.naming import Names
from graphmill.engine.job import Job
from graphmill.engine.report.target import Approximation, Float16Report, KeptNode
from graphmill.engine.report.warnings import JobWarning
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.spill import Spill
from graphmill.engine.rules.float16.choosing import PrecisionPlan, choose
from graphmill.engine.rules.float16.masks import soften_masks
from graphmill.engine.rules.float16.peaks import measure_peaks
from graphmill.engine.rules.lower.narrowing_groups import change_dtype
from graphmill.engine.runtime.compare import first_fault
from graphmill.engine.runtime.errors import RunError
from graphmill.engine.runtime.isolation.held_files import delete
from graphmill.engine.runtime.job_runtime import job_runtime
from graphmill.engine.runtime.protocol import UNOPTIMIZED
from graphmill.engine.runtime.real_float16 import round_to_float16
from graphmill.engine.runtime.runner import Runner
from graphmill.engine.runtime.seeding import seed_random_ops
from graphmill.engine.shapes import dtype_of
from graphmill.engine.shapes.inference import end_inference, infer_model
from graphmill.engine.spec.compress import BudgetSpec
from graphmill.engine.stages import order, save, target
from graphmill.engine.stages.base import Results
from graphmill.engine.targets import Target
from graphmill.engine.targets.catalog import resolve_target
from graphmill.engine.targets.target import Explanation
from graphmill.engine.workload.workload import samples_beside

_RULE = "narrow_float32"
_MEASURED, _JUDGED = 64, 96
_SMALLEST_PEAKS = (0, 2.0**-10)
"""If a model misses the budget, its tensors of only small values stay float32 in a second try."""
_MIN_TOP1 = 0.99


class _MissedError(Exception):
    """No choice of nodes keeps the outputs."""


def run(job: Job, earlier: Results) -> Results:
    infer_model(earlier.model)
    has_float32 = "float32" in map(dtype_of, _values(earlier.model))
    end_inference(earlier.model)
    if not has_float32:
        return earlier
    try:
        results, report = _Conversion(job, earlier).run()
    except RunError as error:
        results, report = earlier, Float16Report(reason=f"it could not be measured or judged: {error}")
    except _MissedError as error:
        results, report = earlier, Float16Report(reason=str(error))
    else:
        for path in earlier.saved:
            delete(path)
        results = save.run(job, order.run(job, results) if job.spec.order else results)
    assert results.report.target is not None
    return target.run(job, results.reporting(target=results.report.target.model_copy(update={"float16": report})))


class _Conversion:
    def __init__(self, job: Job, earlier: Results) -> None:
        self._job, self._earlier, self._runtime = job, earlier, job_runtime(job).with_margin(3)
        self._open_original = partial(self._open, earlier.workload.model, name="the original")
        self._split = earlier.workload.split(self._open_original())
        self._held_out = self._split.held_out[:_JUDGED]

    def run(self) -> tuple[Results, Float16Report]:
        judge, measured = self._judge(), self._split.search[:_MEASURED]
        softened = copy_model(self._earlier.model)
        with self._editing(softened) as rewrite:
            soften_masks(rewrite)
        peaks = measure_peaks(softened, self._open, (sample.feed for sample in measured))
        by_place = [peaks.get(value) for value in _values(softened)]
        misses = []
        for least in _SMALLEST_PEAKS:
            model = copy_model(softened)
            peaks = {value: peak for value, peak in zip(_values(model), by_place, strict=True) if peak is not None}
            choice = self._convert(model, peaks, least)
            score = judge.score(self._open(model, round_to_float16), describes=True)
            if (needed := score.samples_needed) and len(self._split.held_out) > len(self._held_out):
                self._held_out = self._split.held_out[: 2 * needed]
                score = (judge := self._judge()).score(self._open(model, round_to_float16), describes=True)
            if not (miss := score.misses() or self._beyond_tolerance(model)):
                self._runtime.open(model, "the float16 result")  # users load it with the runtime's optimizations
                return self._results(model, choice), self._report(model, choice, score)
            misses.append(miss)
        raise _MissedError(f"in real float16 {misses[0]}")

    def _judge(self) -> Judge:
        """A job that also compresses has one budget for both. Labels have no limit by default, so they get one."""
        workload, budget = self._earlier.workload, self._job.spec.compress or BudgetSpec()
        judge = Judge(workload, self._open_original(), self._held_out, budget)
        if budget.min_top1 is None and all(part.kind == "labels" for part in judge.parts):
            budget = budget.model_copy(update={"min_top1": _MIN_TOP1})
            return Judge(workload, self._open_original(), self._held_out, budget, like=judge)
        return judge

    def _beyond_tolerance(self, model: Model) -> str | None:
        """Returns a difference that the user's own `verify.rtol` and `atol` forbid."""
        spec = self._job.spec.verify
        if spec is None or not spec.has_tolerance:
            return None
        original, result = self._open_original(), self._open(model, round_to_float16)
        faults = (first_fault(original.run(one.feed), result.run(one.feed), spec) for one in self._held_out)
        return next((f"output {fault}, which is beyond your tolerance" for fault in faults if fault), None)

    def _convert(self, model: Model, peaks: dict[Value, float], least: float) -> PrecisionPlan:
        assert self._job.spec.target is not None
        with self._editing(model) as rewrite:
            choice = choose(model, Target(resolve_target(self._job.spec.target), model), peaks, least)
            weights = [(use, use[0].inputs[use[1]]) for use in choice.group.uses]
            change_dtype(choice.group, rewrite, "float16")
        for (node, port), old in weights:  # users look for weights by their names
            if old.const is not None and not old.uses and node.graph is not None:
                node.inputs[port].name = old.name
        names = Names.of(model.graph)
        for value in choice.group.made:  # ONNX Runtime's CPU provider cannot load a float16 node that omits an output
            value.name = value.name or names.fresh("unused")
        end_inference(model)
        bind_names(model)
        return choice

    @contextmanager
    def _editing(self, model: Model) -> Iterator[Rewriter]:
        infer_model(model)
        rewrite = Rewriter(model, self._job.spec, Spill(self._job.scratch))
        rewrite.rule_name, model.graph.journal = _RULE, rewrite.journal
        rewrite.begin(model.graph, None)
        yield rewrite
        rewrite.commit()
        rewrite.end(undo=False)
        model.graph.journal = None

    def _open(self, model: Model, *edits: Callable[[Model], None], name: str = "a float16 model") -> Runner:
        """Opens a copy that draws the same random numbers as the original."""
        copy = copy_model(model)
        seed_random_ops(copy, {node.name for node in self._earlier.workload.model.graph.nodes})
        for edit in edits:
            edit(copy)
        return self._runtime.open(copy, name, UNOPTIMIZED)

    def _results(self, model: Model, choice: PrecisionPlan) -> Results:
        earlier, is_real = self._earlier, self._split.can_calibrate
        explanations = {node.name: Explanation(f"it stays float32, since {why}") for node, why in choice.kept.items()}
        results = replace(earlier, model=model, explanations={**explanations, **earlier.explanations})
        if not choice.group.nodes:
            return results
        inputs = "samples" if is_real else "generated inputs"
        assumption = f"float32 becomes float16, assuming that no value grows past twice its largest on the {inputs}"
        added = Approximation(node="", op="", rule=_RULE, description=assumption, bound=None)
        results = replace(results, approximations=[*earlier.approximations, added])
        message = "The ranges for float16 were measured on generated inputs. Real ones may overflow, so give samples."
        return results if is_real else results.warning(JobWarning(code="float16_without_samples", message=message))

    def _report(self, model: Model, choice: PrecisionPlan, score: Score) -> Float16Report:
        old_names = {node.name for node in self._earlier.model.graph.all_nodes()}
        return Float16Report(
            **dict(score.report(other_samples=samples_beside(score.samples))),
            casts=sum(node.is_op("Cast") and node.name not in old_names for node in model.graph.all_nodes()),
            kept=[KeptNode(node=node.name, op=node.op, reason=reason) for node, reason in choice.kept.items()],
        )


def _values(model: Model) -> list[Value]:
    """Lists the tensors in an order that is the same in every copy."""
    return [value for graph in model.graph.graphs() for value in graph.values()]
