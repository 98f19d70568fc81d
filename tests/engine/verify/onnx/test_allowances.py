"""Verification allows for the bound of an approximation, and for no more."""

import pytest

from graphmill.engine.passes import lowering, register
from tests.support.rewriting import parse, run_spec

BOUND = 1e-4
MODELS = {
    "alone": "g (float[8,64] x) => (float[8,64] y) { y = Cosh(x) }",
    "summed": "g (float[8,64] x) => (float[8,1] y) { c = Cosh(x)  m = Sub(c, x)  y = ReduceMean<axes=[1]>(m) }",
    "in a function": """<ir_version: 8, opset_import: ["" : 13, "own" : 1]>
        g (float[8,64] x) => (float[8,64] y) { y = own.F(x) }
        <domain: "own", opset_import: ["" : 13]> F (v) => (w) { c = Cosh(v)  w = Sub(c, v) }""",
}


def lowered(text, error, bound):
    @lowering("Cosh")
    def cosh_nearly(node, rewrite):
        rewrite.approximate(bound, "Cosh with an offset")
        sinh = rewrite.op("Sinh", node.inputs[0])
        exact = rewrite.op("Sqrt", rewrite.op("Add", rewrite.op("Mul", sinh, sinh), rewrite.constant(1, "float32")))
        return rewrite.op("Add", exact, rewrite.constant(error, "float32"))

    target = {"ops": ["Sinh", "Sqrt", "Add", "Sub", "Mul", "ReduceMean"], "approximate": True}
    with register(cosh_nearly):
        return run_spec(parse(text, 13), {"target": target}).report


@pytest.mark.parametrize("name", MODELS)
def test_an_error_within_the_bound_passes(name):
    report = lowered(MODELS[name], 0.9 * BOUND, BOUND)
    assert (report.verification.status, report.verification.rolled_back, report.target.fits) == ("passed", [], True)


@pytest.mark.parametrize("name", ["alone", "summed"])
@pytest.mark.parametrize(("error", "bound"), [(3 * BOUND, BOUND), (0.9 * BOUND, None)])
def test_an_error_beyond_the_bound_is_rolled_back(name, error, bound):
    report = lowered(MODELS[name], error, bound)
    assert [found.rule for found in report.verification.rolled_back] == ["cosh_nearly"]
    assert (report.target.fits, report.target.approximations) == (False, [])
