import numpy as np
import onnx
import pytest
from onnx import helper

from graphmill.engine.formats import load_model
from graphmill.engine.formats.onnx.arrays import from_array
from graphmill.engine.inspect.reading_constants import describe_constant, list_constants, stored_values
from graphmill.engine.job import JobFiles, Limits
from tests.support import stateful
from tests.support.rewriting import parse


def constants_of(model, folder):
    onnx.save(model, folder / "model.onnx")
    return stored_values(load_model(JobFiles(folder / "model.onnx")))


def described(tensor, folder):
    tensor.name = "w"
    output = helper.make_tensor_value_info("w", tensor.data_type, tensor.dims)
    model = helper.make_model(helper.make_graph([], "g", [], [output], [tensor]))
    return describe_constant(*constants_of(model, folder))


def test_small_values_are_exact(tmp_path):
    assert described(from_array(np.array([2**63 - 1])), tmp_path).values == ["9223372036854775807"]
    assert described(from_array(np.array([0.1, np.nan], np.float32)), tmp_path).values == ["0.1", "nan"]
    assert described(from_array(np.zeros((0, 2))), tmp_path).values == []
    text = onnx.TensorProto(data_type=onnx.TensorProto.STRING, dims=[2], string_data=[b"a", b"\xff"])
    assert described(text, tmp_path).values == ["a", "\ufffd"]


@pytest.mark.parametrize("dtype", ["int4", "int8", "bfloat16", "float8_e4m3fn", "float32"])
def test_a_large_constant_is_summed_over_its_chunks(dtype, tmp_path):
    numbers = np.random.default_rng(0).integers(-3, 5, 200_001)
    found = described(from_array(numbers.astype(dtype)), tmp_path)
    statistics = found.statistics
    assert [float(text) for text in found.values] == numbers[:64].tolist()
    assert (statistics.min, statistics.max, statistics.zero_share) == (-3, 4, np.mean(numbers == 0))
    assert [count for count in statistics.histogram if count] == np.bincount(numbers + 3).tolist()


def test_numbers_that_are_not_finite_are_counted_apart(tmp_path):
    found = described(from_array(np.array([np.nan, np.inf, -1.7e308, 1.7e308] * 20)), tmp_path).statistics
    assert (found.nans, found.infinities, found.histogram[0], found.histogram[-1]) == (20, 20, 20, 20)
    assert described(from_array(np.full(70, np.nan)), tmp_path).statistics.min is None


def test_the_reader_tells_apart_constants_of_two_branches(tmp_path):
    text = """g (bool c) => (float y) { y = If(c) <
        then_branch = a () => (float p) <float k = {1}> { [first] p = Sin(k) },
        else_branch = b () => (float q) <float k = {2}> { [second] q = Sin(k) }> }"""
    listed = list_constants(constants_of(parse(text), tmp_path))
    found = [listed.items[listed.position_of("k", reader)].constant.values for reader in ("first", "second")]
    assert found == [["1.0"], ["2.0"]]


def test_a_filled_constant_of_a_compiler_graph_is_not_expanded():
    outputs = [{"dtype": "float32", "shape": [2**20, 2**20]}]
    nodes = [
        {"name": "full", "op": "Const", "value": 3, "outputs": outputs},
        {"name": "bare", "op": "Const", "outputs": outputs},
    ]
    full, bare = map(describe_constant, stored_values(stateful.load({"nodes": nodes}, Limits(tensor_bytes=2**50))))
    assert (full.values, full.statistics.histogram) == (["3.0"] * 64, [2**40])
    assert bare.unavailable
