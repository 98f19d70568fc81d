import pytest

from tests.support.rewriting import declines, fires, parse, run_spec

CALLS = """<ir_version: 9, opset_import: ["" : 18, "local" : 1]>
g (float[N,2] x) => (float[N,2] y) {{ a = local.Wave(x)  y = local.Wave(a) }}
<domain: "local", opset_import: ["" : 18]>
Wave (v, bound) => (w) {{ s = Sin(v)  t = {middle}(s)  w = Clip(t, bound) }}"""


def body_of(result, op):
    node = next(node for node in result.model.graph.node if node.op_type == op)
    return next(attribute.g for attribute in node.attribute if attribute.HasField("g"))


def branching(condition, outputs="y"):
    return f"""g (float[N,4] x, bool given) => (float[N,4] y) <int64 four = {{4}}, int64 two = {{2}}> {{
      s = Shape(x)  first = Constant<value_int=0>()  last = Constant<value_int=1>()
      n = Gather(s, first)  m = Gather(s, last)  c = {condition}
      {outputs} = If(c) <then_branch = t () => (float[N,4] p) {{ i = Identity(x)  p = Sin(i) }},
                         else_branch = e () => (float[N,4] q) {{ q = Cos(x) }}> }}"""


@pytest.mark.parametrize(("condition", "op"), [("Equal(m, four)", "Sin"), ("Less(n, first)", "Cos")])
def test_an_if_decided_by_shapes_is_its_branch(condition, op):
    assert fires("inline_constant_if", branching(condition)).ops == [op]


@pytest.mark.parametrize("condition", ["Equal(n, two)", "Identity(given)"])
def test_an_undecided_if_stays_and_its_branches_are_optimized(condition):
    result = declines("inline_constant_if remove_impossible_branch", branching(condition))
    assert [node.op_type for node in body_of(result, "If").node] == ["Sin"]


def test_an_if_loses_unread_and_handed_through_outputs():
    result = fires(
        "remove_unused_if_outputs",
        """g (float[2] x, bool c) => (float[2] y) {
      unread, same, z = If(c) <
        then_branch = t () => (float[2] a, float[2] b, float[2] d) { a = Exp(x)  b = Identity(x)  d = Sin(x) },
        else_branch = e () => (float[2] f, float[2] h, float[2] i) { f = Tan(x)  h = Identity(x)  i = Cos(x) }>
      y = Add(same, z) }""",
    )
    assert [node.op_type for node in body_of(result, "If").node] == ["Sin"]


@pytest.mark.parametrize(("step", "carried"), [("Add(a, x)", 1), ("Add(a, b)", 2)])
def test_a_loop_keeps_only_the_values_that_a_result_depends_on(step, carried):
    result = fires(
        "remove_unused_loop_values",
        f"""g (float[2] x) => (float[2] y) <int64 trips = {{3}}> {{
      y, unread, scanned = Loop(trips, "", x, x) <body = step (int64 i, bool c, float[2] a, float[2] b) =>
          (bool c2, float[2] a2, float[2] b2, float[2] s) {{
        c2 = Identity(c)  a2 = {step}  b2 = Sin(b)  s = Exp(b) }}> }}""",
    )
    body = body_of(result, "Loop")
    assert (len(body.input), len(body.output)) == (2 + carried, 1 + carried)


def test_a_scan_loses_unread_states_and_outputs_with_their_directions():
    result = fires(
        "remove_unused_scan_values",
        """g (float[2] x, float[3,2] xs) => (float[3,2] y) {
      unread, skipped, y = Scan<num_scan_inputs=1, scan_output_directions=[0,1], body = step (float[2] a, float[2] e) =>
          (float[2] a2, float[2] s, float[2] t) { a2 = Add(a, e)  s = Exp(a)  t = Sin(e) }>(x, xs) }""",
    )
    assert [node.op_type for node in body_of(result, "Scan").node] == ["Sin"]


def test_a_carried_shape_that_grows_is_not_folded():
    result = declines(
        "fold_shapes",
        """g (float[2] x) => (int64[3,1] sizes) <int64 trips = {3}> {
      last, sizes = Loop(trips, "", x) <body = step (int64 i, bool c, float[K] a) =>
          (bool c2, float[M] a2, int64[1] n) {
        c2 = Identity(c)  a2 = Concat<axis=0>(a, x)  n = Shape(a) }> }""",
    )
    assert "Shape" in [node.op_type for node in body_of(result, "Loop").node]


def test_functions_are_inlined_only_when_that_gains_something():
    inlined = fires("inline_functions", CALLS.format(middle="Identity").replace("Clip(t, bound)", "Cos(t)"))
    kept = declines("inline_functions", CALLS.format(middle="Tan").replace("Clip(t, bound)", "Cos(t)"))
    assert (inlined.ops, len(inlined.model.functions)) == (["Sin", "Cos"] * 2, 0)
    assert (kept.ops, len(kept.model.functions)) == (["Wave"] * 2, 1)


def test_an_omitted_argument_stays_unconnected():
    assert "Wave" not in fires("inline_functions", CALLS.format(middle="Identity")).ops


@pytest.mark.parametrize(
    ("body", "fits"),
    [
        ("p = MatMul(x, column)", 3),
        ("p = Add(x, row)", 3),
        ("t = Transpose<perm=[0,2,1]>(x)  p = Conv(t, column3)", 3),
        ("p = Reshape(x, exact)", 3),
        ("p = Reshape(x, rest)", 3),
        ("s = Squeeze(x, last)  p = Unsqueeze(s, first)", 1),
    ],
)
def test_a_branch_that_cannot_run_at_the_pinned_size_goes(body, fits):
    model = parse(f"""g (float[1,2,N] x, bool c) => (float[?,?,?] y)
        <float[3,1] column = {{1,2,3}}, float[1,3,1] column3 = {{1,2,3}}, float[3] row = {{1,2,3}},
         int64[3] exact = {{1,3,2}}, int64[3] rest = {{1,-1,3}}, int64[1] first = {{0}}, int64[1] last = {{2}}> {{
        y = If(c) <then_branch = t () => (float[?,?,?] p) {{ {body} }},
                   else_branch = e () => (float[?,?,?] q) {{ q = Neg(x) }}> }}""")
    for size, ops in ((4, ["Neg"]), (fits, ["If"])):
        result = run_spec(model, {"input_shapes": {"x": [1, 2, size]}})
        assert (result.ops, result.report.verification.status) == (ops, "passed")
        assert ("remove_impossible_branch" in result.rules) == (size != fits)
        assert result.report.verification.rolled_back == []
