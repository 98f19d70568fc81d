"""Substituting sizes into facts gives the types that inference gives at those sizes."""

from pathlib import Path

import pytest

from graphmill.engine.formats import load_model
from graphmill.engine.formats.onnx.reader import read_model
from graphmill.engine.job import JobFiles
from graphmill.engine.shapes import shape_of, substitution
from graphmill.engine.shapes.dims import at_least
from graphmill.engine.shapes.inference import infer_model
from graphmill.engine.shapes.planning import planning_types
from graphmill.engine.shapes.substitution import substituted_types
from tests.support.rewriting import parse

TRAPS = sorted((Path(__file__).parents[2] / "traps").glob("*.onnxtxt"))
POOLED = """g (float[N,2,H] x) => (float[?,?,?] y) {
    a = Relu(x)  p = MaxPool<kernel_shape=[3], strides=[2]>(a)  b = Neg(p)  y = Concat<axis=2>(b, a) }"""


@pytest.mark.parametrize("size", [1, 4])
def test_it_agrees_with_inference_on_the_traps(size):
    assert TRAPS
    for path in TRAPS:
        model = load_model(JobFiles(path))
        shapes = {
            v.name: [d if isinstance(d, int) else size for d in v.type.shape]
            for v in model.graph.inputs
            if v.type.shape
        }
        expected = planning_types(model, shapes)
        infer_model(model)
        found = substituted_types(model, shapes)
        assert {value: found[value] for value in expected} == expected, path.stem


def test_only_a_node_with_a_new_symbol_is_inferred_again(monkeypatch):
    model, inferred, infer_node = read_model(parse(POOLED)), [], substitution.infer_node
    monkeypatch.setattr(
        substitution, "infer_node", lambda node, *rest: inferred.append(node.op) or infer_node(node, *rest)
    )
    infer_model(model)
    assert substituted_types(model, {"x": [3, 2, 9]})[model.graph.outputs[0]].shape == (3, 2, 13)
    assert inferred == ["MaxPool"]


def test_the_symbolic_facts_stay_as_they_were():
    model = read_model(parse(POOLED))
    infer_model(model)
    facts = {value: value.fact for value in model.graph.values()}
    substituted_types(model, {"x": [3, 2, 9]})
    assert {value: value.fact for value in model.graph.values()} == facts
    assert not at_least(shape_of(model.graph.inputs[0])[0], 3)
