"""Checks a result with ONNX Runtime's own optimizations on, as users run it.

A correct rewrite can uncover a pattern that the runtime then fuses wrongly, or cannot load.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

from graphmill.engine.ir import Model
from graphmill.engine.report.warnings import JobWarning
from graphmill.engine.runtime.errors import OutOfMemoryError, RunError, StoppedError, TooSlowError
from graphmill.engine.runtime.isolation.process import in_background
from graphmill.engine.verify.errors import MismatchError
from graphmill.engine.verify.onnx.judging import (
    MAX_SHARE_OF_RANGE,
    STRONG_JITTER,
    Deviation,
    Sensitivity,
    beyond,
    deviations,
)
from graphmill.engine.verify.onnx.reference import Errors, Reference

_CASES_OF_LARGE_MODELS = 2
"""The runtime fuses the same nodes for every input, so a few cases show what it does."""
_QUANTIZERS = ("QuantizeLinear", "DynamicQuantizeLinear", "DequantizeLinear")

Outcome = dict[int, Errors] | RunError
"""How a model's outputs differ from the reference on each case that was run, or why the model does not run."""


class DeploymentError(MismatchError):
    """The result is wrong only when it runs as it will be deployed."""


class Deployment:
    """The original is run in this way only if a result looks wrong."""

    def __init__(self, reference: Reference, sensitivity: Sensitivity) -> None:
        self._reference, self._sensitivity = reference, sensitivity

    def start(self, result: Model) -> Callable[[], Outcome] | None:
        """Begins to run a large result on another core. Returns a function that waits for the outcome.

        It runs a copy that links to the weights, which loads faster than the result's file and shares their memory.
        """
        return in_background(lambda: self._run(result)) if self._reference.uses_second_subprocess else None

    def check(
        self, result: Model, path: Path | None, accepted: Sequence[Errors], wait: Callable[[], Outcome] | None
    ) -> list[JobWarning]:
        """Raises `DeploymentError` if the result goes wrong where the original does not. Otherwise returns warnings.

        `accepted` has, for each case, differences that are known to be rounding errors.
        """
        outcome = wait() if wait else self._run(result, path)
        if isinstance(outcome, OutOfMemoryError | TooSlowError):
            return []  # the stop has a warning of its own
        try:
            suspects = [] if isinstance(outcome, RunError) else self._unexplained(outcome, accepted)
            if not suspects and not isinstance(outcome, RunError):
                return []
            original = self._original
            moved = [] if isinstance(original, RunError) else self._unexplained(original, accepted)
        except StoppedError:
            return []
        if isinstance(outcome, RunError):
            if isinstance(original, RunError) or moved:
                return [_warning(f"the original goes wrong, and the result does not run: {outcome}")]
            raise DeploymentError(f"with ONNX Runtime's optimizations, the original runs but not the result: {outcome}")
        if isinstance(original, RunError):
            return [_warning(f"the result's outputs change, and the original does not run: {original}")]
        shared = [one for one in suspects if one[:2] in {other[:2] for other in moved}]
        for one in beyond((one for one in suspects if one not in shared), original):
            what = f"with ONNX Runtime's optimizations, output {one.error.fault}"
            raise DeploymentError(what, self._reference.cases[one.case].feed)
        return [_warning(f"output {one.name!r} changes in the original too") for one in shared[:1]]

    def _run(self, model: Model, path: Path | None = None, name: str = "the result") -> Outcome:
        reference = self._reference
        cases = reference.cases[: _CASES_OF_LARGE_MODELS if reference.is_large else None]
        try:
            runner = reference.open(model, path=path, optimized=True, name=f"{name} with the runtime's optimizations")
            return {at: reference.differences(case.outputs, runner.run(case.feed)) for at, case in enumerate(cases)}
        except RunError as error:
            return type(error)(str(error))

    def _unexplained(self, errors: dict[int, Errors], accepted: Sequence[Errors]) -> list[Deviation]:
        """Returns the deviations that are too large for the other rounding of a fused kernel."""
        large = [one for one in deviations(errors.items()) if one.is_large]
        large = [one for one in large if not (self._is_quantized and one.error.of_range <= MAX_SHARE_OF_RANGE)]
        left = beyond(beyond(large, dict(enumerate(accepted))), self._sensitivity.noise)
        return self._sensitivity.unexplained(left, STRONG_JITTER)

    @cached_property
    def _original(self) -> Outcome:
        return self._run(self._reference.model, name="the original")

    @cached_property
    def _is_quantized(self) -> bool:
        """The runtime's integer kernels round differently from the float ops that they replace."""
        return any(node.op in _QUANTIZERS for node in self._reference.model.graph.all_nodes())


def _warning(finding: str) -> JobWarning:
    message = f"the verdict holds only with ONNX Runtime's optimizations off; with them, {finding}"
    return JobWarning(code="runtime_optimizations_differ", message=message)
