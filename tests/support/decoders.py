"""A seeded decoder of any size, built like Llama, with optimum's names and its weights in an external file."""

from dataclasses import dataclass

import numpy as np
import onnx
from onnx.external_data_helper import set_external_data

_HEAD, _POSITIONS = 64, 256
_NORM = """@square = Pow({x}, two) @mean = ReduceMean<axes = [-1]>(@square) @safe = Add(@mean, tiny) @root = Sqrt(@safe)
    @unit = Div({x}, @root) @out = Mul(@unit, @gain)"""
_HEADS = (
    "@flat = MatMul({x}, @weight) @split = Reshape(@flat, by_heads) @heads = Transpose<perm = [0, 2, 1, 3]>(@split)"
)
_ROTARY = """@low, @high = Split<axis = -1>(@heads) @minus = Neg(@high) @turned = Concat<axis = -1>(@minus, @low)
    @a = Mul(@heads, cos) @b = Mul(@turned, sin) @out = Add(@a, @b)"""
_REST = """{keys} = Concat<axis = 2>({past_keys}, @k_out) {values} = Concat<axis = 2>({past_values}, @v_heads)
    @kt = Transpose<perm = [0, 1, 3, 2]>({keys}) @raw = MatMul(@q_out, @kt) @scores = Mul(@raw, eighth)
    @masked = Add(@scores, mask) @soft = Softmax<axis = -1>(@masked) @seen = MatMul(@soft, {values})
    @back = Transpose<perm = [0, 2, 1, 3]>(@seen) @joined = Reshape(@back, flat) @mixed = MatMul(@joined, @mix)
    @half = Add({x}, @mixed) {norm} @g = MatMul(@second_out, @gate) @u = MatMul(@second_out, @up) @s = Sigmoid(@g)
    @silu = Mul(@g, @s) @hidden = Mul(@silu, @u) @d = MatMul(@hidden, @down) @out = Add(@half, @d)"""
_START = """start = Gather(table, input_ids) cos0 = Gather(cosines, position_ids) cos = Unsqueeze(cos0, one)
    sin0 = Gather(sines, position_ids) sin = Unsqueeze(sin0, one) total = Shape<start = 1>(attention_mask)
    rows = Gather(future, position_ids) cut = Slice(rows, zero, total, last) mask = Unsqueeze(cut, one)"""


@dataclass(frozen=True)
class Decoder:
    layers: int
    width: int = 64
    hidden: int = 128
    words: int = 48

    def save(self, path):
        """Writes one weight at a time, so that a large model needs little memory."""
        model, rng = self._graph(), np.random.default_rng(0)
        with path.with_name(f"{path.name}.data").open("wb") as file:
            for name, shape, size in self._weights():
                array = rng.standard_normal(shape, "float32") * np.float32(size)
                tensor = onnx.TensorProto(name=name, dims=shape, data_type=onnx.TensorProto.FLOAT, raw_data=b"")
                set_external_data(tensor, f"{path.name}.data", file.tell(), array.nbytes)
                tensor.ClearField("raw_data")
                model.graph.initializer.append(tensor)
                (np.exp(array) if name.endswith("gain") else array).tofile(file)
        path.write_bytes(model.SerializeToString())
        return path

    def prompts(self, count, length, seed=0):
        """Returns feeds with an empty cache, of between half the length and one and a half times it."""
        rng, empty = np.random.default_rng(seed), np.zeros((1, self.width // _HEAD, 0, _HEAD), "float32")
        tokens = [rng.integers(self.words, size=(1, size)) for size in rng.integers(length, size=count) + length // 2]
        cache = dict.fromkeys(self._cache("past_key_values"), empty)
        return [
            {"input_ids": one, "attention_mask": 0 * one + 1, "position_ids": np.arange(one.size)[None], **cache}
            for one in tokens
        ]

    def _cache(self, prefix):
        return [f"{prefix}.{layer}.{kind}" for layer in range(self.layers) for kind in ("key", "value")]

    def _weights(self):
        width, hidden, branch = self.width, self.hidden, (2 * self.layers) ** -0.5
        yield from (("table", (self.words, width), 1), ("final_gain", (width,), 0.3))
        yield "head", (width, self.words), 2 * width**-0.5
        for own in (f"l{layer}_" for layer in range(self.layers)):
            yield from ((f"{own}{name}_gain", (width,), 0.3) for name in ("first", "second"))
            yield from ((f"{own}{name}_weight", (width, width), width**-0.5) for name in "qkv")
            yield from ((f"{own}{name}", (width, hidden), width**-0.5) for name in ("gate", "up"))
            yield from (
                (f"{own}mix", (width, width), branch / width**0.5),
                (f"{own}down", (hidden, width), branch / hidden**0.5),
            )

    def _graph(self):
        lines, x = [_START], "start"
        for layer in range(self.layers):
            own, cache = f"l{layer}_", {"keys": f"key{layer}", "values": f"value{layer}"}
            lines.append(_NORM.format(x=x).replace("@", f"{own}first_"))
            for name, text in (("q", f"{_HEADS} {_ROTARY}"), ("k", f"{_HEADS} {_ROTARY}"), ("v", _HEADS)):
                lines.append(text.format(x=f"{own}first_out").replace("@", f"{own}{name}_"))
            norm = _NORM.format(x=f"{own}half").replace("@", f"{own}second_")
            past = {f"past_{kind}": f"past_{name}" for kind, name in cache.items()}
            lines.append(_REST.format(x=x, norm=norm, **cache, **past).replace("@", own))
            x = f"{own}out"
        lines += [_NORM.format(x=x).replace("@", "final_"), "logits = MatMul(final_out, head)"]
        short, heads = [f"{kind}{at}" for at in range(self.layers) for kind in ("key", "value")], self.width // _HEAD
        inputs = "int64[batch, length] input_ids, int64[batch, total] attention_mask, int64[batch, length] position_ids"
        inputs += "".join(f", float[batch, {heads}, past, {_HEAD}] past_{name}" for name in short)
        outputs = f"float[batch, length, {self.words}] logits"
        outputs += "".join(f", float[batch, {heads}, total, {_HEAD}] {name}" for name in short)
        text = f'<ir_version: 8, opset_import: ["": 17]> decoder ({inputs}) => ({outputs}) {{ {" ".join(lines)} }}'
        model = onnx.parser.parse_model(text)
        # Not every release of ONNX parses names with dots.
        names = dict(zip(short, self._cache("present"), strict=True))
        names |= zip((f"past_{name}" for name in short), self._cache("past_key_values"), strict=True)
        for value in (*model.graph.input, *model.graph.output):
            value.name = names.get(value.name, value.name)
        for ports in (ports for node in model.graph.node for ports in (node.input, node.output)):
            ports[:] = [names.get(name, name) for name in ports]
        model.graph.initializer.extend(onnx.numpy_helper.from_array(a, name) for name, a in self._constants().items())
        return model

    def _constants(self):
        angles = np.tile(np.arange(_POSITIONS)[:, None] / 1e4 ** np.linspace(0, 1, _HEAD // 2, endpoint=False), 2)
        floats = {"two": 2, "tiny": 1e-5, "eighth": _HEAD**-0.5, "cosines": np.cos(angles), "sines": np.sin(angles)}
        floats["future"] = np.triu(np.full((_POSITIONS, _POSITIONS), -1e4), 1)
        integers = {"zero": [0], "one": [1], "last": [-1], "flat": [0, 0, self.width]}
        integers["by_heads"] = [0, 0, self.width // _HEAD, _HEAD]
        return {name: np.array(value, "float32") for name, value in floats.items()} | {
            name: np.array(value, "int64") for name, value in integers.items()
        }
