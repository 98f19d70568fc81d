"""The search among lowerings. The lowerings here are the tests' own, so the built-in ones are skipped."""

import pytest

from graphmill.engine.passes import lowering, register
from graphmill.engine.rewrite import search
from graphmill.engine.rewrite.registry import all_rules, phase_of
from graphmill.engine.rewrite.rule import Phase
from tests.support.rewriting import parse, run_spec

ABS = "g (float[2,3] x) => (float[2,3] y) { [magnitude] y = Abs(x) }"


@lowering("Abs")
def abs_by_max(node, rewrite):
    return rewrite.op("Max", node.inputs[0], rewrite.op("Neg", node.inputs[0]))


@lowering("Abs")
def abs_by_relus(node, rewrite):
    (x,) = node.inputs
    return rewrite.op("Add", rewrite.op("Relu", x), rewrite.op("Relu", rewrite.op("Neg", x)))


@lowering("Abs")
def abs_nearly(node, rewrite):
    (x,) = node.inputs
    rewrite.approximate(1e-6, "Abs as a root")
    return rewrite.op("Sqrt", rewrite.op("Mul", x, x))


@lowering("Neg")
def neg_by_product(node, rewrite):
    return rewrite.op("Mul", node.inputs[0], rewrite.constant(-1, "float32"))


@lowering("Neg")
def neg_wrongly(node, rewrite):
    return rewrite.op("Sigmoid", node.inputs[0])


@lowering("Max", "Min")
def by_the_opposite(node, rewrite):
    negated = [rewrite.op("Neg", value) for value in node.inputs]
    return rewrite.op("Neg", rewrite.op("Min" if node.op == "Max" else "Max", *negated))


@lowering("Abs")
def abs_raising(node, rewrite):
    rewrite.op("Relu", node.inputs[0])
    raise RuntimeError("broken")


def lowered(ops, *rules, text=ABS, optimize=True, **conditions):
    built_in = [rule.name for rule in all_rules() if phase_of(rule) is Phase.LOWER]
    with register(*rules):
        spec = {"target": {"ops": ops.split(), **conditions}, "optimize": optimize and {"skip": built_in}}
        result = run_spec(parse(text), spec)
    assert result.report.verification.status == "passed"
    return result


def test_the_cheapest_lowering_that_fits_is_taken():
    result = lowered("Max Neg Relu Add", abs_by_relus, abs_by_max)
    assert (result.ops, result.rules) == (["Neg", "Max"], {"abs_by_max": 1})
    assert result.report.target.fits


def test_what_a_lowering_makes_is_lowered_in_turn():
    result = lowered("Mul Relu Add", abs_by_max, abs_by_relus, neg_by_product)
    assert result.rules == {"abs_by_relus": 1, "neg_by_product": 1}
    assert result.model.graph.node[-1].name == "magnitude"


def test_a_node_stays_if_no_lowering_fits_wholly():
    result = lowered("Neg", abs_by_max, by_the_opposite)
    assert (result.ops, len(result.model.graph.initializer)) == (["Abs"], 0)
    (row,) = result.report.target.unsupported
    assert (row.node, row.op, row.reason) == ("magnitude", "Abs", "target does not run Abs")


def test_a_search_that_runs_out_of_tries_keeps_the_best_so_far(monkeypatch):
    monkeypatch.setattr(search, "_MAX_TRIES", 3)
    result = lowered("Mul Relu Add", abs_by_relus, abs_by_max, neg_by_product, by_the_opposite)
    assert result.rules == {"abs_by_relus": 1, "neg_by_product": 1}


def test_an_exact_lowering_wins_over_a_cheaper_approximation():
    result = lowered("Sqrt Mul Relu Add Neg", abs_nearly, abs_by_relus, approximate=True)
    assert (result.rules, result.report.target.approximations) == ({"abs_by_relus": 1}, [])


def test_an_approximation_is_used_only_if_allowed():
    (row,) = lowered("Sqrt Mul", abs_nearly).report.target.unsupported
    assert row.help == "allow `approximate`"
    (used,) = lowered("Sqrt Mul", abs_nearly, approximate=True).report.target.approximations
    assert (used.node, used.op, used.rule, used.bound) == ("magnitude", "Abs", "abs_nearly", 1e-6)


def test_a_wrong_inner_lowering_is_rolled_back_alone():
    result = lowered("Max Mul Sigmoid", abs_by_max, neg_wrongly, neg_by_product)
    assert [found.rule for found in result.report.verification.rolled_back] == ["neg_wrongly"]
    assert result.ops == ["Mul", "Max"]


def test_a_lowering_that_raises_is_reported_and_the_next_is_used():
    result = lowered("Max Neg Relu", abs_raising, abs_by_max)
    assert (result.ops, list(result.report.optimize.failed_rules)) == (["Neg", "Max"], ["abs_raising"])


@pytest.mark.parametrize("optimize", [True, False])
def test_lowering_does_not_need_the_optimizer(optimize):
    text = "g (float[2] x) => (float[2] y) { a = Abs(x)  b = Abs(x)  y = Max(a, b, x) }"
    result = lowered("Max Neg", abs_by_max, text=text, optimize=optimize)
    assert result.report.target.fits
    assert result.ops.count("Neg") == (1 if optimize else 2)
