"""How far rounding alone moves the original's outputs."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from graphmill.engine.runtime.compare import UNLIKE, Gap, first_fault, gaps, widest
from graphmill.engine.runtime.inputs.cases import Case
from graphmill.engine.runtime.runner import RunError, Runner
from graphmill.engine.runtime.seeding import is_random
from graphmill.engine.verify.onnx.reference import Reference
from graphmill.engine.verify.onnx.variants import add_jitter

_TRIALS, _FEW_ELEMENTS = 3, 1024


class Noise:
    """Runs the original with its arithmetic disturbed, once for each case that is asked about."""

    def __init__(self, reference: Reference, gain: int = 1) -> None:
        self._reference, self._gain = reference, gain
        self.by_case: dict[int, dict[str, Gap]] = {}

    def measure(self, indices: Sequence[int]) -> None:
        """Where it cannot be measured there is no noise, which excuses nothing."""
        reference = self._reference
        missing = [index for index in indices if index not in self.by_case]
        if not missing:
            return
        runner = self._open(reference.cases[missing[0]])
        if runner is None:
            self.by_case.update((index, {}) for index in missing)
            return
        in_one_order = is_random(reference.model)  # each run draws on from the one before
        for index in range(max(missing) + 1) if in_one_order else missing:
            case = reference.cases[index]
            few = any(isinstance(v, np.ndarray) and v.size < _FEW_ELEMENTS for v in case.outputs.values())
            trials = [_trial(runner, case) for _ in range(_TRIALS if few and not in_one_order else 1)]
            self.by_case[index] = {name: widest([trial[name] for trial in trials]) for name in case.outputs}

    def _open(self, case: Case) -> Runner | None:
        try:
            if self._copy_is_faithful(case):
                return self._reference.open(self._reference.model, partial(add_jitter, gain=self._gain))
        except RunError:
            pass
        return None

    def _copy_is_faithful(self, case: Case) -> bool:
        """A fault in our reader or writer must not be taken for noise. An op that never repeats itself may be."""
        if not self._reference.is_users_file:
            return True
        runner = self._reference.open(self._reference.model)
        outputs = runner.run(case.feed)
        return not first_fault(case.outputs, outputs) or bool(first_fault(outputs, runner.run(case.feed)))


def _trial(runner: Runner, case: Case) -> dict[str, Gap]:
    try:
        return gaps(case.outputs, runner.run(case.feed))
    except RunError:
        return dict.fromkeys(case.outputs, UNLIKE)
