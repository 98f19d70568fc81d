"""Compares an optimized stateful graph with its original.

Both graphs run in the interpreter, the result in several legal orders. Their outputs and the final values of their
variables must agree.
"""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from graphmill.engine.formats import load_input
from graphmill.engine.ir import Graph, Model, Value
from graphmill.engine.job import Job
from graphmill.engine.ops import Trait, has_trait
from graphmill.engine.ops.aliases import Aliases
from graphmill.engine.report.verification import Race, VerificationReport
from graphmill.engine.report.warnings import listed
from graphmill.engine.rewrite.interface.stateful import apply_interface
from graphmill.engine.runtime.compare import differences, is_informative
from graphmill.engine.runtime.errors import RunError, first_that_runs
from graphmill.engine.shapes.sample_sizes import spread_sizes
from graphmill.engine.verify.errors import MismatchError, UnverifiableError
from graphmill.engine.verify.stateful.feeds import Feed, candidate_feeds, read_samples
from graphmill.engine.verify.stateful.interpreter import (
    FinalValues,
    Order,
    interpret,
    random_order,
    stored_order,
    unknown_ops,
)
from graphmill.engine.verify.stateful.races import find_races

_LARGE_GRAPH = 5000
_RANDOM_ORDERS = 3


class StatefulChecker:
    """Runs the original graph once, and then checks results against it.

    The constructor raises UnverifiableError if the original cannot be run. If it is given the result, it checks that
    graph's ops first, which can save loading the original.
    """

    def __init__(self, job: Job, result: Model | None = None) -> None:
        if result is not None:
            _require_known_ops(result.graph)
        original = load_input(job)
        samples = read_samples(job, original.graph) if job.files.samples else []
        named = spread_sizes(original.graph, job.spec.sample_shapes)
        apply_interface(original, job.spec)
        _require_known_ops(original.graph)
        self._graph, self._spec, self._max_bytes = original.graph, job.spec.verify, job.limits.sample_bytes
        self._races = find_races(self._graph).races
        self._unsafe = _unsafe_marks(self._graph)
        self._samples = len(samples)
        self._cases = [self._first_case(named, given) for given in samples]
        if self._spec is None or self._spec.generate:
            self._cases.append(case := self._first_case(named, {}))
            with suppress(RunError):
                self._cases.append(self._case(replace(case[0], seed=1)))
        if not self._cases:
            raise UnverifiableError("no samples were uploaded, and the spec turns off generated inputs")

    def check(self, model: Model, path: Path | None = None) -> VerificationReport:
        """Returns the verification report for a model whose nodes are in topological order.

        Raises MismatchError if the model adds a race or computes other values. If the original already has races,
        different values only make the report inconclusive.
        """
        races = find_races(model.graph).races
        if races and not self._races:
            raise MismatchError(f"{races[0].write!r} and {races[0].other!r} are no longer ordered")
        try:
            error = max(self._compare(model.graph, number) for number in range(len(self._cases)))
        except MismatchError:
            if not self._races:
                raise
            error, races = None, self._races
        reason = self._inconclusive_reason(races)
        inputs = [node.output for node in self._graph.nodes if has_trait(node, Trait.INPUT) and node.outputs]
        return VerificationReport(
            status="inconclusive" if reason else "passed",
            reason=reason,
            runs=[{value.name: list(feed.shape_of(value)) for value in inputs} for feed, _ in self._cases],
            samples=self._samples,
            max_error=error,
        )

    def _first_case(self, sizes: dict[str, tuple[int, ...]], given: dict[str, Any]) -> tuple[Feed, dict[str, Any]]:
        """Returns the first candidate feed on which the original runs, with the original's results."""
        feeds = (replace(feed, given=given) for feed in candidate_feeds(self._graph, sizes, self._max_bytes))
        try:
            return first_that_runs(self._case, feeds)
        except RunError as error:
            inputs = "a sample" if given else "generated inputs"
            raise UnverifiableError(f"the original does not run on {inputs}: {error}") from None

    def _case(self, feed: Feed) -> tuple[Feed, dict[str, Any]]:
        return feed, _results_by_name(
            interpret(self._graph, feed, reuses=lambda value: False, max_bytes=self._max_bytes)
        )

    def _compare(self, graph: Graph, number: int) -> float:
        """Runs one case in several node orders, and returns the largest absolute error."""
        feed, expected = self._cases[number]
        orders: list[Order] = [
            stored_order,
            *(random_order(number * _RANDOM_ORDERS + n) for n in range(_RANDOM_ORDERS)),
        ]
        largest = 0.0
        for order in orders if len(graph) < _LARGE_GRAPH else [orders[number % 2]]:
            try:
                actual = _results_by_name(
                    interpret(graph, feed, order, reuses=self._may_reuse, max_bytes=self._max_bytes)
                )
            except RunError as error:
                raise MismatchError(f"the result does not run: {error}") from None
            if extra := [name for name in actual if name not in expected]:
                raise MismatchError(f"only the result has {extra[0]}")
            for difference in differences(expected, actual, self._spec).values():
                if difference.fault:
                    raise MismatchError(difference.fault)
                largest = max(largest, difference.absolute)
        return largest

    def _may_reuse(self, value: Value) -> bool:
        return value.name not in self._unsafe

    def _inconclusive_reason(self, races: list[Race]) -> str | None:
        if races:
            race = races[0]
            return (
                f"the graph's results can depend on the order in which its nodes run: {race.write!r} writes "
                f"{race.variable!r}, and no edge orders it with {race.other!r}; see `state.races`"
            )
        names = dict.fromkeys(name for _, results in self._cases for name in results)
        if not names:
            return "the graph has no output and writes no variable, so there is nothing to compare"
        uninformative = (
            name for name in names if not any(is_informative(results.get(name)) for _, results in self._cases)
        )
        return next((f"{name} was empty, dead or not finite in every run" for name in uninformative), None)


def _require_known_ops(root: Graph) -> None:
    if unknown := unknown_ops(root):
        raise UnverifiableError(f"the reference interpreter does not know {listed(unknown)}")


def _unsafe_marks(root: Graph) -> set[str]:
    """Returns the names of the values whose in-place mark no runtime could safely use.

    The mark permits reuse but does not require it, so the interpreter ignores these marks.
    """
    marked = [
        (node, value) for node in root.all_nodes() for value in node.outputs if value.marks.inplace_input is not None
    ]
    if not marked:
        return set()
    aliases, sources = Aliases(root), ((node, v, node.input(v.marks.inplace_input or 0)) for node, v in marked)
    return {
        value.name
        for node, value, source in sources
        if source.sole_reader is not node or not aliases.owns_buffer(source) or source.marks.assign_var_name
    }


def _results_by_name(outcome: FinalValues) -> dict[str, Any]:
    """Returns outputs and variables by name. An output is named by position, as a variable may replace an Assign."""
    outputs = {f"output {place}": array for place, array in enumerate(outcome.outputs)}
    return outputs | {f"variable {name}": array for name, array in outcome.variables.items()}
