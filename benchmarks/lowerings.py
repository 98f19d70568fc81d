"""Lowers each case of ONNX's node test suite whose op has a lowering, and counts how the cases end.

python -m benchmarks.lowerings
"""

import sys
from collections import Counter

from benchmarks.tables import print_table
from tests.support.lowering import NPU, REFUSED, RIGHT, WRONG, cases_with_lowering, lower_case


def main() -> None:
    cases, rows, faults = cases_with_lowering(), [], []
    for title, target in (("Everything but the case's op", None), ("A typical accelerator", NPU)):
        outcomes = {case.name: lower_case(case, target) for case in cases}
        counts = Counter(outcome.partition(":")[0] for outcome in outcomes.values())
        rows.append((title, len(cases), counts[RIGHT], counts[REFUSED], counts[WRONG]))
        faults += [f"{name}: {outcome}" for name, outcome in outcomes.items() if outcome.startswith(WRONG)]
    print_table("Lowering ONNX's node tests", ("Target", "Cases", "Fits and is right", "Refused", "Wrong"), rows)
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
