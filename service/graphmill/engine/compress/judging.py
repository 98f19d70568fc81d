"""Compares a candidate's outputs with the original's, and says how much of the budget it uses."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import sqrt
from statistics import fmean, pstdev

import numpy as np

from graphmill.engine.cost.testbed import Testbed
from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.report.warnings import JobWarning
from graphmill.engine.runtime.agreement import Agreement, cosine, cosines_without_offsets, measure_agreement
from graphmill.engine.runtime.errors import RunError, StoppedError
from graphmill.engine.runtime.runner import Runner, Values
from graphmill.engine.runtime.stored_values import run_into_file
from graphmill.engine.spec.compress import CompressSpec
from graphmill.engine.workload.cases import Case

ROUNDING = 1e-9
"""Two float models that compute the same can lose this much cosine to rounding, so no budget is tighter."""


@dataclass(frozen=True)
class Score:
    samples: Sequence[Agreement]

    @property
    def cosines(self) -> dict[str, list[float]]:
        """The cosine of each float output on each sample."""
        names = dict.fromkeys(name for sample in self.samples for name in sample.cosines)
        return {name: [sample.cosines[name] for sample in self.samples if name in sample.cosines] for name in names}

    @property
    def cosine(self) -> float | None:
        """The mean cosine of the worst output."""
        return min(map(fmean, self.cosines.values()), default=None)

    @property
    def top1(self) -> float | None:
        positions = sum(sample.positions for sample in self.samples)
        return sum(sample.equal_argmaxes for sample in self.samples) / positions if positions else None

    def load(self, spec: CompressSpec, unseen: int = 0) -> float:
        """Returns the share of the budget that is used. It grows about as the squared error does.

        With `unseen`, it adds the standard error by which that many other samples could score worse.
        """
        margin = sqrt(1 / len(self.samples) + 1 / unseen) if unseen else 0
        allowed = max(1 - spec.min_cosine, ROUNDING)
        loads = [(1 - fmean(found) + margin * pstdev(found)) / allowed for found in self.cosines.values()]
        loads += [(1 - found) / allowed for found in self._cosines_across_samples()]
        if spec.min_top1 is not None and (top1 := self.top1) is not None:
            spread = pstdev(sample.equal_argmaxes / sample.positions for sample in self.samples if sample.positions)
            loads.append(((1 - top1 + margin * spread) / (1 - spec.min_top1 + ROUNDING)) ** 2)
        return max(loads, default=0)

    def _cosines_across_samples(self) -> Iterator[float]:
        """Yields a cosine for each output that is a single number, with all samples as one vector."""
        for name in dict.fromkeys(name for sample in self.samples for name in sample.numbers):
            yield (
                cosine(*np.transpose([sample.numbers[name] for sample in self.samples if name in sample.numbers])) or 0
            )


class Judge:
    """Holds the original's outputs on some feeds, in files."""

    def __init__(self, testbed: Testbed, original: Runner, feeds: Sequence[Values]) -> None:
        folder, outputs = testbed.scratch.absolute(), [slot.name for slot in testbed.original.graph.output_slots]
        try:
            self._cases = [Case(feed, original.apply(run_into_file, feed, folder, outputs)) for feed in feeds]
        except StoppedError:
            raise
        except RunError as error:
            raise InvalidSpecError(f"samples: the original model fails on one of them: {error}") from None

    def score(self, candidate: Runner, most: int | None = None) -> Score:
        return Score([candidate.apply(measure_agreement, case.feed, case.outputs) for case in self._cases[:most]])

    def offset_warnings(self, candidate: Runner, spec: CompressSpec) -> Iterator[JobWarning]:
        """Yields a warning for each output that keeps the cosine only thanks to an offset, as GPT-2's logits can."""
        if spec.min_top1 is not None:
            return
        samples = [candidate.apply(cosines_without_offsets, case.feed, case.outputs) for case in self._cases]
        for name in dict.fromkeys(name for sample in samples for name in sample):
            if (centred := fmean(sample.get(name, 1) for sample in samples)) < spec.min_cosine:
                message = (
                    f"The cosine flatters the output {name!r}, whose values share a large offset. Without the mean "
                    f"over its last axis, the cosine is {centred:.4f}. Set compress.min_top1, or raise min_cosine."
                )
                yield JobWarning(code="offset_hides_error", message=message)
