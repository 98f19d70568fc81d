import tracemalloc

import numpy as np
import onnx
import pytest
from google.protobuf import text_format
from onnx import helper, numpy_helper

from graphmill.engine.formats import load_model
from graphmill.engine.formats.onnx import save
from graphmill.engine.formats.onnx.files import to_bytes
from graphmill.engine.formats.onnx.reader import read_model
from graphmill.engine.job import JobFiles
from tests.support.node_suite import node_cases
from tests.support.rewriting import optimized, parse, run_spec

EVERYWHERE = """
<ir_version: 9, opset_import: ["" : 18, "local" : 1]>
g (float[N] x, bool c) => (float[N] y) <float[1] w = {1}> {
  [k] k = Constant<value=float[1] {2}>()
  [a] a = Sum(x, w, k)
  [b] b = local.Shift(a)
  [y] y = If(c) <
    then_branch = t () => (float[N] p) <float[1] inner = {3}> { [p] p = Add(b, inner) },
    else_branch = e () => (float[N] q) { [j] j = Constant<value=float[1] {4}>()  [q] q = Add(b, j) }>
}
<domain: "local", opset_import: ["" : 18]>
Shift (v) => (u) { s = Constant<value=float[1] {5}>()  u = Add(v, s) }
"""


def with_large_tensors(elements):
    """One in each place where a tensor can stand."""
    model = parse(EVERYWHERE)
    then_branch, else_branch = (attribute.g for attribute in model.graph.node[3].attribute)
    holders = (model.graph.node[0], else_branch.node[0], model.functions[0].node[0])
    tensors = [model.graph.initializer[0], then_branch.initializer[0], *(node.attribute[0].t for node in holders)]
    for index, tensor in enumerate(tensors):
        tensor.CopyFrom(numpy_helper.from_array(np.arange(elements, dtype="float32") + index, tensor.name))
    return model


def without_labels(graph, outer=None):
    """Clears node names and annotations, and numbers the values of subgraphs, whose names mean nothing outside."""
    defined = [item.name for item in (*graph.input, *graph.initializer)]
    defined += [name for node in graph.node for name in node.output if name]
    scope = {"": ""} | (outer or {})
    scope |= {name: name if outer is None else f"{outer[None]}.{index}" for index, name in enumerate(defined)}
    for item in (*graph.input, *graph.initializer, *graph.output):
        item.name = scope[item.name]
    graph.ClearField("value_info")
    for place, node in enumerate(graph.node):
        node.name = ""
        node.input[:], node.output[:] = ([scope[name] for name in side] for side in (node.input, node.output))
        for body in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
            without_labels(body, scope | {None: f"{scope.get(None)}/{place}"})


@pytest.mark.slow
def test_every_model_of_the_node_suite_survives(tmp_path):
    changed = []
    for case in node_cases():
        (tmp_path / "in.onnx").write_bytes(data := case.model.SerializeToString())
        models = [
            onnx.load_from_string(data),
            onnx.load_from_string(to_bytes(load_model(JobFiles(tmp_path / "in.onnx")))),
        ]
        for model in models:
            without_labels(model.graph)
        if models[0] != models[1]:
            changed.append(case.name)
    assert len(node_cases()) > 1000
    assert changed == []


def test_large_tensors_are_copied_without_being_held(tmp_path):
    onnx.save(with_large_tensors(2**21), tmp_path / "in.onnx")
    tracemalloc.start()
    save(load_model(JobFiles(tmp_path / "in.onnx")), tmp_path / "out.onnx")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (tmp_path / "out.onnx").read_bytes() == (tmp_path / "in.onnx").read_bytes()
    assert peak < 2**22  # half of any one tensor


def test_a_result_past_the_limit_gets_external_data_and_reads_back(tmp_path):
    model = with_large_tensors(2000)
    onnx.save(model, tmp_path / "in.onnx")
    written = save(load_model(JobFiles(tmp_path / "in.onnx")), tmp_path / "out.onnx", max_bytes=10_000)
    assert [path.name for path in written] == ["out.onnx", "out.onnx.data"]
    assert written[0].stat().st_size < 2000
    onnx.checker.check_model(written[0])
    assert onnx.load(written[0]).graph.initializer[0].raw_data == model.graph.initializer[0].raw_data
    assert to_bytes(load_model(JobFiles(written[0]))) == model.SerializeToString()


def test_listed_floats_are_read_lazily_with_their_values(tmp_path):
    model = parse("g (float[2000] x) => (float[2000] y) { y = Add(x, w) }")
    model.graph.initializer.append(helper.make_tensor("w", onnx.TensorProto.FLOAT, [2000], range(2000)))
    onnx.save(model, tmp_path / "in.onnx")
    loaded = load_model(JobFiles(tmp_path / "in.onnx"))
    assert len(loaded.payloads) == 1
    assert numpy_helper.to_array(onnx.load_from_string(to_bytes(loaded)).graph.initializer[0]).tolist() == [
        *range(2000)
    ]


@pytest.mark.parametrize("spell", [lambda model: EVERYWHERE, text_format.MessageToString])
@pytest.mark.parametrize(("prefix", "newline"), [("", "\n"), ("\ufeff", "\r\n"), ("# a title\n\n", "\n")])
def test_both_text_forms_give_the_binary_model(tmp_path, spell, prefix, newline):
    model = parse(EVERYWHERE)
    (tmp_path / "model").write_text(prefix + spell(model), "utf-8", newline=newline)
    assert onnx.load_from_string(to_bytes(load_model(JobFiles(tmp_path / "model")))) == model


def test_maps_unknown_domains_and_notes_survive_optimizing():
    model = parse("""
    <ir_version: 10, opset_import: ["" : 18, "ai.onnx.ml" : 3, "acme" : 2]>
    g (float[N,2] x) => (seq(map(int64, float)) y) {
      [kept] a = acme.Warp<mode="\u00e9", taps=[1.5, 2.0]>(x)
      [unread] side = acme.Log(x)
      b = Identity(a)
      y = ai.onnx.ml.ZipMap<classlabels_int64s=[0, 1]>(b)
    }""")
    model.graph.doc_string = model.graph.node[0].doc_string = model.graph.input[0].doc_string = "note"
    model.graph.node[0].metadata_props.add(key="layer", value="7")
    result = run_spec(model, {"verify": False}).model
    assert list(result.graph.node[:2]) == list(model.graph.node[:2])
    assert (result.graph.input, result.graph.output) == (model.graph.input, model.graph.output)
    assert (result.graph.doc_string, result.opset_import) == ("note", model.opset_import)


def test_a_sparse_initializer_survives_optimizing():
    model = parse("g (float[4] x) => (float[4] y) { a = Identity(s)  y = Add(x, a) }")
    values, indices = numpy_helper.from_array(np.float32([5]), "s"), numpy_helper.from_array(np.int64([2]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [4]))
    result = optimized(model)
    assert result.ops == ["Add"]
    assert result.model.graph.sparse_initializer == model.graph.sparse_initializer


def test_nodes_come_back_sorted_and_uniquely_named():
    model = parse("g (float[2] x) => (float[2] y) { [n] y = Neg(b)  [n] b = Abs(a)  a = Exp(x) }")
    nodes = onnx.load_from_string(to_bytes(read_model(model))).graph.node
    assert [(node.op_type, node.name) for node in nodes] == [("Exp", "Exp"), ("Abs", "n_1"), ("Neg", "n")]
