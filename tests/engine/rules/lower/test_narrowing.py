"""Narrowing and widening for a target that lacks a dtype."""

import numpy as np
import onnx
import pytest

from tests.support import judge
from tests.support.rewriting import parse, run_spec

NO_INT64 = {"dtypes": ["float32", "int32", "bool"]}


def narrowed(text, feeds=None, tolerance=1e-6, skip=(), **target):
    model = parse(text, 14)
    result = run_spec(model, {"verify": False, "target": NO_INT64 | target, "optimize": {"skip": list(skip)}})
    assert (result.report.optimize.failed_rules, result.report.optimize.looping_rules) == ({}, [])
    onnx.checker.check_model(result.model, full_check=True)
    assert judge.fault(model, result.model, feeds or judge.generated_feeds(model), tolerance) is None
    return result.report.target


def reasons(report):
    return " ".join(f"{row.reason} {row.help}" for row in report.unsupported)


PROVED = {
    "indices": """g (int32[N] ids) => (float[N] y) <float[4] table = {1, 2, 3, 4}, int64 two = {2}> {
        wide = Cast<to = 7>(ids)  moved = Add(wide, two)  y = Gather(table, moved) }""",
    "positions_from_a_mask": """g (bool[N,8] mask) => (float[N,8] y) <int64 axis = {1}, int64 one = {1}> {
        m = Cast<to = 7>(mask)  c = CumSum(m, axis)  p = Sub(c, one)  y = Cast<to = 1>(p) }""",
    "comparison": """g (int32[N] a, int32[N] b) => (bool[N] y) {
        p = Cast<to = 7>(a)  q = Cast<to = 7>(b)  m = Max(p, q)  y = Less(p, m) }""",
    "clipped_float": """g (float[N] x) => (float[N] y) <float low = {-9}, float high = {9}, int64 three = {3}> {
        c = Clip(x, low, high)  i = Cast<to = 7>(c)  d = Mod(i, three)  y = Cast<to = 1>(d) }""",
    "open_slice_end": """g (float[N,6] x, int32[1] skip) => (float[N,M] y)
        <int64[1] end = {9223372036854775807}, int64[1] axis = {1}> {
        start = Cast<to = 7>(skip)  y = Slice(x, start, end, axis) }""",
    "open_end_beside_a_computed_one": """g (float[N,6] x, int32[1] stop) => (float[A,B] y)
        <int64[1] open = {9223372036854775807}, int64[2] starts = {0, 0}> {
        end = Cast<to = 7>(stop)  ends = Concat<axis = 0>(open, end)  y = Slice(x, starts, ends) }""",
    "branches": """g (bool c, int32[N] ids) => (int32[N] y) {
        wide = Cast<to = 7>(ids)
        r = If(c) <then_branch = t () => (int64[N] a) { a = Add(wide, wide) },
                   else_branch = e () => (int64[N] b) { b = Neg(wide) }>
        y = Cast<to = 6>(r) }""",
    "constant_branch": """g (bool c, int32[2] ids) => (int32[2] y) {
        r = If(c) <then_branch = t () => (int64[2] a) { a = Cast<to = 7>(ids) },
                   else_branch = e () => (int64[2] b) { b = Constant<value_ints = [3, 4]>() }>
        y = Cast<to = 6>(r) }""",
    "scan": """g (int32[2] start, int32[3,2] rows) => (int32[2] y) {
        s = Cast<to = 7>(start)  r = Cast<to = 7>(rows)
        total = Scan(s, r) <num_scan_inputs = 1, body = b (int64[2] sum, int64[2] row) => (int64[2] next) {
            next = Add(sum, row) }>
        y = Cast<to = 6>(total) }""",
}


@pytest.mark.parametrize("name", PROVED)
def test_proved_ranges_are_narrowed_exactly(name):
    report = narrowed(PROVED[name])
    assert report.fits, report.unsupported
    assert report.approximations == []


UNPROVED = """g (int32[N] a, int32[N] b) => (float[N] y) {
    p = Cast<to = 7>(a)  q = Cast<to = 7>(b)  s = Add(p, q)  y = Cast<to = 1>(s) }"""


def test_an_unproved_range_stays_wide_and_says_what_would_help():
    largest = np.array([2**31 - 1], np.int32)
    report = narrowed(UNPROVED, [{"a": largest, "b": largest}])
    assert not report.fits
    assert "allow `approximate`" in reasons(report)


def test_an_unproved_range_is_listed_with_its_assumption():
    report = narrowed(UNPROVED, approximate=True)
    assert report.fits
    assert [(found.bound, found.description) for found in report.approximations] == [
        (None, "int64 becomes int32, assuming that 's' fits into int32")
    ]


OVERFLOWING = {
    "hash": """g (int32[N] ids) => (int32[N] y) <int64 offset = {50021}, int64 factor = {1000003}, int64 m = {1009}> {
        w = Cast<to = 7>(ids)  a = Add(w, offset)  h = Mul(a, factor)  r = Mod(h, m)  y = Cast<to = 6>(r) }""",
    "large_constant": """g (int32[N] ids) => (bool[N] y) <int64 limit = {4294967296}> {
        w = Cast<to = 7>(ids)  y = Less(w, limit) }""",
    "open_end_that_is_also_compared": """g (float[N,6] x, int32[1] stop) => (float[A,B] y, float[2] z)
        <int64[1] open = {9223372036854775807}, int64[2] starts = {0, 0}> {
        end = Cast<to = 7>(stop)  ends = Concat<axis = 0>(open, end)  y = Slice(x, starts, ends)
        z = Cast<to = 1>(ends) }""",
    "computed_slice_end": """g (float[N] x, int32[1] stop) => (float[M] y)
        <int64[1] zero = {0}, int64 k = {2147483647}> {
        w = Cast<to = 7>(stop)  end = Mul(w, k)  y = Slice(x, zero, end) }""",
    "rolling_hash": """g (int32 seed) => (float y) <int64 turns = {10}, bool go = {1}, int64 factor = {31}> {
        s = Cast<to = 7>(seed)
        h = Loop(turns, go, s) <body = b (int64 i, bool on, int64 old) => (bool more, int64 new) {
            more = Identity(on)  new = Mul(old, factor) }>
        y = Cast<to = 1>(h) }""",
}


@pytest.mark.parametrize("name", OVERFLOWING)
def test_a_plain_overflow_is_never_narrowed(name):
    report = narrowed(OVERFLOWING[name], approximate=True)
    assert not report.fits
    assert report.approximations == []
    assert "overflows int32" in reasons(report)


def test_ports_that_need_int64_keep_it():
    report = narrowed(
        """g (float[N,5] x) => (int64[N] y) <int64 one = {1}, int64 two = {2}> {
        best = ArgMax<axis = 1, keepdims = 0>(x)  a = Add(best, one)  b = Mul(a, a)  c = Mul(b, best)
        y = Div(c, two) }""",
        skip=["lower_reader_of_places"],
    )
    assert [row.op for row in report.unsupported] == ["ArgMax", "Cast", "Cast"]


def test_the_casts_of_io_types_disappear():
    model = parse("""g (int64[N] ids) => (float[N] y, int64[N] z) <float[3] table = {1, 2, 3}, int64 one = {1}> {
        z = Add(ids, one)  y = Gather(table, z) }""")
    result = run_spec(model, {"io_types": {"ids": "int32", "z": "int32"}, "target": NO_INT64})
    assert (result.ops, result.report.target.fits, result.report.verification.status) == (
        ["Add", "Gather"],
        True,
        "passed",
    )


DOUBLES = """g (float[N] x) => (float[N] y) <double k = {%s}> {
    d = Cast<to = 11>(x)  e = Exp(d)  s = Add(e, k)  y = Cast<to = 1>(s) }"""


def test_float64_is_narrowed_only_as_an_approximation():
    assert "allow `approximate`" in reasons(narrowed(DOUBLES % "0.1"))
    report = narrowed(DOUBLES % "0.1", approximate=True)
    assert report.fits
    assert [found.rule for found in report.approximations] == ["narrow_float64"]


def test_float64_with_a_constant_that_float32_lacks_stays():
    assert "outside the range of float32" in reasons(narrowed(DOUBLES % "1e-300", approximate=True))


def test_float16_is_widened():
    text = "g (float[N] x) => (float[N] y) { h = Cast<to = 10>(x)  t = Tanh(h)  y = Cast<to = 1>(t) }"
    assert narrowed(text, tolerance=2e-3).fits


def test_an_op_that_is_limited_to_other_dtypes_is_computed_in_a_wider_one():
    feeds = [{"a": np.array([100, -100], np.int8), "b": np.array([100, 7], np.int8)}]
    text = "g (int8[N] a, int8[N] b) => (int8[N] y) { y = Add(a, b) }"
    assert narrowed(text, feeds, dtypes=None, limits={"Add": {"dtypes": ["float32", "int32"]}}).fits
