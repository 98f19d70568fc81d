"""Checks a result as it will be deployed: with ONNX Runtime's own optimizations on, and in real float16.

A correct rewrite can uncover a pattern that the runtime then fuses wrongly, or make a tensor that float16 cannot hold.
"""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from graphmill.engine.ir import Model
from graphmill.engine.report.warnings import JobWarning
from graphmill.engine.runtime.errors import OutOfMemoryError, RunError, StoppedError, TooSlowError
from graphmill.engine.runtime.real_float16 import round_to_float16
from graphmill.engine.runtime.seeding import is_random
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

_QUANTIZERS = ("QuantizeLinear", "DynamicQuantizeLinear", "DequantizeLinear")

Outcome = dict[int, Errors] | RunError
"""How a model's outputs differ from the reference on each case that was run, or why the model does not run."""


class DeploymentError(MismatchError):
    """The result is wrong only when it runs as it will be deployed."""


class Deployment:
    """One of the two ways to run a result. The original is run in that way only if a result looks wrong."""

    def __init__(self, reference: Reference, sensitivity: Sensitivity, *, real_float16: bool = False) -> None:
        self._reference, self._sensitivity, self._is_float16 = reference, sensitivity, real_float16
        self._way = "in real float16" if real_float16 else "with ONNX Runtime's optimizations"
        self.warnings: list[JobWarning] = []
        """What the last check found wrong with the runtime itself."""

    def run(self, model: Model, path: Path | None = None, name: str = "the result") -> Outcome:
        reference, edits = self._reference, [round_to_float16] if self._is_float16 else []
        cases = dict(enumerate(reference.cases))
        if reference.is_large and not edits:  # the runtime fuses the same nodes for every input, so two cases will do
            # In a random model, skipping a run would change what later ones draw.
            skips_samples = 0 < reference.samples < len(cases) and not is_random(reference.model)
            second = reference.samples if skips_samples else 1  # such as a decoder's next step
            cases = {at: case for at, case in cases.items() if at in (0, second)}
        try:
            runner = reference.open(model, *edits, path=path, optimized=not edits, name=f"{name} {self._way}")
            return {at: reference.differences(case.outputs, runner.run(case.feed)) for at, case in cases.items()}
        except RunError as error:
            return type(error)(str(error))

    def judge(self, outcome: Outcome, accepted: Sequence[Errors]) -> str | None:
        """Raises `DeploymentError` if the result goes wrong where the original does not. Returns any other doubt.

        `accepted` has, for each case, differences that are known to be rounding errors.
        """
        self.warnings = []
        try:
            finding = self._shared_fault(outcome, accepted)
        except StoppedError as error:
            return f"the check {self._way} could not finish: {error}"
        if finding is None or self._is_float16:
            return finding and f"{self._way}, {finding}"
        message = f"the result agrees only with ONNX Runtime's optimizations off; with them, {finding}"
        self.warnings = [JobWarning(code="runtime_optimizations_differ", message=message)]
        return message

    def _shared_fault(self, outcome: Outcome, accepted: Sequence[Errors]) -> str | None:
        """Returns what goes wrong in both models, if anything does."""
        if isinstance(outcome, OutOfMemoryError | TooSlowError):
            raise outcome
        suspects = [] if isinstance(outcome, RunError) else self._unexplained(outcome, accepted)
        if not suspects and not isinstance(outcome, RunError):
            return None
        if isinstance(original := self._original, RunError):
            return f"the result goes wrong, and the original does not run: {original}"
        moved = {(one.case, one.name) for one in self._unexplained(original, accepted)}
        if isinstance(outcome, RunError):
            if moved:
                return f"the original goes wrong, and the result does not run: {outcome}"
            raise DeploymentError(f"{self._way}, the original runs but not the result: {outcome}")
        # What float16 does to the original is the user's choice, so a result only has to be no worse.
        shared = [] if self._is_float16 else [one for one in suspects if (one.case, one.name) in moved]
        for one in beyond((one for one in suspects if one not in shared), original):
            raise DeploymentError(f"{self._way}, output {one.error.fault}", self._reference.cases[one.case].feed)
        return f"output {shared[0].name!r} changes in the original too" if shared else None

    def _unexplained(self, errors: dict[int, Errors], accepted: Sequence[Errors]) -> list[Deviation]:
        """Returns the deviations that are too large for rounding."""
        large = [one for one in deviations(errors.items()) if one.is_large]
        large = [one for one in large if not (self._is_quantized and one.error.of_range <= MAX_SHARE_OF_RANGE)]
        left = beyond(beyond(large, dict(enumerate(accepted))), self._sensitivity.noise)
        return self._sensitivity.unexplained(left, STRONG_JITTER)

    @cached_property
    def _original(self) -> Outcome:
        return self.run(self._reference.model, name="the original")

    @cached_property
    def _is_quantized(self) -> bool:
        """The runtime's integer kernels round differently from the float ops that they replace."""
        return any(node.op in _QUANTIZERS for node in self._reference.model.graph.all_nodes())
