"""Generated ONNX models: one with many nodes, and one with large weights."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

NODES_PER_BLOCK = 20


def long_model(nodes: int, path: Path, width: int = 8) -> None:
    """Blocks as an exporter leaves them, with shape arithmetic, no-ops, duplicates and arithmetic on constants."""
    rng = np.random.default_rng(0)
    shared = {"zero": 0, "axes": [0], "heads": [2, width // 2], "flat": [-1, width]}
    constants = [numpy_helper.from_array(np.array(value, "int64"), name) for name, value in shared.items()]
    records, last = [], "x"
    for block in range(nodes // NODES_PER_BLOCK):
        for name, shape in (("w", (width, width)), ("b", (width,)), ("c", (width,))):
            constants.append(numpy_helper.from_array(rng.normal(0, 0.3, shape).astype("float32"), f"{name}{block}"))
        records += _block(block, last)
        last = f"out{block}"
    _save(records, constants, width, last, path)


def wide_model(inputs: int, path: Path) -> None:
    """Writes a model that joins many inputs, as a tabular model with one input for each column does."""
    names = [f"x{number}" for number in range(inputs)]
    nodes = [helper.make_node("Concat", names, ["joined"], axis=1), helper.make_node("Sin", ["joined"], ["y"])]
    sources = [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", None]) for name in names]
    result = helper.make_tensor_value_info("y", TensorProto.FLOAT, ["batch", None])
    graph = helper.make_graph(nodes, "wide", sources, [result])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9), path)


def heavy_model(gigabytes: float, path: Path, width: int = 4096) -> None:
    """Dense layers whose weights, all different, lie in an external file. Each has a scale that can fold into it."""
    rng, data = np.random.default_rng(0), path.with_suffix(".data")
    weight = rng.standard_normal((width, width), "float32") * np.float32(width**-0.5)
    records, constants, last = [], [], "x"
    with data.open("wb") as file:
        for layer in range(int(np.ceil(gigabytes * 1e9 / weight.nbytes))):
            stored = TensorProto(name=f"w{layer}", dims=weight.shape, data_type=TensorProto.FLOAT)
            stored.data_location = TensorProto.EXTERNAL
            for key, value in (("location", data.name), ("offset", file.tell()), ("length", weight.nbytes)):
                stored.external_data.add(key=key, value=str(value))
            np.roll(weight, layer + 1).tofile(file)
            scale, bias = rng.uniform(0.9, 1.1, (2, width)).astype("float32")
            constants += [
                stored,
                numpy_helper.from_array(scale, f"s{layer}"),
                numpy_helper.from_array(bias, f"b{layer}"),
            ]
            records += [
                helper.make_node("MatMul", [last, f"w{layer}"], [f"product{layer}"]),
                helper.make_node("Mul", [f"product{layer}", f"s{layer}"], [f"scaled{layer}"]),
                helper.make_node("Add", [f"scaled{layer}", f"b{layer}"], [f"shifted{layer}"]),
                helper.make_node("Identity", [f"shifted{layer}"], [f"same{layer}"]),
                helper.make_node("Tanh", [f"same{layer}"], [last := f"out{layer}"]),
            ]
    _save(records, constants, width, last, path)


def _block(number: int, source: str) -> list[onnx.NodeProto]:
    def node(output: str, op: str, *inputs: str, **attrs: object) -> onnx.NodeProto:
        names = [name.format(number) for name in inputs]
        return helper.make_node(op, names, [f"{output}{number}"], f"{output}_{number}", **attrs)

    return [
        node("same", "Identity", source),
        node("product", "MatMul", "same{}", "w{}"),
        node("bias", "Mul", "b{}", "c{}"),
        node("sum", "Add", "product{}", "bias{}"),
        node("shape", "Shape", "sum{}"),
        node("batch", "Gather", "shape{}", "zero"),
        node("lead", "Unsqueeze", "batch{}", "axes"),
        node("target", "Concat", "lead{}", "heads", axis=0),
        node("split", "Reshape", "sum{}", "target{}"),
        node("turned", "Transpose", "split{}", perm=[0, 2, 1]),
        node("active", "Relu", "turned{}"),
        node("back", "Transpose", "active{}", perm=[0, 2, 1]),
        node("weights", "Softmax", "back{}"),
        node("joined", "Reshape", "weights{}", "flat"),
        node("cast", "Cast", "joined{}", to=TensorProto.FLOAT),
        node("gate", "Sigmoid", source),
        node("twin", "Sigmoid", source),
        node("gated", "Mul", "cast{}", "gate{}"),
        node("change", "Mul", "gated{}", "twin{}"),
        node("out", "Sub", "change{}", source),  # keeps the input's values in the output, however deep the model is
    ]


def _save(nodes: list[onnx.NodeProto], constants: list[TensorProto], width: int, output: str, path: Path) -> None:
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", width])] for name in ("x", output)]
    graph = helper.make_graph(nodes, path.stem, *ends, constants)
    path.write_bytes(
        helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)]).SerializeToString()
    )
