"""The lowerings of recurrent ops, loops and sequences."""

import pytest

from tests.support.lowering import EXACT_ACCELERATOR, lowered, refused, without
from tests.support.request_cases import with_weights

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def recurrent(op, attrs="", operands="w_b", steps=3, batch=2, weights="w_"):
    ways, rows = 2 if "bidirectional" in attrs else 1, 4 * GATES[op]
    state = f"float[{ways},{batch},4]"
    outputs = {"y": f"float[{steps},{ways},{batch},4]", "hn": state} | ({"cn": state} if op == "LSTM" else {})
    return with_weights(f"""<ir_version: 8, opset_import: ["" : 17]>
    g (float[{steps},{batch},5] x, {state} h, {state} c, float[{ways},{rows},5] {weights}w,
       float[{ways},{rows},4] {weights}r, float[{ways},{2 * rows}] w_b, float[{ways},12] w_p, int32[{batch}] given)
    => ({", ".join(f"{type} {name}" for name, type in outputs.items())})
    <int32[2] full = {{3, 3}}, int32[2] short = {{3, 2}}> {{
      {", ".join(outputs)} = {op}<hidden_size = 4 {attrs}>(x, {weights}w, {weights}r, {operands})
    }}""")


BOTH_WAYS = ', direction = "bidirectional"'


@pytest.mark.parametrize(
    ("op", "attrs", "operands"),
    [
        ("RNN", BOTH_WAYS + ', activations = ["Relu", "Tanh"]', 'w_b, "", h'),
        ("GRU", ', direction = "reverse"', '""'),
        ("GRU", BOTH_WAYS + ", clip = 0.5", "w_b, full, h"),
        ("GRU", BOTH_WAYS + ", linear_before_reset = 1", 'w_b, "", h'),
        ("GRU", ", linear_before_reset = 1", "w_b"),
        ("LSTM", "", '""'),
        ("LSTM", BOTH_WAYS, "w_b, full, h, c, w_p"),
        ("LSTM", ", clip = 0.5, input_forget = 1", 'w_b, "", "", c, w_p'),
        (
            "LSTM",
            ', activations = ["HardSigmoid", "Softsign", "Relu"], activation_alpha = [0.3], activation_beta = [0.4]',
            'w_b, "", h',
        ),
    ],
)
def test_recurrent_ops_fit_the_accelerator(op, attrs, operands):
    assert "lower_recurrent" in lowered(recurrent(op, attrs, operands), EXACT_ACCELERATOR, atol=1e-5).rules


def test_the_batch_and_the_weights_may_be_dynamic():
    lowered(recurrent("GRU", BOTH_WAYS, batch="N", weights="fed_"), without("GRU"), atol=1e-4)


@pytest.mark.parametrize(
    "changes",
    [{"steps": "T"}, {"operands": "w_b, short"}, {"operands": "w_b, given"}, {"attrs": ', activations = ["Elu"]'}],
)
def test_a_recurrent_op_that_cannot_be_unrolled_stays(changes):
    assert [row.op for row in refused(recurrent("RNN", **changes), without("RNN"))] == ["RNN"]


def test_the_longest_sequence_keeps_its_static_shapes():
    lowered(recurrent("RNN", steps=128), EXACT_ACCELERATOR, atol=1e-4)


def test_the_report_says_that_a_sequence_is_too_long():
    assert "128 steps" in refused(recurrent("RNN", steps=129), without("RNN"))[0].reason


def loop(count="three", condition="yes", again="Identity(c)"):
    return f"""
    g (float[2] x, int64 given) => (float[2] y, float[N,2] all)
    <int64 one = {{1}}, int64 three = {{3}}, int64 many = {{129}}, bool yes = {{1}}> {{
      y, all = Loop({count}, {condition}, x) <body = b (int64 i, bool c, float[2] h) => (bool d, float[2] n, float[2] s)
      <float[2] w = {{0.5, -2}}> {{
        d = {again}
        f = Cast<to = 1>(i)
        m = Mul(h, w)
        n = Add(m, f)
        s = Tanh(n)
      }}>
    }}"""


@pytest.mark.parametrize(
    ("changes", "turns"),
    [({}, 3), ({"condition": '""'}, 3), ({"count": '""', "again": "Less(i, one)"}, 2), ({"again": "Less(i, one)"}, 2)],
)
def test_a_loop_with_a_known_number_of_turns_is_unrolled(changes, turns):
    assert lowered(loop(**changes), EXACT_ACCELERATOR).ops.count("Tanh") == turns


@pytest.mark.parametrize(
    "changes",
    [
        {"count": "given"},
        {"count": "many"},
        {"count": '""'},
        {"again": "Less(i, given)"},
        {"condition": '""', "again": "Less(i, one)"},
    ],
)
def test_another_loop_stays(changes):
    assert [row.op for row in refused(loop(**changes), without("Loop"))] == ["Loop"]


def scan(steps):
    return f"""
    g (float[2] h, float[2,{steps}] x) => (float[2] y, float[2,{steps}] all) {{
      y, all = Scan(h, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
        scan_output_axes = [-1], scan_output_directions = [1],
        body = b (float[2] old, float[2] item) => (float[2] new, float[2] s) {{ new = Sub(item, old) s = Tanh(new) }}>
    }}"""


def test_a_scan_is_unrolled_if_its_length_is_static():
    assert "unroll_scan" in lowered(scan(3), EXACT_ACCELERATOR).rules
    refused(scan("T"), without("Scan"))


def sequence(body, rank=2):
    return f"""
    g (float[2,5] x, int64 given) => (float[{",".join("ABC"[:rank])}] y)
    <int64 two = {{2}}, int64 back = {{-1}}, int64 far = {{7}}, int64[2] sizes = {{1, 4}}> {{ {body} }}"""


@pytest.mark.parametrize(
    ("body", "rank"),
    [
        ("q = SplitToSequence<axis = -1>(x, two) y = SequenceAt(q, back)", 2),
        ("q = SplitToSequence<axis = 1>(x, sizes) r = SequenceErase(q) y = ConcatFromSequence<axis = 0>(r)", 2),
        ("q = SplitToSequence<axis = 1, keepdims = 0>(x) y = ConcatFromSequence<axis = 0, new_axis = 1>(q)", 2),
        (
            "n = Tanh(x) e = SequenceEmpty() q = SequenceInsert(e, x) r = SequenceInsert(q, n, back)"
            " y = ConcatFromSequence<axis = -1, new_axis = 1>(r)",
            3,
        ),
    ],
)
def test_sequences_with_known_members_go(body, rank):
    assert "lower_sequence" in lowered(sequence(body, rank), EXACT_ACCELERATOR).rules


@pytest.mark.parametrize("index", ["given", "far"])
def test_a_member_that_is_not_known_keeps_its_sequence(index):
    refused(sequence(f"q = SplitToSequence<axis = 1>(x, two) y = SequenceAt(q, {index})"), without("SequenceAt"))
