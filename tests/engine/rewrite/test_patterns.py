import pytest

from graphmill.engine.passes import register, rule
from graphmill.engine.rewrite.patterns import Const, Scalar, Var, op, variables
from tests.support.rewriting import parse, run_spec

x, y, axis = variables("x y axis")
CONSTANTS = "<float two = {2}, float[1,1,1] deep = {2}, float[3] row = {1,2,3}, int64[1] last = {-1}>"


def matches(pattern, body, outputs="float[2,3] out", opset=18):
    """Returns the bindings of each distinct match, with values and nodes given by name."""
    found = []

    @rule(pattern)
    def record(rewrite, x=None, y=None, axis=None, k=None):
        given = {"x": x, "y": y, "axis": axis, "k": k}
        named = {key: getattr(content, "name", content) for key, content in given.items() if content is not None}
        if named not in found:
            found.append(named)

    model = parse(f"g (float[2,3] a, float[2,3] b) => ({outputs}) {CONSTANTS} {{ {body} }}", opset)
    with register(record):
        result = run_spec(model, {"verify": False, "optimize": {"only": ["record"]}})
    assert result.report.optimize.failed_rules == {}
    return found


def test_only_commutative_operands_match_in_either_order():
    assert matches(op.Sin(x) * y, "s = Sin(a)  out = Mul(b, s)") == [{"x": "a", "y": "b"}]
    assert matches(op.Sin(x) - y, "s = Sin(a)  out = Sub(b, s)") == []
    assert matches(x + y, "out = Add(a, b)") == [{"x": "a", "y": "b"}, {"x": "b", "y": "a"}]


def test_a_variable_matches_one_value_wherever_it_stands():
    assert matches(op.Sin(x) * x, "s = Sin(a)  out = Mul(s, a)") == [{"x": "a"}]
    assert matches(op.Sin(x) * x, "s = Sin(a)  out = Mul(s, b)") == []


def test_one_pattern_object_matches_one_node():
    sine = op.Sin(x)
    assert matches(sine / op.Cos(sine), "s = Sin(a)  c = Cos(s)  out = Div(s, c)") == [{"x": "a"}]
    assert matches(sine / op.Cos(sine), "s = Sin(a)  t = Sin(a)  c = Cos(t)  out = Div(s, c)") == []


def test_an_inner_node_has_no_other_reader_unless_it_is_shared():
    body, outputs = "e = Exp(a)  s = Sin(e)  out = Cos(s)", "float[2,3] out, float[2,3] s, float[2,3] e"
    assert matches(op.Cos(op.Sin(x)), body, outputs) == []
    assert matches(op.Cos(op.Sin(op.Exp(x)).shared()), body, outputs) == [{"x": "a"}]


def test_a_number_matches_a_constant_that_adds_no_dims():
    assert matches(x * 2, "out = Mul(two, a)") == [{"x": "a"}]
    assert matches(x * 3, "out = Mul(two, a)") == []
    assert matches(x * Scalar("k"), "out = Mul(a, two)") == [{"x": "a", "k": 2.0}]
    assert matches(x * Scalar("k"), "out = Mul(a, row)") == []
    assert matches(x * Scalar("k"), "out = Mul(a, deep)", "float[1,2,3] out") == []
    assert matches(x * Const("k"), "out = Mul(row, a)") == [{"x": "a", "k": "row"}]


@pytest.mark.parametrize(("opset", "body"), [(13, "out = ReduceMax<axes=[-1]>(a)"), (18, "out = ReduceMax(a, last)")])
def test_an_operand_matches_in_the_form_of_any_opset_and_attributes_have_their_defaults(opset, body):
    assert matches(op.ReduceMax(x, axes=[axis], keepdims=1), body, "float[2,1] out", opset) == [{"x": "a", "axis": 1}]
    assert matches(op.ReduceMax(x, axes=[axis], keepdims=0), body, "float[2,1] out", opset) == []


def test_further_inputs_must_be_allowed():
    assert matches(op.Clip(x), "out = Clip(a, two)") == []
    assert matches(op.Clip(x, ...), "out = Clip(a, two)") == [{"x": "a"}]
    assert matches(op.Clip(x, y), "out = Clip(a)") == []
    assert matches(op.Clip(x, Var("y", optional=True)), "out = Clip(a)") == [{"x": "a", "y": ""}]


def test_alternatives_and_named_parts():
    pattern = op.Cos((op.Sin(x).node("k") | op("Exp", "Log")(x)).named("y"))
    assert matches(pattern, "[sine] s = Sin(a)  out = Cos(s)") == [{"x": "a", "y": "s", "k": "sine"}]
    assert matches(pattern, "s = Log(a)  out = Cos(s)") == [{"x": "a", "y": "s"}]


def test_a_declined_match_is_undone_before_the_next_one_is_offered():
    @rule(x + y)
    def keep_b(rewrite, node, x):
        rewrite.replace(node, [rewrite.op("Sin", x)])
        return x.name == "b"

    with register(keep_b):
        result = run_spec(parse("g (float[2] a, float[2] b) => (float[2] y) { y = Add(a, b) }"), {"verify": False})
    assert [(node.op_type, node.input) for node in result.model.graph.node] == [("Sin", ["b"])]
