"""Every field of the ONNX schema survives a job, and the tensor names in metadata stay valid."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import graphmill
from tests.support.rewriting import optimized, parse, run_spec

FAULTS = Path(__file__).parents[3] / "faults"
STORAGE_FIELDS = {"onnx.TensorProto.external_data", "onnx.TensorProto.data_location"}
"""These say where a tensor's bytes are, which the writer decides anew."""


def schema_fields():
    found, pending = {}, [onnx.ModelProto.DESCRIPTOR]
    while pending:
        for field in pending.pop().fields:
            if found.setdefault(field.full_name, None) is None and field.message_type:
                pending.append(field.message_type)
            found[field.full_name] = field
    return found


def messages_in(message):
    yield message
    for field, content in message.ListFields():
        if field.message_type:
            for item in content if field.is_repeated else [content]:
                yield from messages_in(item)


def fields_in(message):
    return {field.full_name for item in messages_in(message) for field, _ in item.ListFields()}


def with_notes(model):
    """Gives a doc string and a metadata entry to every record that can have them."""
    for number, item in enumerate(list(messages_in(model))):
        if hasattr(item, "doc_string"):
            item.doc_string = f"doc {number}"
        if hasattr(item, "metadata_props"):
            item.metadata_props.add(key=f"key {number}", value=f"value {number}")
        if hasattr(item, "denotation"):
            item.denotation = f"meaning {number}"
    return model


def shard(node, *names):
    configuration = node.device_configurations.add(configuration_id="pair", pipeline_stage=1)
    for name in names:
        spec = configuration.sharding_spec.add(tensor_name=name, device=[-1])
        spec.index_to_device_group_map.add(key=-1, value=[0, 1])
        axis = spec.sharded_dim.add(axis=0)
        axis.simple_sharding.add(dim_value=2, num_shards=2)
        axis.simple_sharding.add(dim_param="N", num_shards=2)


def sharded(node):
    return [spec.tensor_name for configuration in node.device_configurations for spec in configuration.sharding_spec]


def annotate(graph, name, scale):
    graph.initializer.append(numpy_helper.from_array(np.float32(scale), f"{name}_scale"))
    annotation = graph.quantization_annotation.add(tensor_name=name)
    annotation.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value=f"{name}_scale")


def scales(graph):
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    return {
        annotation.tensor_name: stored[annotation.quant_parameter_tensor_names[0].value].item()
        for annotation in graph.quantization_annotation
    }


def props(record):
    return {entry.key: entry.value for entry in record.metadata_props}


def model_with_every_field():
    model = parse("""
    <ir_version: 11, opset_import: ["" : 18, "acme" : 1, "local" : 1],
     producer_name: "p", producer_version: "1", domain: "d", model_version: 2>
    g (float[N,2] x, seq(map(int64, float)) s, optional(float[2]) o, sparse_tensor(float[4]) t) => (float[N,2] y)
      <float[N,2] a, float[N,2] b> {
      [first] a = acme.Op<f=1.5, i=1, s="s", floats=[1.5], ints=[1], strings=["s"], tp=float[2],
                          g = body (float[2] u) => (float[2] v) { v = Relu(u) }>(x, s, o, t)
      [second] b = local.F:wide<alpha=2.0>(a)
      [third] y = Relu(b)
    }
    <domain: "local", overload: "wide", opset_import: ["acme" : 1]>
    F <alpha, beta: float = 1.0> (p) => (q) <float[2] q> { q = acme.Scale<by: float = @alpha>(p) }
    """)
    graph, first = model.graph, model.graph.node[0]
    kinds = {"float32": 1, "int32": 1, "int64": 1, "float64": 1, "uint64": 1, "object": b"s"}
    tensors = [
        helper.make_tensor(kind, helper.np_dtype_to_tensor_dtype(np.dtype(kind)), [1], [item])
        for kind, item in kinds.items()
    ]
    tensors[0].segment.begin, tensors[0].segment.end = 0, 1
    sparse = helper.make_sparse_tensor(numpy_helper.from_array(np.float32([5]), "sparse"), tensors[2], [4])
    body = parse("b (float[2] m) => (float[2] n) { [inner] n = Neg(m) }").graph
    extras = {"t": tensors[0], "tensors": tensors, "sparse": sparse, "sparses": [sparse], "graphs": [body]}
    extras["types"] = [graph.input[0].type]
    first.attribute.extend(helper.make_attribute(name, content) for name, content in extras.items())
    next(a.g for a in first.attribute if a.name == "g").node[0].name = "relu"
    opaque = graph.input.add(name="handle").type.opaque_type
    opaque.domain, opaque.name = "acme", "Handle"
    graph.sparse_initializer.append(sparse)
    first.input.extend(["handle", "sparse"])
    model.configuration.add(name="pair", num_devices=2, device=["a", "b"])
    shard(first, "x", "a")
    annotate(graph, "b", 0.5)
    return with_notes(model)


def test_a_model_with_every_field_of_the_schema_comes_back_unchanged():
    model = model_with_every_field()
    training = model.training_info.add(initialization=onnx.GraphProto(name="i"), algorithm=onnx.GraphProto(name="a"))
    training.initialization_binding.add(key="w", value="w0")
    training.update_binding.add(key="w", value="w1")
    assert fields_in(model) == schema_fields().keys() - STORAGE_FIELDS  # a field that ONNX adds fails here
    assert run_spec(model, {"optimize": False, "verify": False}).model == model


def test_every_field_survives_optimizing_and_partitioning(tmp_path):
    onnx.save(model := model_with_every_field(), tmp_path / "in.onnx")
    engines = [{"name": "npu", "ops": ["Relu"]}, {"name": "cpu"}]
    spec = {"optimize": {"skip": ["inline_functions"]}, "verify": False, "partition": {"engines": engines}}
    report = graphmill.run(tmp_path / "in.onnx", spec, tmp_path / "out")
    parts = [onnx.load(tmp_path / "out" / cluster.file) for cluster in report.partition.clusters]
    assert len(parts) == 2
    assert set().union(*map(fields_in, parts)) == fields_in(model)
    assert fields_in(onnx.load(tmp_path / "out/model.onnx")) == fields_in(model)
    assert fields_in(onnx.load(tmp_path / "out/partitioned.onnx")) == fields_in(model)
    for part in parts:
        assert (part.configuration, part.metadata_props) == (model.configuration, model.metadata_props)
        assert scales(part.graph) == {"b": 0.5}
    assert props(parts[1].graph.input[0]) == props(model.graph.value_info[1])


def test_a_fused_node_has_the_metadata_of_all_its_members():
    model = with_notes(
        parse("""g (float[N,2] x) => (float[N,2] y) <float[2,2] w = {1, 2, 3, 4}, float[2] b = {5, 6}> {
          a = Identity(x)  p = MatMul(a, w)  y = Add(p, b) }""")
    )
    _, product, add = model.graph.node
    shard(product, "a", "w", "p")
    shard(add, "p", "y")
    (gemm,) = optimized(model).model.graph.node
    assert (gemm.doc_string, props(gemm)) == (add.doc_string, props(product) | props(add))
    assert sorted(sharded(gemm)) == ["w", "x", "y"]
    assert gemm.device_configurations[0].pipeline_stage == 1


def test_a_rebuilt_node_keeps_the_sharding_of_its_new_weight_and_its_attribute_docs():
    model = with_notes(
        parse("""g (float[1,1,4,4] x) => (float[1,2,4,4] y) <float[2,1,1,1] w = {1, 2}, float k = {3}> {
          p = Conv<strides=[1, 1]>(x, w)  y = Mul(p, k) }""")
    )
    shard(model.graph.node[0], "x", "w")
    (conv,) = optimized(model).model.graph.node
    assert sharded(conv) == conv.input[:2] != ["x", "w"]
    assert conv.attribute[0].doc_string == model.graph.node[0].attribute[0].doc_string


def test_a_lifted_constant_keeps_the_metadata_of_its_node():
    model = parse(
        "g (float[2] x) => (float[2] y) <float[2] k> { k = Constant<value=float[2] {2, 3}>()  y = Add(x, k) }"
    )
    model.graph.node[0].doc_string = model.graph.value_info[0].doc_string = "offset"
    model.graph.node[0].metadata_props.add(key="layer", value="7")
    graph = optimized(model).model.graph
    assert (graph.initializer[0].doc_string, props(graph.initializer[0])) == ("offset", {"layer": "7"})
    assert graph.value_info == model.graph.value_info


def test_an_inlined_body_keeps_its_metadata_and_gains_that_of_the_call():
    model = with_notes(
        parse("""<ir_version: 10, opset_import: ["" : 18, "local" : 1]>
        g (float[N] x) => (float[N] y) { y = local.F(x) }
        <domain: "local", opset_import: ["" : 18]>
        F (p) => (q) <float[M] m> { i = Identity(p)  m = Sin(i)  q = Cos(m) }""")
    )
    shard(model.functions[0].node[1], "i", "m")
    graph = optimized(model).model.graph
    assert props(graph.node[0]) == props(model.functions[0].node[1]) | props(model.graph.node[0])
    assert sharded(graph.node[0]) == ["x", graph.node[0].output[0]]
    assert [props(info) for info in graph.value_info] == [props(model.functions[0].value_info[0])]


def test_quantization_annotations_follow_their_tensors_and_keep_their_parameters():
    model = parse("""g (float[N] x) => (float[N] y) <bool c = {1}> {
      unread = Neg(x)
      a = If(c) <then_branch = t () => (float[N] p) { s = Sin(x)  p = Cos(s) },
                 else_branch = e () => (float[N] q) { q = Abs(x) }>
      b = Relu(a)
      y = Identity(b) }""")
    annotate(model.graph, "unread", 1)
    annotate(model.graph, "b", 2)
    annotate(model.graph.node[1].attribute[0].g, "s", 4)
    graph = optimized(model).model.graph
    assert scales(graph) == {graph.node[0].output[0]: 4, "y": 2}


def test_an_unknown_op_keeps_the_names_of_its_subgraph(tmp_path):
    graphmill.run(FAULTS / "vendor_subgraph_input_renamed.onnxtxt", {"partition": {"by": "shape"}}, tmp_path)
    for name in ("model.onnx", "parts/000.onnx", "partitioned.onnx"):
        (body,) = (item.g for item in messages_in(onnx.load(tmp_path / name)) if getattr(item, "name", "") == "encoder")
        assert (body.input[0].name, body.node[0].input, body.output[0].name) == ("ids", ["ids"], "logits")


@pytest.mark.parametrize("output", ["y", "later", "other"])
def test_a_subgraph_whose_names_hide_outer_ones_still_reads_the_outer_value(output):
    model = parse(f"""<ir_version: 8, opset_import: ["" : 17, "vendor" : 1]>
    g (float[N] ids) => (float[N] y) {{
      outer = Identity(ids)
      found = vendor.Search(ids) <encoder = e (float[N] ids) => (float[N] {output}) {{ {output} = Sub(ids, outer) }}>
      later = Sin(found)
      y = Cos(later)
    }}""")
    result = run_spec(model, {"verify": False}).model
    onnx.checker.check_model(result)
    alias, search = result.graph.node[:2]
    body = search.attribute[0].g
    assert (body.input[0].name, body.output[0].name) == ("ids", output)
    assert (alias.input, body.node[0].input) == (["ids"], ["ids", alias.output[0]])
