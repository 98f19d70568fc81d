"""One graph where the Assign goes, and for each condition that same graph with only that condition broken."""

import pytest

from tests.support.stateful import SQUARE, optimized, run, sketch

BASE = "in Data; v Variable; x Relu in; set Assign v x"


def removed(graph):
    result = optimized(graph, "remove_assigns")
    assert ("set" in result.names) == (result.marks("assign_var_name").get("x") != "v")
    assert result.fired == (set() if "set" in result.names else {"remove_assigns"})
    return "set" not in result.names


@pytest.mark.parametrize("op", ["Variable", "VariableV2"])
def test_the_producer_writes_into_the_variable(op):
    result = run(sketch(f"{BASE}; use Neg set; later Tanh in ^set", "set use later", v={"op": op}))
    assert result.fired == {"remove_assigns"}
    assert result.names == ["in", "later", "use", "v", "x"]
    assert result["v"]["inputs"] == ["x:0"]
    assert result.marks("assign_var_name") == {"x": "v"}
    assert result["use"]["inputs"] == ["v:0"]
    assert result["later"]["after"] == ["v"]
    assert result.graph["outputs"] == ["v:0", "use:0", "later:0"]
    assert (result.report.verification.status, result.report.verification.rolled_back) == ("passed", [])


def test_an_assign_that_no_output_needs_still_writes():
    result = run(sketch(BASE, "in"))
    assert result.fired == {"remove_assigns"}
    assert result["v"]["inputs"] == ["x:0"]


def test_the_target_must_be_a_variable():
    assert removed(sketch(BASE))
    assert not removed(sketch(BASE, v={"op": "Data"}))


def test_the_variable_must_have_no_data_input():
    assert not removed(sketch(f"{BASE}; first Neg in", v={"inputs": ["first"]}))


@pytest.mark.parametrize(
    "source",
    ["Data", "Const", "Variable", "Reshape in", "Identity in", "Squeeze in", "Enter in", "AssignAdd w in", "Task w"],
)
def test_the_value_must_own_its_buffer(source):
    assert not removed(sketch(f"in Data; w Variable; v Variable; x {source}; set Assign v x"))


def test_an_unknown_op_owns_its_buffer_unless_it_says_otherwise():
    assert removed(sketch(BASE, x={"op": "Task"}))
    assert not removed(sketch(BASE, x={"op": "Task", "attrs": {"reference": True}}))


@pytest.mark.parametrize("read", ["x", "v"])
def test_the_assign_must_be_the_only_reader(read):
    assert not removed(sketch(f"{BASE}; other Neg {read}"))
    assert not removed(sketch(BASE, f"set {read}"))
    body = sketch(f"inner Neg {read}")
    assert not removed(sketch(f"{BASE}; call PartitionedCall", call={"subgraphs": {"f": body}}))


def test_another_node_for_the_same_variable_is_a_reader():
    assert not removed(sketch(f"{BASE}; same Variable; other Neg same", same={"attrs": {"shared_name": "v"}}))


def test_an_assign_in_a_subgraph_leaves_an_outer_variable_alone():
    body = sketch("x Relu in; set Assign v x")
    result = optimized(sketch("in Data; v Variable; call If in", call={"subgraphs": {"f": body}}), "remove_assigns")
    assert result.report.optimize.rules == {}


def test_an_assign_is_removed_inside_a_subgraph():
    result = optimized(sketch("call PartitionedCall", call={"subgraphs": {"f": sketch(BASE)}}), "remove_assigns")
    assert result.fired == {"remove_assigns"}
    assert [node["name"] for node in result["call"]["subgraphs"]["f"]["nodes"]] == ["in", "x", "v"]


@pytest.mark.parametrize("change", [{"dtype": "float16"}, {"dtype": None}, {"shape": [4]}, {"shape": None}])
def test_the_types_must_be_known_to_agree(change):
    assert not removed(sketch(BASE, x={"outputs": [SQUARE | change]}))


@pytest.mark.parametrize("unknown", [{"shape": [-1, 2]}, {"dtype": None}])
def test_two_unknowns_are_not_known_to_agree(unknown):
    open_ended = {"outputs": [SQUARE | unknown]}
    assert not removed(sketch(BASE, x=open_ended, v=open_ended))


@pytest.mark.parametrize(
    ("dialect", "validates", "shape", "expected"),
    [
        ("tensorflow", True, None, True),
        ("tensorflow", False, None, False),
        ("tensorflow", True, [3], False),
        ("ge", True, None, False),
    ],
)
def test_tensorflow_promises_the_shape_when_it_validates_it(dialect, validates, shape, expected):
    graph = sketch(BASE, x={"outputs": [{"shape": shape}]}, set={"attrs": {"validate_shape": validates}})
    assert removed(graph | {"dialect": dialect}) == expected


@pytest.mark.parametrize(
    "text",
    [
        "x Relu in; gate Task ^x; set Assign v x ^gate",
        "x Pair in; gate Neg x:1; set Assign v x ^gate",
        "x Relu in ^v; set Assign v x",
        "gate Task ^v; x Relu gate; set Assign v x",
        "gate Task ^v; x Relu in; set Assign v x ^gate",
    ],
)
def test_no_cycle_may_result(text):
    assert not removed(sketch(f"in Data; v Variable; {text}"))


def test_a_cycle_is_found_along_a_long_path():
    path = "; ".join(f"g{n + 1} Task ^g{n}" for n in range(3000))
    assert not removed(sketch(f"{BASE} ^g3000; g0 Task ^x; {path}"))
    assert removed(sketch(f"{BASE} ^g3000; g0 Task; side Task ^x; {path}"))


def test_what_preceded_the_assign_precedes_the_write():
    result = optimized(sketch(f"{BASE} ^a ^x; a Task; b Task", v={"after": ["b"]}), "remove_assigns")
    assert result.fired == {"remove_assigns"}
    assert sorted(result["x"]["after"]) == ["a", "b"]


def test_a_write_in_one_branch_of_a_switch_stays():
    text = f"{BASE} ^taken; p Data; branch Switch in p; taken Identity branch:1"
    assert not removed(sketch(text))
    assert removed(sketch(text, branch={"op": "Pair"}))


def test_a_value_is_written_into_one_variable_only():
    graph = sketch(f"{BASE}; w Variable", x={"outputs": [SQUARE | {"assign_var_name": "w"}]})
    assert not removed(graph)


@pytest.mark.parametrize(
    "change",
    [
        {"set": {"outputs": [SQUARE | {"assign_var_name": "w"}]}},
        {"set": {"inputs": ["v", "x", "in"]}},
        {"set": {"outputs": [SQUARE, SQUARE]}},
        {"set": {"subgraphs": {"f": sketch("inner Task")}}},
        {"v": {"outputs": [SQUARE, SQUARE]}},
    ],
    ids=["writes on", "third input", "second output", "subgraph", "variable with two outputs"],
)
def test_an_assign_that_does_more_than_assign_stays(change):
    assert not removed(sketch(f"{BASE}; w Variable", **change))
