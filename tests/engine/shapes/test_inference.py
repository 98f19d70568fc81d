"""Every fact is checked against real runs."""

import itertools
import operator
import random
from math import prod

import numpy as np
import onnx
import pytest

from graphmill.engine.formats.onnx.reader import read_model
from graphmill.engine.ir.dtypes import dtype_name
from graphmill.engine.runtime.backends.onnxruntime import open_session
from graphmill.engine.runtime.protocol import UNOPTIMIZED
from graphmill.engine.shapes import dims
from graphmill.engine.shapes.facts import fact_of
from graphmill.engine.shapes.inference import infer_model
from tests.support.node_suite import node_cases
from tests.support.rewriting import parse


def value_at(dim, sizes):
    """None if the dim has a symbol whose size was not seen."""
    total = 0
    for monomial, factor in dims.terms_of(dim).items():
        numbers = [symbol_at(item, sizes) for item in monomial]
        if None in numbers:
            return None
        total += factor * prod(numbers)
    return total


def symbol_at(item, sizes):
    kind, *operands = item.key
    if kind == "floor" and (dividend := value_at(operands[0], sizes)) is not None:
        return dividend // operands[1]
    if kind in ("min", "max") and None not in (pair := [value_at(dim, sizes) for dim in operands[0]]):
        return min(pair) if kind == "min" else max(pair)
    return sizes.get(dims.Poly({(item,): 1}))


def contradictions(model, observed):
    """Facts that the arrays of one run disprove. A dim that was seen once must be the same wherever it is claimed."""
    sizes = {}
    for value in model.graph.values():
        fact, array = fact_of(value), observed.get(value.name)
        if not isinstance(array, np.ndarray):
            continue
        if fact.dtype not in (None, dtype_name(array.dtype)) or len(fact.shape or array.shape) != array.ndim:
            yield value.name, fact, array.dtype, array.shape
            continue
        claims = [*zip(fact.shape or (), array.shape, strict=False), *zip(fact.entries or (), array.flat, strict=False)]
        for dim, size in claims:
            low = dims.lower_bound(dim)
            if (
                value_at(dim, sizes) not in (None, size)
                or sizes.setdefault(dim, int(size)) != size
                or (low or size) > size
            ):
                yield value.name, fact, array.shape


def check(text, shapes, opset=18):
    proto = parse(text, opset)
    model = read_model(proto)
    infer_model(model)
    exposed = onnx.load_from_string(proto.SerializeToString())
    exposed.graph.ClearField("output")
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for node in proto.graph.node for name in node.output)
    session, runs = open_session(exposed.SerializeToString(), UNOPTIMIZED), 0
    for sizes in shapes:
        feed = {info.name: np.ones(size, "float32") for info, size in zip(proto.graph.input, sizes, strict=True)}
        try:
            results = session.run(None, feed)
        except Exception:
            continue  # facts hold only of the runs that succeed
        runs += 1
        observed = feed | {info.name: result for info, result in zip(exposed.graph.output, results, strict=True)}
        assert list(contradictions(model, observed)) == [], (text, sizes)
    return fact_of(model.graph.outputs[0]) if runs else None


def test_two_symbols_broadcast_to_neither():
    pairs = [((n,), (m,)) for n, m in itertools.product((0, 1, 3), repeat=2)]
    (dim,) = check("g (float[N] a, float[M] b) => (float[?] y) { y = Add(a, b) }", pairs).shape
    assert dims.key_of(dim)[0] == "broadcast"


def test_a_capped_slice_is_not_its_cap():
    text = "g (float[N] x) => (float[?] y) <int64[1] a = {0}, int64[1] b = {512}> { y = Slice(x, a, b) }"
    assert dims.key_of(check(text, [((1,),), ((600,),)]).shape[0])[0] == "min"


def test_products_and_quotients_cancel():
    fact = check(
        """g (float[B,S,6] x) => (float[?,?,?] y) <int64[2] flat = {-1, 3}, int64[2] rest = {-1, 2}> {
          f = Reshape(x, flat)  s = Shape<end=1>(x)  t = Concat<axis=0>(s, rest)  y = Reshape(f, t) }""",
        [((1, 1, 6),), ((2, 5, 6),), ((2, 0, 6),)],
    )
    assert repr(fact.shape) == "(B, 3*S, 2)"


def test_a_computed_size_that_may_be_0_is_not_taken_at_its_word():
    fact = check(
        """g (float[B,S,6] x) => (float[?,?,?] y) <int64[2] flat = {-1, 3}, int64[1] rest = {-1}> {
          f = Reshape(x, flat)  s = Shape<end=2>(x)  t = Concat<axis=0>(s, rest)  y = Reshape(f, t) }""",
        [((2, 5, 6),), ((2, 0, 6),)],
    )
    assert [dims.key_of(dim)[0] for dim in fact.shape] == ["input", "dim", "dim"]


def test_a_computed_0_may_copy_a_dim_that_is_not_0():
    fact = check(
        """g (float[N,3] x, float[M] u) => (float[?,?] y) <int64[1] three = {3}> {
          s = Shape(u)  t = Concat<axis=0>(s, three)  y = Reshape(x, t) }""",
        [((2, 3), (2,)), ((2, 3), (0,))],
    )
    assert repr(fact.shape) == "(N, 3)"


BOUNDS = ["k0", "k1", "k3", "m1", "m2", "m9", "end", "begin", "n", "less", "twice", "minus"]
NUMBERS = {"k0": 0, "k1": 1, "k2": 2, "k3": 3, "m1": -1, "m2": -2, "m9": -9, "end": 2**63 - 1, "begin": -(2**63)}
PRELUDE = "n = Shape<start=2>(x)  less = Sub(n, k2)  twice = Mul(n, k2)  minus = Neg(n)"


def random_step(rng, source):
    kernel, stride, before, after = rng.randint(1, 3), rng.randint(1, 3), rng.randint(0, 1), rng.randint(0, 1)
    padding = f"pads=[{min(before, kernel - 1)},{min(after, kernel - 1)}]"
    padding = rng.choice([padding, padding, 'auto_pad="SAME_UPPER"', 'auto_pad="VALID"'])
    window = f"strides=[{stride}], {padding}"
    start, end, step = rng.choice(BOUNDS), rng.choice(BOUNDS), rng.choice(["k1", "k2", "m1", "m2"])
    pool = rng.choice(["MaxPool", "AveragePool"])
    return rng.choice(
        [
            *[f"Slice({source}, {start}, {end}, k2, {step})"] * 3,
            f"{pool}<kernel_shape=[{kernel}], ceil_mode={rng.randint(0, 1)}, {window}>({source})",
            f"{rng.choice(['Conv', 'ConvTranspose'])}<{window}>({source}, w{kernel})",
            f"Concat<axis=2>({source}, x)",
            f"Add({source}, x)",
            f'Pad({source}, pads, "", k2)',
            f'Resize({source}, "", {rng.choice(["up", "down"])})',
        ]
    )


def test_random_chains_at_every_small_size():
    constants = [f"int64[1] {name} = {{{number}}}" for name, number in NUMBERS.items()]
    constants += [f"float[1,1,{size}] w{size} = {{{','.join('1' * size)}}}" for size in (1, 2, 3)]
    constants += ["int64[2] pads = {2, 1}", "float[3] up = {1, 1, 2}", "float[3] down = {1, 1, 0.7}"]
    rng, checked = random.Random(0), 0
    for _ in range(300):
        body = f"{PRELUDE}  a = {random_step(rng, 'x')}  y = {random_step(rng, 'a')}"
        text = f"g (float[1,1,N] x) => (float[?,?,?] y) <{', '.join(constants)}> {{ {body} }}"
        checked += check(text, [((1, 1, size),) for size in range(1, 12)]) is not None
    assert checked > 200


@pytest.mark.parametrize("dynamic", [False, True])
def test_facts_agree_with_the_node_suite(dynamic):
    wrong, ranked = [], 0
    for case in node_cases():
        proto = onnx.load_from_string(case.model.SerializeToString())
        inputs, outputs = case.data_sets[0]
        observed = dict(
            zip((info.name for info in (*proto.graph.input, *proto.graph.output)), (*inputs, *outputs), strict=True)
        )
        for info in list(proto.graph.input):
            given = observed[info.name]
            if isinstance(given, np.ndarray) and given.dtype == "int64" and given.ndim < 2:
                proto.graph.initializer.append(onnx.numpy_helper.from_array(given, info.name))
                proto.graph.input.remove(info)
            elif dynamic:
                for dim in info.type.tensor_type.shape.dim:
                    dim.Clear()
        model = read_model(proto)
        infer_model(model)
        ranked += fact_of(model.graph.outputs[0]).shape is not None
        wrong += [(case.name, *fault) for fault in contradictions(model, observed)]
    assert wrong == []
    assert ranked > 0.8 * len(node_cases())


@pytest.mark.parametrize(
    ("node", "dtype", "shape"),
    [
        ("Gemm<transB=1>(x, x)", "float32", "(N, N)"),
        ("Gemm<transA=1>(x, x)", "float32", "(3, 3)"),
        ("GatherElements(x, pair)", "float32", "(1, 2)"),
        ("GatherND(x, pair)", "float32", "(1,)"),
        ("GatherND<batch_dims=1>(cube, column)", "float32", "(1, N)"),
        ("GlobalMaxPool(cube)", "float32", "(1, 3, 1)"),
        ("Gather(shape, pair)", "int64", "(1, 2)"),
    ],
)
def test_shapes_keep_the_input_symbols(node, dtype, shape):
    fact = check(
        f"""g (float[N,3] x, float[1,3,N] cube) => (y) <int64[1,2] pair = {{0, -1}}, int64[1,1] column = {{2}}> {{
          shape = Shape(x)  y = {node} }}""",
        [((size, 3), (1, 3, size)) for size in (1, 4)],
    )
    assert (fact.dtype, repr(fact.shape)) == (dtype, shape)


def test_polynomials_agree_with_integers_and_respect_their_lower_bounds():
    rng, bounded = random.Random(0), 0
    for _ in range(500):
        dims.forget_symbols()
        lows = [rng.randint(-1, 3) for _ in range(3)]
        sizes = {dims.symbol(("input", index), low): low + rng.randint(0, 2) for index, low in enumerate(lows)}
        pairs = [*sizes.items(), *((number, number) for number in (-2, 0, 1, 3))]
        for _ in range(4):
            combine = rng.choice([operator.add, operator.sub, operator.mul])
            dim, number = map(combine, rng.choice(pairs), rng.choice(pairs))
            pairs.append((dim, number))
            assert value_at(dim, sizes) == number
            assert not dims.at_least(dim, number + 1)
            bounded += isinstance(dim, dims.Poly) and dims.lower_bound(dim) == number
    assert bounded > 100
