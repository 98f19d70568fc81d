"""Judges the errors in a model's outputs by how far rounding moves the original's, without looking inside either."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from graphmill.engine.runtime.compare import Difference
from graphmill.engine.verify.onnx.mismatch import is_large
from graphmill.engine.verify.onnx.reference import Reference
from graphmill.engine.verify.onnx.sensitivity import Sensitivity


@dataclass
class Judgement:
    """The outputs that do not agree, each as the index of a case and the output's name."""

    faults: list[tuple[int, str]] = field(default_factory=list)
    """Those whose error rounding does not explain."""
    doubts: list[tuple[int, str]] = field(default_factory=list)
    """Those whose error rounding explains, although it is large."""


def judge_by_rounding(reference: Reference, errors: Sequence[Mapping[str, Difference]]) -> Judgement:
    """`errors` has an entry for each case. Rounding does not widen a tolerance that the user set."""
    differing = [(at, name, error) for at, found in enumerate(errors) for name, error in found.items() if error.fault]
    rounding, judgement = Sensitivity(reference), Judgement()
    if not reference.spec.has_tolerance:
        rounding.measure(list(dict.fromkeys(index for index, _, _ in differing)))
    for index, name, error in differing:
        if not error.is_within(rounding.by_case.get(index, {}).get(name, Difference())):
            judgement.faults.append((index, name))
        elif is_large(error):
            judgement.doubts.append((index, name))
    return judgement
