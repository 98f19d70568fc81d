"""Measures how much the original's outputs change when its arithmetic is rounded differently."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from graphmill.engine.runtime.compare import INFINITE, Difference, differences, first_fault, widest
from graphmill.engine.runtime.errors import StoppedError
from graphmill.engine.runtime.runner import RunError, Runner
from graphmill.engine.runtime.seeding import is_random
from graphmill.engine.verify.onnx.reference import Reference
from graphmill.engine.workload.cases import Case

_FEW_ELEMENTS = 1024
_TRIALS_FOR_FEW_ELEMENTS = 3
"""One trial may barely change a small output by chance."""


class Sensitivity:
    """Runs the original with jitter. Each case is measured at most once."""

    def __init__(self, reference: Reference, gain: int = 1) -> None:
        self._reference, self._gain = reference, gain
        self.by_case: dict[int, dict[str, Difference]] = {}
        """How much jitter changed each output, by the index of the case."""

    def measure(self, indices: Sequence[int]) -> None:
        """Adds these cases to `by_case`. A case that cannot be measured gets an empty entry, which excuses no error.

        A run that is stopped neither excuses an error nor proves one, so its `StoppedError` is raised.
        """
        reference = self._reference
        missing = [index for index in indices if index not in self.by_case]
        if not missing:
            return
        runner = self._open(missing[0])
        if runner is None:
            self.by_case.update((index, {}) for index in missing)
            return
        random = is_random(reference.model)  # then each run must draw the numbers that the original's run did
        for index in range(max(missing) + 1) if random else missing:
            case = reference.cases[index]
            few = any(isinstance(v, np.ndarray) and v.size < _FEW_ELEMENTS for v in case.outputs.values())
            trials = [_trial(runner, case) for _ in range(_TRIALS_FOR_FEW_ELEMENTS if few and not random else 1)]
            self.by_case[index] = {name: widest([trial[name] for trial in trials]) for name in case.outputs}

    def _open(self, index: int) -> Runner | None:
        reference = self._reference
        try:
            if self._copy_matches_file(index):
                return reference.open(reference.model, partial(reference.jitter.add_to, gain=self._gain))
        except StoppedError:
            raise
        except RunError:
            pass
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


def _trial(runner: Runner, case: Case) -> dict[str, Difference]:
    try:
        return differences(case.outputs, runner.run(case.feed))
    except StoppedError:
        raise
    except RunError:
        return dict.fromkeys(case.outputs, INFINITE)
