"""Seeded random graphs of the ops that the rules touch, grown one idiom at a time.

An idiom is a few statements in the notation of `sketch`. It reads `x` and defines `o` (and `o1`, `o2`), and is kept
only if ONNX Runtime runs it at every size, so it need not know what is legal.
"""

import re
from random import Random

import numpy as np
import onnx

from tests.support import judge
from tests.support.sketch import sketch, unfinished

SIZES = [(2, 3), (1, 1), (3, 5), (5, 2)]
END = 2**63 - 1
_TYPES = {"float32": "float", "float64": "double", "float16": "float16"}
_MAX_ELEMENTS = 20_000
IDIOMS = []


def idiom(function):
    IDIOMS.append(function)
    return function


class Draft:
    """A graph so far, with each value's contents at every size."""

    def __init__(self, seed):
        self.random = Random(seed)
        self.opset = self.random.choice([9, 11, 13, 14, 17, 18, 20, 23])
        dims = [self.random.choice(["N", "N", "M", 1, 2, 4, 4, 6]) for _ in range(self.random.choice([2, 3, 3, 4, 4]))]
        twin = [self.random.choice([dim, dim, 1, "M" if dim == "N" else dim]) for dim in dims]
        self.inputs = {"in0": dims, "in1": twin}
        rng = np.random.default_rng(seed)
        self.arrays = {
            name: [rng.normal(size=[{"N": n, "M": m}.get(d, d) for d in shape]).astype("f4") for n, m in SIZES]
            for name, shape in self.inputs.items()
        }
        self.statements, self.x = [], "in0"

    @property
    def shape(self):
        """Of `x`, with None for a dim that varies."""
        return [dims[0] if len(set(dims)) == 1 else None for dims in zip(*self.shapes(self.x), strict=True)]

    @property
    def rank(self):
        return self.arrays[self.x][0].ndim

    def shapes(self, name):
        return [array.shape for array in self.arrays[name]]

    def pick(self, *options):
        return self.random.choice(options)

    def axis(self):
        return self.random.randrange(-self.rank if self.opset >= 11 else 0, self.rank)

    def axes(self):
        chosen = self.random.sample(range(self.rank), self.random.randint(1, min(2, self.rank)))
        return [axis - self.rank * (self.opset >= 11 and self.pick(0, 1)) for axis in chosen]

    def other(self):
        """A value of the type of `x`, often of its shape."""
        alike = [name for name, arrays in self.arrays.items() if arrays[0].dtype == self.arrays[self.x][0].dtype]
        return self.pick(*self.pick(alike, [name for name in alike if self.shapes(name) == self.shapes(self.x)]))

    def constant(self):
        """A number, or a vector along one axis, which may have more dims than `x`."""
        axis = self.random.randrange(self.rank)
        vector = [1] * self.pick(0, 0, 0, 1) + [self.shape[axis] or 1] + [1] * (self.rank - axis - 1)
        return self.pick("0.0", "1.0", "-1.0", "0.5", "3.0", "[1.0]", f"P{vector}", f"P{vector}", f"W{vector}")

    def call(self, op, data, since, attrs="", **operands):
        """An op whose operands were attributes before some opset."""
        given = [attrs] * bool(attrs) + [f"{name}={value}" for name, value in operands.items() if self.opset < since]
        ports = [data, *(map(str, operands.values()) if self.opset >= since else ())]
        return f"{op}{'<' + ', '.join(given) + '>' if given else ''}({', '.join(ports)})"

    def reduce(self, op, data, axes, keep=1):
        return self.call(op, data, 13 if op == "ReduceSum" else 18, f"keepdims={keep}", axes=axes)

    def grow(self):
        names = list(self.arrays)
        self.x = self.pick(names[-1], names[-1], names[-1], self.pick(*names))
        try:
            text = self.pick(*IDIOMS)(self)
            prefix = f"v{len(self.statements)}_"
            text = re.sub(r"(?<![\w.\"<])([a-w]\d?)(?![\w=\"])", rf"{prefix}\1", text)
            text = re.sub(r"\bx\b", self.x, text)
            results = self._run(text, sorted(set(re.findall(rf"{prefix}o\d?", text))))
        except Exception:  # the idiom does not suit this value
            return
        if all(
            0 < array.size <= _MAX_ELEMENTS and 0 < array.ndim < 6 for arrays in results.values() for array in arrays
        ):
            self.statements.append(text)
            self.arrays.update(results)

    def _run(self, text, outputs):
        read = {name: arrays for name, arrays in self.arrays.items() if re.search(rf"\b{name}\b", text)}
        kinds = {name: _TYPES.get(arrays[0].dtype.name, arrays[0].dtype.name) for name, arrays in read.items()}
        inputs = ", ".join(f"{kinds[name]}[{','.join('?' * read[name][0].ndim)}] {name}" for name in read)
        model = unfinished(inputs, text, self.opset)
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        session = judge.session(model)
        runs = [session.run(None, {name: read[name][size] for name in read}) for size in range(len(SIZES))]
        return dict(zip(outputs, map(list, zip(*runs, strict=True)), strict=True))


def random_graph(seed):
    """A model, its feeds, and its text."""
    draft = Draft(seed)
    for _ in range(draft.random.randint(6, 24)):
        draft.grow()
    body = ";\n".join(draft.statements)
    made = [name for name in draft.arrays if name not in draft.inputs]
    kept = [name for name in made if len(re.findall(rf"\b{name}\b", body)) == 1 or draft.random.random() < 0.08]
    for index, name in enumerate(kept):
        body = re.sub(rf"\b{name}\b", f"y{index}", body)
    inputs = ", ".join(f"float[{','.join(map(str, dims))}] {name}" for name, dims in draft.inputs.items())
    feeds = [{name: draft.arrays[name][size] for name in draft.inputs} for size in range(len(SIZES))]
    body = body or "y = Relu(in0)"
    return sketch(inputs, body, draft.opset, feed=feeds[0]), feeds, f"opset {draft.opset}: {inputs}\n{body}"


@idiom
def unary(g):
    return f"o = {g.pick('Relu', 'Neg', 'Abs', 'Sigmoid', 'Tanh', 'Sin', 'Identity', 'Dropout', 'Neg', 'Erf')}(x)"


@idiom
@idiom
@idiom
def with_constant(g):
    op, constant = g.pick("Add", "Sub", "Mul", "Mul", "Div", "Max", "Min"), g.constant()
    if op == "Div":
        return f"o = Div(x, {'2.0' if constant == '0.0' else constant})"
    return g.pick(f"o = {op}(x, {constant})", f"o = {op}({constant}, x)")


@idiom
@idiom
def binary(g):
    return f"o = {g.pick('Add', 'Sub', 'Mul', 'Max')}(x, {g.other()})"


@idiom
def select(g):
    test = g.pick(f"c = Less(x, {g.constant()})", "l = Greater(x, 0.25); c = Not(l)")
    return f"{test}; " + g.pick(f"o = Where(c, {g.other()}, x)", "m = Cast<to=1>(c); a = Mul(x, m); o = Mul(a, m)")


@idiom
def clip(g):
    return "o = " + g.call("Clip", "x", 11, min=g.pick(0.0, -0.5, 0.5), max=g.pick(0.5, 1.0, 6.0))


@idiom
def casts(g):
    return f"a = Cast<to={g.pick(1, 11, 11)}>(x); o = Cast<to=1>(a)"


@idiom
@idiom
def transpose(g):
    return g.pick("o = Transpose(x)", *[f"o = Transpose<perm={g.random.sample(range(g.rank), g.rank)}>(x)"] * 4)


@idiom
@idiom
def in_another_layout(g):
    perm = g.random.sample(range(g.rank), g.rank)
    source, g.x = g.x, "scratch"
    g.arrays["scratch"] = [array.transpose(perm) for array in g.arrays[source]]
    try:
        inner = g.pick(with_constant, unary, pad, slicing, reduction, softmax, concat, split)(g)
    finally:
        g.x = source
        del g.arrays["scratch"]
    inner = re.sub(r"\bo\b", "u", re.sub(r"\b(x|scratch)\b", "t", inner))
    return f"t = Transpose<perm={perm}>(x); {inner}; o = Transpose<perm={np.argsort(perm).tolist()}>(u)"


@idiom
@idiom
def reshape(g):
    shape, cut = g.shape, g.random.randrange(g.rank)
    size = shape[cut] or 1
    target = g.pick(
        [0] * cut + [-1],
        [-1, *(dim or 0 for dim in shape[cut + 1 :])],
        [0] * cut + [2, size // 2] + [dim or -1 for dim in shape[cut + 1 :]],
        [0] * cut + [1, -1],
    )
    return g.pick(f"o = Reshape(x, {target})", f"o = Reshape(x, {target})", f"o = Flatten<axis={cut}>(x)")


@idiom
def unit_axes(g):
    ones = [axis for axis, dim in enumerate(g.shape) if dim == 1]
    op, axes = g.pick(("Unsqueeze", g.axes()), ("Squeeze", ones[-1:] or [0]))
    return "o = " + g.call(op, "x", 13, axes=axes)


@idiom
@idiom
def computed_shape(g):
    order = g.pick(list(range(g.rank)), g.random.sample(range(g.rank), g.rank))
    dims = "; ".join(
        f"g{k} = Gather(s, {axis}); u{k} = {g.call('Unsqueeze', f'g{k}', 13, axes=[0])}" for k, axis in enumerate(order)
    )
    parts = [g.pick(f"u{k}", f"u{k}", f"u{k}", "[-1]", "[1]") for k in range(g.rank)]
    use = g.pick(
        "o = Reshape(x, c)",
        f"e = Expand({g.other()}, c); o = Add(e, x)",
        "e = Expand(x, c); o = Mul(e, 2.0)",
        "e = ConstantOfShape<value=float[1] {1}>(c); o = Mul(x, e)",
    )
    return f"s = Shape({g.pick('x', 'x', g.other())}); {dims}; c = Concat<axis=0>({', '.join(parts)}); {use}"


@idiom
def computed_slice(g):
    axis, op = g.random.randrange(g.rank), g.pick("Sub", "Add", "Div", "Mul")
    bounds = g.pick("[0], e", f"e, [{END}]", "[1], e")
    edge = f"s = Shape(x); d = Gather(s, [{axis}]); e = {op}(d, [{g.pick(1, 2)}])"
    return f"{edge}; a = Slice(x, {bounds}, [{axis}]); o = Concat<axis={axis}>(a, x)"


def _slice(g, data, axis):
    step = g.pick(1, 1, 1, 2, -1, -2) if g.opset >= 10 else 1
    start, end = (g.pick(0, 0, 1, -2), g.pick(END, END, -1, 3)) if step > 0 else (g.pick(-1, 2), g.pick(-END, 0))
    steps = {"steps": [step]} if g.opset >= 10 else {}
    return g.call("Slice", data, 10, starts=[start], ends=[end], axes=[axis], **steps)


@idiom
def slicing(g):
    axis = g.axis()
    twice = f"a = {_slice(g, 'x', axis)}; b = {_slice(g, 'a', g.pick(axis, g.axis()))}"
    return g.pick(f"o = {_slice(g, 'x', axis)}", twice.replace("b =", "o ="), f"{twice}; o = Concat<axis={axis}>(b, x)")


@idiom
def halves(g):
    axis, cut = g.axis(), g.pick(1, 2, -1)
    first = g.call("Slice", "x", 10, starts=[0], ends=[cut], axes=[axis])
    return f"o1 = {g.call('Slice', 'x', 10, starts=[cut], ends=[END], axes=[axis])}; o2 = {first}"


@idiom
def gather(g):
    return f"o = Gather<axis={g.axis()}>(x, {g.pick(0, 1, -1, [0], [0, 1], [1, 0])})"


@idiom
def concat(g):
    return f"o = Concat<axis={g.axis()}>({', '.join(g.pick(['x', g.other()], [g.other(), 'x', 'x']))})"


@idiom
def split(g):
    axis = g.axis()
    parts = "o1, o = " + g.call("Split", "x", 13, f"axis={axis}", split=[1, g.shape[axis] - 1])
    return g.pick(parts, f"{parts}; o2 = Concat<axis={g.pick(axis, g.axis())}>({g.pick('o1, o', 'o, o1')})")


@idiom
def sequence(g):
    source = g.pick(f"SplitToSequence<axis={g.axis()}>(x, 2)", f"SplitToSequence<axis={g.axis()}, keepdims=0>(x)")
    return f"s = {g.pick(source, f'SequenceConstruct(x, {g.other()})')}; o = SequenceAt(s, {g.pick(0, -1)})"


@idiom
def pad(g):
    pads = [g.pick(0, 0, 1, 1, 2, -1) if axis >= g.pick(2, 2, 2, 0) else 0 for axis in [*range(g.rank)] * 2]
    mode = g.pick("", "", "", 'mode="edge"')
    return "o = " + g.call("Pad", "x", 11, mode, pads=pads, value=g.pick(0.0, 0.0, 1.5))


@idiom
def reduction(g):
    op, axes = g.pick("ReduceSum", "ReduceMean", "ReduceMax"), g.axes()
    back = g.call("Unsqueeze", "b", 13, axes=axes)
    return g.pick(
        f"o = {g.reduce(op, 'x', axes, g.pick(0, 1))}",
        f"a = {g.reduce(op, 'x', axes, 0)}; b = Div(a, {g.pick('2.0', '4.0')}); c = {back}; o = Sub(x, c)",
    )


@idiom
def softmax(g):
    axis = g.axis()
    peak, total = g.reduce("ReduceMax", "x", [axis]), g.reduce("ReduceSum", "e", [g.pick(axis, axis, g.axis())])
    return g.pick(f"o = Softmax<axis={axis}>(x)", f"m = {peak}; d = Sub(x, m); e = Exp(d); s = {total}; o = Div(e, s)")


def _window(g, kernel):
    pads = [g.pick(0, kernel - 1) for _ in range(2 * g.rank - 4)]
    return g.pick(f"pads={pads}", f"strides={[g.pick(1, 2)] * (g.rank - 2)}", 'auto_pad="SAME_UPPER"')


@idiom
@idiom
@idiom
def convolution(g):
    channels, kernel, op = g.shape[1], g.pick(1, 2), g.pick("Conv", "Conv", "ConvTranspose")
    groups = g.pick(1, channels, 2)
    weight = [2 * groups, channels // groups] if op == "Conv" else [channels, 2]
    bias = g.pick("", f", W[{2 * groups}]")
    return f"o = {op}<group={groups}, {_window(g, kernel)}>(x, W{weight + [kernel] * (g.rank - 2)}{bias})"


@idiom
def padded_window(g):
    first = re.sub(r"\bo\b", "p", pad(g))
    pool = g.pick("MaxPool<", "AveragePool<", "AveragePool<count_include_pad=1, ")
    second = g.pick(convolution(g), f"o = {pool}kernel_shape={[2] * (g.rank - 2)}, {_window(g, 2)}>(x)")
    return f"{first}; {second.replace('(x', '(p')}"


@idiom
def batch_norm(g):
    vector = f"W[{g.shape[1]}]"
    return f"o = BatchNormalization(x, {vector}, {vector}, {vector}, P[{g.shape[1]}])"


@idiom
@idiom
def product(g):
    size, flip = g.shape[-1], g.pick(0, 1)
    gemm = f"Gemm<transB={flip}, alpha={g.pick(1.0, 1.0, 0.5)}, beta={g.pick(1.0, 1.0, 2.0)}>"
    operands = f"W{[4, size] if flip else [size, 4]}, {g.pick('W[4]', 'W[1,4]', '0.5')}"
    restored = [dim or -1 for dim in g.shape[:-1]] + [4]
    return g.pick(
        f"o = MatMul(x, W[{size},{g.pick(4, size)}])",
        f"p = MatMul(x, W[{size},4]); o = Add(p, W[4])",
        f"o = {gemm}(x, {operands})",
        f"f = Reshape(x, [-1,{size}]); p = {gemm}(f, {operands}); o = Reshape(p, {restored})",
    )


@idiom
def attention(g):
    swap = [*range(g.rank - 2), g.rank - 1, g.rank - 2]
    mask = g.pick("a = Identity(s)", "c = Less(p, 1.0); m = Where(c, 0.0, -3.4028235e38); a = Add(s, m)")
    scores = f"t = Transpose<perm={swap}>({g.other()}); q = Mul(x, 0.5); p = MatMul(q, t); s = Div(p, 2.0)"
    return f"{scores}; {mask}; w = Softmax<axis={g.rank - 1}>(a); o = MatMul(w, x)"


@idiom
def normalization(g):
    axes = g.pick([g.rank - 1], list(range(min(2, g.rank - 1), g.rank)), g.axes())
    centre = g.pick(f"m = {g.reduce('ReduceMean', 'x', axes)}; d = Sub(x, m)", "d = Identity(x)")
    root = f"p = {g.pick('Pow(d, 2.0)', 'Mul(d, d)')}; v = {g.reduce('ReduceMean', 'p', axes)}; e = Add(v, 0.1)"
    apply = g.pick("n = Div(d, s)", "r = Reciprocal(s); n = Mul(r, d)")
    return f"{centre}; {root}; s = Sqrt(e); {apply}; k = Mul(n, {g.constant()}); o = Add(k, {g.constant()})"


@idiom
def activation(g):
    gate = f"a = Add(x, 3.0); c = {g.call('Clip', 'a', 11, min=0.0, max=6.0)}"
    return g.pick(
        f"{gate}; m = Mul({g.pick('x', g.other())}, c); o = Div(m, 6.0)",
        f"{gate}; o = Div(c, {g.pick('6.0', '[6.0]', '3.0')})",
        f"d = Div(x, 1.4142135); e = Erf(d); a = Add(e, 1.0); m = Mul({g.pick('x', g.other())}, a); o = Mul(m, 0.5)",
    )


@idiom
def branch(g):
    kind = f"float[{','.join('?' * g.rank)}]"
    arms = [
        f"{name}_branch = {name} () => ({kind} {out}) {{ {out} = {op}(x) }}"
        for name, out, op in (("then", "t", g.pick("Neg", "Identity")), ("else", "e", "Relu"))
    ]
    return f"s = Size(x); d = Cast<to=1>(s); c = Greater(d, {g.pick('0.0', '12.0')}); o = If(c) <{', '.join(arms)} >"
