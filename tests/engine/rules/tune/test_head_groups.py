import numpy as np
import pytest

from tests.support.sketch import sketch
from tests.support.tuning import ONE_THREAD, ORT, tuned

RULE = "stack_grouped_queries"
CACHE = "float[N,4,P,2] pk, float[N,4,P,6] pv"
FLAT = f"float[N,S,3] x, float[N,S,8] k, float[N,S,24] v, {CACHE}, float[N,1,S,T] m, float[N,S,1] c"
BY_HEADS = f"float[N,12,S,2] q, float[N,4,S,2] k, float[N,4,S,6] v, {CACHE}, float[S,T] m"
QUERY = "q = MatMul(x, W[3,24])"
ATTEND = "a, y1, y2 = Attention<q_num_heads=12, kv_num_heads=4>(q, k, v, m, pk, pv)"
PROJECT = "y = MatMul(a, P[72,5])"
WHOLE = f"{QUERY}; {ATTEND}; {PROJECT}"
ROTATED = "p = MatMul(x, W[3,24]); b = Add(W[24], p); q = RotaryEmbedding<num_heads={}>(b, c, c)"
HEADS_ATTEND = "y, y1, y2 = Attention(q, k, v, m, pk, pv)"


def feed_of(inputs, past, new):
    rng, sizes = np.random.default_rng(0), {"N": 2, "P": past, "S": new, "T": past + new}
    declared = (item.removeprefix("float[").split("] ") for item in inputs.split(", "))
    shapes = {name: [int(sizes.get(dim, dim)) for dim in dims.split(",")] for dims, name in declared}
    return {name: rng.standard_normal(shape, "float32") for name, shape in shapes.items()}


def rules_of(inputs, body, spec=ORT):
    feeds = [feed_of(inputs, past, new) for past, new in ((3, 1), (0, 4), (2, 2))]
    return tuned(sketch(inputs, body, 23, feed=feeds[0]), spec, feeds).rules


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        (FLAT, WHOLE),
        (FLAT, WHOLE.replace(" m,", ' "",')),
        (FLAT, f"{ROTATED.format(12)}; {ATTEND}; {PROJECT}"),
        (BY_HEADS, HEADS_ATTEND),
    ],
)
def test_the_heads_of_a_group_become_rows(inputs, body):
    assert RULE in rules_of(inputs, body)


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        (FLAT, f"{WHOLE}; z = Abs(q)"),
        (FLAT, f"{WHOLE}; z = Abs(a)"),
        (FLAT, f"p = MatMul(x, W[3,24]); q = Tanh(p); {ATTEND}; {PROJECT}"),
        (FLAT, f"p = MatMul(x, W[3,24]); q = Add(p, c); {ATTEND}; {PROJECT}"),
        (FLAT.replace("S,1] c", "S,4] c"), f"{ROTATED.format(3)}; {ATTEND}; {PROJECT}"),
        (FLAT, WHOLE.replace("<q_num", "<is_causal=1, q_num")),
        (FLAT.replace("N,1,S,T", "N,12,S,T"), WHOLE),
        (BY_HEADS.replace("N,12", "N,4"), HEADS_ATTEND),
        (BY_HEADS.replace("N,4", "N,2"), HEADS_ATTEND),  # two heads would leave threads idle
    ],
)
def test_other_attention_stays(inputs, body):
    assert RULE not in rules_of(inputs, body)


def test_on_one_thread_any_number_of_heads_will_do():
    assert RULE in rules_of(BY_HEADS.replace("N,4", "N,2"), HEADS_ATTEND, ONE_THREAD)


def test_other_runtimes_keep_their_heads():
    assert RULE not in rules_of(BY_HEADS, HEADS_ATTEND, {"target": {"name": "device"}})


def test_reordered_weights_need_no_size_budget():
    wide = WHOLE.replace("W[3,24]", "W[99,24]").replace("P[72,5]", "P[72,99]")
    assert RULE in rules_of(FLAT.replace("S,3]", "S,99]"), wide, ORT | {"optimize": {"size_budget": 4000}})
