"""Runs a result with ONNX Runtime's own optimizations on, as users do.

A correct rewrite can uncover a pattern that the runtime then fuses wrongly, or cannot load.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from graphmill.engine.ir import Model
from graphmill.engine.report.warnings import JobWarning
from graphmill.engine.runtime.compare import Difference, differences
from graphmill.engine.runtime.errors import OutOfMemoryError, RunError, StoppedError, TooSlowError
from graphmill.engine.runtime.isolation.process import in_background
from graphmill.engine.verify.onnx.mismatch import MAX_SHARE_OF_RANGE, MismatchError, is_large
from graphmill.engine.verify.onnx.reference import Reference
from graphmill.engine.verify.onnx.sensitivity import Sensitivity

_CASES_OF_LARGE_MODELS = 2
"""The runtime fuses the same nodes for every input, so a few cases show what it does."""
_QUANTIZERS = ("QuantizeLinear", "DynamicQuantizeLinear", "DequantizeLinear")

Errors = Mapping[str, Difference]
Outcome = list[Errors] | RunError
"""How a model's outputs differ from the reference on each of the first cases, or why the model does not run."""


class DefaultLevelError(MismatchError):
    """The result is wrong only when the runtime optimizes it."""


class DefaultLevel:
    """Judges results at the runtime's default level. The original is run there only if a result looks wrong."""

    def __init__(self, reference: Reference, sensitivity: Sensitivity) -> None:
        self._reference, self._sensitivity = reference, sensitivity

    def start(self, result: Model) -> Callable[[], Outcome] | None:
        """Begins to run a large result on another core. Returns a function that waits for the outcome.

        It runs a copy that links to the weights, which loads faster than the result's file and shares their memory.
        """
        return in_background(lambda: self.run(result)) if self._reference.uses_second_subprocess else None

    def run(self, model: Model, path: Path | None = None, name: str = "the result") -> Outcome:
        reference = self._reference
        cases = reference.cases[: _CASES_OF_LARGE_MODELS if reference.is_large else None]
        try:
            runner = reference.open(model, path=path, optimized=True, name=f"{name} with the runtime's optimizations")
            return [differences(case.outputs, runner.run(case.feed), reference.spec) for case in cases]
        except RunError as error:
            return type(error)(str(error))

    def judge(self, outcome: Outcome, accepted: Sequence[Sequence[Errors]]) -> list[JobWarning]:
        """Raises `DefaultLevelError` if the result goes wrong where the original does not. Otherwise returns warnings.

        `accepted` has, for each case, differences that rounding is known to cause.
        """
        if isinstance(outcome, OutOfMemoryError | TooSlowError):
            return []  # the stop has a warning of its own
        if isinstance(outcome, RunError):
            if isinstance(self._original, RunError) or any(map(self._suspects, self._original, accepted)):
                return [_warning(f"the original goes wrong, and the result does not run: {outcome}")]
            raise DefaultLevelError(
                f"with ONNX Runtime's optimizations, the original runs but not the result: {outcome}"
            )
        suspects = list(map(self._suspects, outcome, accepted))
        if not any(suspects):
            return []
        if isinstance(self._original, RunError):
            return [_warning(f"the result's outputs change, and the original does not run: {self._original}")]
        warnings = []
        for index, (errors, original) in enumerate(zip(suspects, self._original, strict=True)):
            moved = self._suspects(original, accepted[index])
            warnings += [_warning(f"output {name!r} changes in the original too") for name in errors if name in moved]
            self._require_rounding(index, {name: e for name, e in errors.items() if name not in moved}, original)
        return warnings[:1]

    def _require_rounding(self, index: int, errors: Errors, original: Errors) -> None:
        if errors := self._suspects(errors, [original]):
            try:
                self._sensitivity.measure([index])
            except StoppedError:
                return
            for error in self._suspects(errors, [self._sensitivity.by_case[index]]).values():
                what = f"with ONNX Runtime's optimizations, output {error.fault}"
                raise DefaultLevelError(what, self._reference.cases[index])

    def _suspects(self, errors: Errors, noises: Sequence[Errors]) -> Errors:
        """Returns the errors that neither a fused kernel's rounding nor one of these noises explains."""
        return {
            name: error
            for name, error in errors.items()
            if is_large(error)
            and not (self._is_quantized and error.of_range <= MAX_SHARE_OF_RANGE)
            and not any(error.is_within(noise[name]) for noise in noises if name in noise)
        }

    @cached_property
    def _original(self) -> Outcome:
        return self.run(self._reference.model, name="the original")

    @cached_property
    def _is_quantized(self) -> bool:
        """The runtime's integer kernels round differently from the float ops that they replace."""
        return any(node.op in _QUANTIZERS for node in self._reference.model.graph.all_nodes())


def _warning(finding: str) -> JobWarning:
    message = f"the verdict holds only with ONNX Runtime's optimizations off; with them, {finding}"
    return JobWarning(code="runtime_optimizations_differ", message=message)
