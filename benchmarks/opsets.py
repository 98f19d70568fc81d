"""Lowers each case of ONNX's node test suite to older opsets, and counts those that are right, refused or wrong.

python -m benchmarks.opsets [--opset N] [PART_OF_A_NAME...]
"""

import argparse
import warnings
from collections import Counter

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.test_case import TestCase
from onnx.reference import ReferenceEvaluator

from benchmarks.tables import print_table
from tests.support import judge
from tests.support.node_suite import node_cases
from tests.support.rewriting import run_spec

OPSETS = {17: 8, 13: 7, 11: 6}
"""Each opset with the IR version of its release."""
OUTCOMES = ("right", "refused", "already old enough", "cannot be judged", "wrong")


def suite_cases() -> list[TestCase]:
    """Returns the cases, without the copies in which an op is replaced by its definition."""
    return [case for case in node_cases() if "expanded" not in case.name]


def outcome_of(case: TestCase, opset: int) -> str:
    """Runs a job with verification off. A result is right if it passes the full checker and gives the expected output.

    A result that differs cannot be judged if the original misses the expected output too, as a random op does.
    """
    model, feed = _with_constant_operands(case)
    job = run_spec(model, {"verify": False, "target": {"opset": opset, "ir_version": OPSETS[opset]}})
    result, report = job.model, job.report
    if report.optimize.failed_rules:
        return "wrong"
    if not report.target.fits:
        return "refused" if any(row.node for row in report.target.unsupported) else "wrong"
    if result.opset_import == model.opset_import:
        return "already old enough"
    try:
        onnx.checker.check_model(result, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return "wrong"
    if _gives_expected(result, feed, case):
        return "right"
    return "wrong" if _gives_expected(model, feed, case) else "cannot be judged"


def _with_constant_operands(case: TestCase) -> tuple[onnx.ModelProto, dict]:
    """Makes the scalars and vectors after the first input constants, as axes and sizes are in real models."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    model.ir_version = max(model.ir_version, 4)
    feed = {info.name: _plain(data) for info, data in zip(model.graph.input, case.data_sets[0][0], strict=False)}
    for info in model.graph.input[1:]:
        if info.type.HasField("tensor_type") and info.name in feed and feed[info.name].ndim < 2:
            model.graph.initializer.append(numpy_helper.from_array(feed.pop(info.name), info.name))
            model.graph.input.remove(info)
    return model, feed


def _gives_expected(model: onnx.ModelProto, feed: dict, case: TestCase) -> bool:
    """Runs a model in ONNX Runtime, or in ONNX's reference implementation if the runtime cannot."""
    for load in (judge.session, ReferenceEvaluator):
        try:
            with warnings.catch_warnings(action="ignore"):
                outputs = load(model).run(None, feed)
        except Exception:  # neither library's errors have a narrower base class
            continue
        return _agree(outputs, list(case.data_sets[0][1]), case)
    return False


def _agree(actual: object, expected: object, case: TestCase) -> bool:
    if isinstance(expected, list):
        return len(actual) == len(expected) and all(_agree(a, e, case) for a, e in zip(actual, expected, strict=True))
    got, wanted = np.asarray(actual), np.asarray(_plain(expected))
    if wanted.dtype.kind in "OSUbiu" or got.shape != wanted.shape:
        return np.array_equal(got, wanted)
    rtol = max(case.rtol, 2**-6) if wanted.dtype.name == "bfloat16" else case.rtol  # as in ONNX's own test runner
    close = np.allclose(got.astype(float), wanted.astype(float), rtol, case.atol, equal_nan=True)
    return got.dtype == wanted.dtype and close


def _plain(data: object) -> object:
    if isinstance(data, onnx.TensorProto):
        return numpy_helper.to_array(data)
    return np.asarray(data) if isinstance(data, np.generic) else data


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="run only the cases whose name holds one of these")
    parser.add_argument("--opset", type=int, choices=OPSETS, action="append")
    arguments = parser.parse_args()
    cases = [case for case in suite_cases() if any(name in case.name for name in arguments.names or [""])]
    outcomes = {opset: {case.name: outcome_of(case, opset) for case in cases} for opset in arguments.opset or OPSETS}
    rows = [[opset, *map(Counter(found.values()).__getitem__, OUTCOMES)] for opset, found in outcomes.items()]
    print_table("ONNX's node tests at older opsets", ["Opset", *map(str.capitalize, OUTCOMES)], rows)
    for opset, found in outcomes.items():
        for outcome in OUTCOMES[-2:]:
            if names := [name for name in found if found[name] == outcome]:
                print(f"{outcome.capitalize()} at opset {opset}: {', '.join(names)}\n")


if __name__ == "__main__":
    main()
