import pytest

from tests.support.stateful import SQUARE, optimized, run, sketch

CHAIN = "in Data; v Variable; a MatMul in in; b Relu a; c Tanh b; set Assign v c"
REUSES = {"outputs": [SQUARE | {"inplace_input": 0}]}


def reused(text, outputs=None, **overrides):
    result = optimized(sketch(text, outputs, **overrides), "mark_in_place")
    assert result.fired == ({"mark_in_place"} if result.marks("inplace_input") else set())
    return result.marks("inplace_input")


def in_variable(text, outputs=None, **overrides):
    result = optimized(sketch(text, outputs, **overrides))
    marked = sorted(result.marks("assign_var_name"))
    assert ("carry_variable_writes" in result.fired) == (len(marked) > 1)
    return marked


def test_an_elementwise_op_reuses_the_first_input_that_it_can():
    assert reused("in Data; a Neg in; b Add in a") == {"b": 1}


def test_the_op_must_be_elementwise():
    assert reused("in Data; a Neg in; b Softmax a") == {}


@pytest.mark.parametrize("change", [{"dtype": "float16"}, {"shape": [1, 2]}])
def test_the_types_must_be_the_same(change):
    assert reused("in Data; a Neg in; b Add in a", a={"outputs": [SQUARE | change]}) == {}


def test_the_shape_must_be_known():
    open_ended = {"outputs": [SQUARE | {"shape": [-1, 2]}]}
    assert reused("in Data; a Neg in; b Relu a", a=open_ended, b=open_ended) == {}


def test_it_must_be_the_sole_reader():
    assert reused("in Data; a Neg in; b Relu a; c Softmax a") == {}
    assert reused("in Data; a Neg in; b Relu a", "a b") == {}
    assert reused("in Data; a Neg in; b Relu a; f If in", f={"subgraphs": {"then": sketch("c Softmax a")}}) == {}


@pytest.mark.parametrize("source", ["Data", "Const", "Variable", "Reshape in", "Identity in", "Assign v in"])
def test_the_input_must_be_a_buffer_that_was_computed(source):
    assert reused(f"in Data; v Variable; a {source}; b Relu a") == {}


def test_a_chain_computes_inside_the_variable():
    result = run(sketch(CHAIN))
    assert result.fired == {"remove_assigns", "mark_in_place", "carry_variable_writes"}
    assert result.marks("assign_var_name") == {"a": "v", "b": "v", "c": "v"}
    assert result["v"]["inputs"] == ["c:0"]
    assert (result.report.verification.status, result.report.verification.rolled_back) == ("passed", [])


def test_the_chain_ends_at_a_value_with_another_reader():
    assert in_variable(CHAIN, "set a") == ["b", "c"]


def test_the_first_write_waits_for_all_that_the_assign_did():
    result = optimized(sketch(f"{CHAIN} ^gate; gate Task; other Task", b={"op": "Add", "inputs": ["a", "other"]}))
    assert "carry_variable_writes" in result.fired
    assert sorted(result["a"]["after"]) == ["gate", "other"]
    assert result["b"]["after"] == result["c"]["after"] == []


def test_the_first_write_need_not_wait_for_plain_arithmetic():
    result = optimized(sketch(f"{CHAIN}; other Softmax in", b={"op": "Add", "inputs": ["a", "other"]}))
    assert "carry_variable_writes" in result.fired
    assert result.marks("assign_var_name")["a"] == "v"
    assert result["a"]["after"] == []


def test_the_chain_ends_where_waiting_would_make_a_cycle():
    assert in_variable(f"{CHAIN} ^gate; gate Task ^a") == ["b", "c"]


def test_the_chain_ends_where_the_old_value_is_still_needed():
    text = "in Data; old Variable; v Variable c; a Neg in; c Add a old"
    written = {"outputs": [SQUARE | {"assign_var_name": "v"}]}
    assert in_variable(text, c=written) == ["a", "c"]
    assert in_variable(text, c=written, old={"attrs": {"shared_name": "v"}}) == ["c"]


def test_a_mark_in_the_file_is_honoured_on_any_op():
    assert in_variable(CHAIN, c={"op": "Custom"}) == ["c"]
    assert in_variable(CHAIN, c={"op": "Custom", **REUSES}) == ["a", "b", "c"]


def test_a_mark_in_the_file_never_makes_a_shared_value_a_write():
    result = run(sketch(f"{CHAIN}; other Neg b", c=REUSES))
    assert "carry_variable_writes" not in result.fired
    assert result.marks("assign_var_name") == {"c": "v"}
    assert (result.report.verification.status, result.report.verification.rolled_back) == ("passed", [])


def test_a_buffer_that_is_reused_gains_no_reader():
    result = optimized(sketch("in Data; a Neg in; equal Neg in; b Relu a; c Softmax equal", b=REUSES))
    assert "merge_equal_nodes" not in result.fired
    assert result["c"]["inputs"] == ["equal:0"]
    result = optimized(sketch("in Data; copy Identity in; b Relu copy", b=REUSES))
    assert "bypass_identities" not in result.fired
    assert result["b"]["inputs"] == ["copy:0"]


def test_each_predecessor_of_a_chain_gets_one_edge():
    steps = "; ".join(f"gate{n} Task; r{n + 1} Tanh r{n} ^gate{n}" for n in range(50))
    result = optimized(sketch(f"r0 Data; v Variable; {steps}; set Assign v r50"))
    assert len(result["r1"]["after"]) == 50
    assert result.report.optimize.rules["remove_implied_control_edges"] == 49
