"""Decides which differences from the original's outputs are rounding errors, and which are faults.

Every comparison of ONNX models ends here: that of a result, of a new interface, and of any two models.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from graphmill.engine.runtime.compare import INFINITE, Difference, differences, first_fault, is_informative, widest
from graphmill.engine.runtime.runner import Runner
from graphmill.engine.runtime.seeding import is_random
from graphmill.engine.verify.errors import suppress_unless_stopped
from graphmill.engine.verify.onnx.reference import Errors, Reference
from graphmill.engine.workload.cases import Case

STRONG_JITTER = 32
"""Makes jitter as large as the error that a region may have. Smaller noise rarely crosses a quantization boundary."""
MAX_SHARE_OF_RANGE = 0.05
"""The share of its range by which rounding may move an output of a quantized or sensitive model."""
_SMALL_ERROR = 1e-3
"""Up to this relative error, it is enough that rounding explains the error. A larger one could hide a fault."""
_FEW_ELEMENTS = 1024
_TRIALS_FOR_FEW_ELEMENTS = 3
"""One trial may barely change a small output by chance."""


class Deviation(NamedTuple):
    """A tensor that is beyond the tolerance on one case."""

    case: int
    name: str
    error: Difference

    @property
    def is_large(self) -> bool:
        return self.error.relative > _SMALL_ERROR


def deviations(errors: Iterable[tuple[int, Errors]]) -> list[Deviation]:
    """`errors` pairs the index of each case with the errors on it."""
    return [Deviation(case, name, error) for case, found in errors for name, error in found.items() if error.fault]


def beyond(found: Iterable[Deviation], noise: Mapping[int, Errors]) -> list[Deviation]:
    """Returns the deviations that are much larger than the noise in the same tensor on the same case."""
    return [one for one in found if not one.error.is_within(noise.get(one.case, {}).get(one.name, Difference()))]


class Judgement(NamedTuple):
    faults: list[Deviation]
    """The deviations that rounding does not explain."""
    doubts: list[Deviation]
    """Those that rounding explains, but that are large enough to hide a fault."""


class Sensitivity:
    """Measures how far jitter moves the original's outputs, at most once for each case, and judges errors by that."""

    def __init__(self, reference: Reference) -> None:
        self._reference = reference
        self.noise: dict[int, Errors] = {}
        """How much jitter of the usual size changed each output, on the cases that had to be measured."""
        self._noise_by_gain = {1: self.noise, STRONG_JITTER: {}}

    def judge(
        self, errors: Sequence[Errors], check_regions: Callable[[list[int]], set[int]] = lambda cases: set()
    ) -> Judgement:
        """`errors` has an entry for each case. Rounding does not widen a tolerance that the user set.

        `check_regions` compares inner tensors on some cases, and returns those on which all rewritten regions agree.
        """
        reference, differing = self._reference, deviations(enumerate(errors))
        if reference.spec.has_tolerance:
            return Judgement(differing, [])
        large = [one for one in differing if one.is_large]
        # These cases need inner tensors whatever jitter shows. They go first, since that also checks our copy.
        first = set(range(len(errors))) if reference.outputs_hide_errors else {one.case for one in large}
        agreeing = check_regions(sorted(first))
        unconfirmed = self._unconfirmed(large)
        chaotic = self._chaotic([one for one in large if one.case in agreeing and one.name in unconfirmed])
        differing = [one for one in differing if (one.case, one.name) not in chaotic]
        left = self.unexplained(differing)
        # Jitter that changes an output's shape or labels does not bound its error.
        unbounded = [one for one in differing if self.noise[one.case].get(one.name, Difference()).flips]
        agreeing |= check_regions(sorted({one.case for one in (*left, *unbounded)} - first))
        faults = [one for one in left if one.case not in agreeing]
        faults += self.unexplained([one for one in left if one.case in agreeing], STRONG_JITTER)
        return Judgement(faults, [one for one in large if one.case not in agreeing or one.name in unconfirmed])

    def _unconfirmed(self, large: Sequence[Deviation]) -> set[str]:
        """Returns the outputs that are near the original's on no case that could show a fault."""
        too_far = {(one.case, one.name) for one in large if one.error.of_range > MAX_SHARE_OF_RANGE}

        def is_confirmed(name: str) -> bool:
            near = (case for index, case in enumerate(self._reference.cases) if (index, name) not in too_far)
            return any(is_informative(case.outputs[name]) for case in near)

        return {name for name in {one.name for one in large} if not is_confirmed(name)}

    def _chaotic(self, found: Sequence[Deviation]) -> set[tuple[int, str]]:
        """Takes deviations that cannot pass although their regions agree, and returns those that need no more jitter.

        If rounding explains an output's error on the smallest case, its finite errors on the others prove no fault.
        """
        cases, finite = self._reference.cases, [one for one in found if not one.error.flips]
        finite.sort(key=lambda one: sum(getattr(value, "size", 0) for value in cases[one.case].feed.values()))
        smallest = {one.name: one for one in reversed(finite)}
        calm = {one.name for one in self.unexplained(list(smallest.values()))}
        return {(one.case, one.name) for one in finite if one.name not in calm}

    def unexplained(self, found: Sequence[Deviation], gain: int = 1) -> list[Deviation]:
        """Returns the deviations that jitter does not explain. On a case that cannot be measured, it explains none.

        A run that is stopped neither excuses an error nor proves one, so its `StoppedError` is raised.
        """
        reference, noise = self._reference, self._noise_by_gain[gain]
        missing = sorted({one.case for one in found} - noise.keys())
        if missing and (runner := self._open(missing[0], gain)):
            random = is_random(reference.model)  # then each run must draw the numbers that the original's run did
            for index in range(missing[-1] + 1) if random else missing:
                case = reference.cases[index]
                few = any(isinstance(v, np.ndarray) and v.size < _FEW_ELEMENTS for v in case.outputs.values())
                trials = [_trial(runner, case) for _ in range(_TRIALS_FOR_FEW_ELEMENTS if few and not random else 1)]
                noise[index] = {name: widest([trial[name] for trial in trials]) for name in case.outputs}
        else:
            noise.update((index, {}) for index in missing)
        return beyond(found, noise)

    def _open(self, index: int, gain: int) -> Runner | None:
        reference = self._reference
        with suppress_unless_stopped():
            if self._copy_matches_file(index):
                return reference.open(reference.model, partial(reference.jitter.add_to, gain=gain))
        return None

    def _copy_matches_file(self, index: int) -> bool:
        """Returns whether our copy of the original computes what the user's file does, on one case.

        If it does not, a fault in our reader or writer would be taken for sensitivity. A copy that gives other outputs
        in every run is accepted, since such differences do come from the model.
        """
        reference = self._reference
        if not reference.is_users_file or index in reference.reproduced_cases:
            return True
        case, runner = reference.cases[index], reference.open(reference.model)
        outputs = runner.run(case.feed)
        return reference.confirm_copy(index, outputs) or bool(first_fault(outputs, runner.run(case.feed)))


def _trial(runner: Runner, case: Case) -> Errors:
    with suppress_unless_stopped():
        return differences(case.outputs, runner.run(case.feed))
    return dict.fromkeys(case.outputs, INFINITE)
