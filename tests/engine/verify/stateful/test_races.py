import pytest

from graphmill.engine.verify.stateful.races import find_races
from tests.support.stateful import SQUARE, load, run, sketch


def races(text, **overrides):
    found = find_races(load(sketch(f"in Data; v Variable; {text}", **overrides)).graph).races
    return [(race.variable, race.write, race.other, race.kind) for race in found]


def test_a_job_reports_its_races_and_cannot_be_verified():
    report = run(sketch("in Data; v Variable; read Neg v; set Assign v in")).report
    assert report.state.model_dump() == {
        "variables": 1,
        "races": [{"variable": "v", "write": "set", "other": "read", "kind": "read"}],
        "complete": True,
    }
    assert report.verification.status == "inconclusive"
    assert "'set' writes 'v', and no edge orders it with 'read'" in report.verification.reason


@pytest.mark.parametrize(
    "text",
    [
        "a Neg v; b Relu v",
        "read Neg v; set Assign v read",
        "set Assign v in; gate NoOp ^set; read Neg v ^gate",
        "set Assign v in; read Neg set",
        "copy Identity v; set Assign v in ^copy; read Neg copy",
    ],
)
def test_ordered_accesses_do_not_race(text):
    assert races(text) == []


def test_two_writes_race():
    assert races("a Assign v in; b ScatterAdd v in in") == [("v", "a", "b", "write")]


def test_the_reader_of_a_view_reads_the_variable():
    assert races("view Reshape v; set Assign v in ^view; read Neg view") == [("v", "set", "read", "read")]


def test_an_optimizer_writes_its_moments_but_not_its_rate():
    text = "m Variable; rate Variable; step ApplyMomentum v m rate in in; a Neg m; b Neg rate"
    assert races(text) == [("m", "step", "a", "read")]


def test_nodes_that_share_a_name_are_one_variable():
    assert races("w Variable; set Assign w in; read Neg v", w={"attrs": {"shared_name": "v"}}) == [
        ("v", "set", "read", "read")
    ]


def test_a_marked_output_is_a_write():
    assert races("x Relu in; read Neg v", x={"outputs": [SQUARE | {"assign_var_name": "v"}]}) == [
        ("v", "x", "read", "read")
    ]


@pytest.mark.parametrize("body", ["p Data; set Assign p in", "set Assign v in"])
def test_a_write_in_a_subgraph_races_with_a_read_outside(body):
    call = {"subgraphs": {"f": sketch(body)}}
    assert races("call PartitionedCall v; read Neg v", call=call) == [("v", "set", "read", "read")]
    assert races("call PartitionedCall v; read Neg v ^call", call=call) == []


def test_one_race_is_found_among_many_ordered_accesses():
    steps = "; ".join(f"r{n} Neg v ^w{n}; w{n + 1} Assign v r{n}" for n in range(100))
    assert races(f"w0 Assign v in; {steps}") == []
    assert {race[2] for race in races(f"w0 Assign v in; {steps}; late Relu v ^w99")} == {"late"}
