"""A tensor is exempt from the second run only if both models compute it in exactly the same way."""

import pytest

from graphmill.engine.formats.onnx.reader import read_model
from graphmill.engine.verify.onnx.edits import InferredTypes, expose, keep_outputs
from graphmill.engine.verify.onnx.jitter import Jitter
from graphmill.engine.verify.onnx.regions import identically_computed
from tests.support.rewriting import parse

TEXT = """g (float[4] x) => (float[4] y, float[4] z) <float k = {2}> {
    a = Elu<alpha=1.0>(x)  b = Mul(a, k)  y = Sin(b)  z = Cos(b)
}"""


def identical(old, new, given=(), opset=18):
    result = read_model(parse(TEXT.replace(old, new), opset=opset))
    return identically_computed(read_model(parse(TEXT, opset=18)), result, set(given))


@pytest.mark.parametrize(
    ("old", "new", "given", "expected"),
    [
        ("", "", "", "abyz"),
        ("alpha=1.0", "alpha=2.0", "", ""),
        ("alpha=1.0", "alpha=2.0", "a", "byz"),
        ("{2}", "{3}", "", "a"),
        ("{2}", "{3}", "b", "ayz"),
        ("Sin(b)", "Sin(a)", "ab", "abz"),
        ("Sin(b)", "Tan(b)", "ab", "abz"),
    ],
)
def test_a_change_reaches_every_tensor_up_to_the_next_given_one(old, new, given, expected):
    assert identical(old, new, given) == set(expected)


def test_nothing_is_identical_in_another_opset():
    assert identical("", "", opset=21) == set()


def test_swapped_outputs_are_not_identical():
    original, result = read_model(parse(TEXT)), read_model(parse(TEXT))
    result.graph.set_outputs(result.graph.outputs[::-1], result.graph.output_slots)
    assert identically_computed(original, result, set()) == {"a", "b"}


def test_a_jittered_region_runs_without_the_nodes_that_follow_it():
    model = read_model(parse("g (float[4] x) => (float[4] y) { a = Mul(x, x)  b = Add(a, x)  y = Sub(b, x) }"))
    Jitter(model, InferredTypes(model), (), {}).add_to(model, share=False)
    expose(model, ["a"])
    keep_outputs(model, ["a"])
    assert [node.op for node in model.graph.nodes] == ["Mul", "RandomUniformLike", "Mul"]
