"""Files damaged at random give a result or a clear error, never a fault of ours."""

import io
import json
import re
from contextlib import suppress
from random import Random

import numpy as np
import onnx
import pytest
from google.protobuf import text_format

import graphmill
from tests.support import dumps
from tests.support.rewriting import parse
from tests.support.stateful import sketch

EVERY_STAGE = {"verify": False, "partition": {"by": "shape"}, "order": "dfs", "streams": {}, "memory": {}}
TEXT = """<ir_version: 9, opset_import: ["" : 18, "local" : 1]>
g (float[N,2,4] x, bool c) => (float[N,8] y) <float[2,2,1] w = {1, 2, 3, 4}, int64[2] flat = {0, -1}> {
  [a] a = Conv<pads = [0, 0], strides = [1]>(x, w)
  [t] t = Transpose<perm = [0, 2, 1]>(a)
  [r] r = Reshape(t, flat)
  [b] b = local.Shift(r)
  [y] y = If(c) <then_branch = p () => (float[N,8] p) { p = Relu(b) }, else_branch = q () => (float[N,8] q) {
    k = Constant<value = float[1] {4}>()  q = Mul(b, k) }>
}
<domain: "local", opset_import: ["" : 18]>
Shift (v) => (u) { s = Constant<value_float = 5.0>()  u = Add(v, s) }
"""
_TOKEN = re.compile(rb'"[^"\n]*"|[\w.+-]+|\S')
_ODD_TOKENS = [b"-1", b"0", b"1e999", b"9" * 30, b"null", b"true", b'""', b"[]", b"{}", b"\xff", b'"\\ud800"']


def binary_onnx():
    """With a tensor large enough to be cut from the framing. Its bytes are zeros, which the mutations avoid."""
    model = parse(TEXT)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros(1024, "float32"), "large"))
    return model.SerializeToString()


def graph_json():
    body = sketch("p Data; sum Add p v; out NetOutput sum")
    text = "x Data; c Const; v Variable; a Add x c; set Assign v a ^x; call PartitionedCall x ^set"
    return json.dumps(sketch(text, "call", c={"value": [1, 2, 3, 4]}, call={"subgraphs": {"f": body}})).encode()


def npz():
    np.savez(file := io.BytesIO(), x=np.zeros((1, 2, 4), "float32"), c=np.array(True))
    return file.getvalue()


def with_bytes_changed(content, random):
    data = bytearray(content)
    for _ in range(random.randint(1, 3)):
        at = random.choice([place for place, byte in enumerate(data) if byte] or [0])
        data[at : at + random.choice([0, 1, 1, 1, 7])] = random.randbytes(random.choice([0, 1, 1, 1]))
    return bytes(data[: random.randrange(len(data))] if random.random() < 0.1 else data)


def with_tokens_changed(content, random):
    """Mostly still well formed, so that the damage gets past the parser."""
    for _ in range(random.randint(1, 2)):
        tokens = list(_TOKEN.finditer(content))
        victim = random.choice(tokens)
        alike = [token[0] for token in tokens if _kind(token[0]) == _kind(victim[0])]
        new = random.choice(alike if random.random() < 0.7 else [b"", *_ODD_TOKENS])
        content = content[: victim.start()] + new + content[victim.end() :]
    return content


def _kind(token):
    return token.startswith(b'"'), token[-1:].isdigit(), token[:1].isalpha()


FILES = {
    "onnx": ("model", binary_onnx(), with_bytes_changed),
    "onnxtxt": ("model", TEXT.encode(), with_tokens_changed),
    "textproto": ("model", text_format.MessageToString(parse(TEXT)).encode(), with_tokens_changed),
    "json": ("model", graph_json(), with_tokens_changed),
    **{name: ("model", text.encode(), with_tokens_changed) for name, text in dumps.FILES.items()},
    "csv profile": ("profile", b'Op Name,Task Duration(us),Shape\na,1.5,"1,2"\nt,N/A,\nr,20,3\n', with_bytes_changed),
    "json profile": ("profile", b'[{"name": "a_kernel_time", "dur": 3}, {"name": "run"}]', with_tokens_changed),
    "samples": ("samples", npz(), with_bytes_changed),
}


def run(folder, role, content):
    paths = {"model": folder / "model", role: folder / role}
    paths["model"].write_text(TEXT)
    paths[role].write_bytes(content)
    spec = {"verify": {"generate": False}} if role == "samples" else EVERY_STAGE
    return graphmill.run(paths.pop("model"), spec, folder / "out", **paths)


@pytest.mark.parametrize("kind", FILES)
@pytest.mark.parametrize("mutants", [25, pytest.param(150, marks=pytest.mark.slow)])
def test_a_damaged_file_gives_a_result_or_a_clear_error(tmp_path, kind, mutants):
    role, content, mutate = FILES[kind]
    run(tmp_path, role, content)
    accepted = 0
    for seed in range(mutants):
        with suppress(graphmill.GraphmillError):
            run(tmp_path, role, mutate(content, Random(seed)))
            accepted += 1
    assert accepted < mutants
    assert accepted or mutants < 100, "no mutant got past the reader"
