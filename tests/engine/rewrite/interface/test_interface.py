import numpy as np
import onnx
import pytest

from graphmill.engine.errors import InvalidSpecError, VerificationError
from graphmill.engine.rewrite.interface import onnx as onnx_interface
from graphmill.engine.rewrite.interface import signature
from tests.support.stateful import run, sketch
from tests.support.verifying import verified, with_weights

TEXT = """g (int64[batch,seq] ids, float[batch,seq,1] gain) => (float[batch,seq,4] y) {
    features = Gather(table, ids) scaled = Mul(features, gain) y = Tanh(scaled) }"""


def job(spec, **options):
    return verified(with_weights(TEXT, table=(9, 4)), spec=spec, **options)


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({"dims": {"batch": 1}}, "ids[INT64, 1xseq] gain[FLOAT, 1xseqx1] y[FLOAT, 1xseqx4]"),
        ({"input_shapes": {"ids": [2, None]}}, "ids[INT64, 2xseq] gain[FLOAT, 2xseqx1] y[FLOAT, 2xseqx4]"),
        ({"input_shapes": {"ids": ["b", "n"]}, "dims": {"b": 3}}, "ids[INT64, 3xn] gain[FLOAT, 3xnx1] y[FLOAT, 3xnx4]"),
        (
            {"io_types": {"ids": "int32", "y": "float16"}},
            "ids[INT32, batchxseq] gain[FLOAT, batchxseqx1] y[FLOAT16, batchxseqx4]",
        ),
        (
            {"rename": {"ids": "gain", "gain": "features", "y": "z"}, "input_shapes": {"ids": [1, 2]}},
            "gain[INT64, 1x2] features[FLOAT, 1x2x1] z[FLOAT, 1x2x4]",
        ),
        ({"inputs": ["features"]}, "features[FLOAT, batchxseqx4] gain[FLOAT, batchxseqx1] y[FLOAT, batchxseqx4]"),
        (
            {"inputs": ["scaled"], "rename": {"scaled": "ids"}, "dims": {"batch": 1}, "rebatch": "b"},
            "ids[FLOAT, bxseqx4] y[FLOAT, bxseqx4]",
        ),
    ],
)
def test_the_result_has_the_interface_that_was_asked_for(spec, expected):
    result = job(spec)
    values = (*result.model.graph.input, *result.model.graph.output)
    assert " ".join(onnx.helper.printable_value_info(value)[1:] for value in values) == expected
    assert result.report.verification.status == "passed"
    onnx.checker.check_model(result.model, full_check=True)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("name", ["ids", "tokens"])
def test_samples_may_have_the_old_or_the_new_name_and_type(name, dtype):
    spec = {"io_types": {"ids": "int32"}, "rename": {"ids": "tokens"}, "verify": {"generate": False}}
    verdict = job(spec, samples={name: np.array([[3, 8]], dtype), "gain": np.ones((1, 2, 1))}).report.verification
    assert (verdict.status, verdict.runs) == ("passed", [{"tokens": [1, 2], "gain": [1, 2, 1]}])


@pytest.mark.parametrize("given", [{"ids": np.array([[3, 8]])}, {"features": np.ones((1, 2, 4))}])
def test_samples_may_be_from_either_side_of_a_cut(given):
    spec = {"inputs": ["features"], "verify": {"generate": False}}
    verdict = job(spec, samples=given | {"gain": np.ones((1, 2, 1))}).report.verification
    assert (verdict.status, verdict.runs) == ("passed", [{"features": [1, 2, 4], "gain": [1, 2, 1]}])


def test_a_cut_at_a_shape_is_verified_on_values_from_the_original():
    text = "g (float[n,35] x) => (float[a,b] y) { t = Transpose(x) s = Shape(t) y = Reshape(x, s) }"
    assert verified(text, spec={"inputs": ["s"]}).report.verification.status == "passed"


@pytest.mark.parametrize("dtype", ["float16", "int16"])
def test_an_output_that_overflows_its_new_type_fails_the_job(dtype):
    text = "g (float[4] x) => (float[4] y) <float big = {1e9}> { y = Mul(x, big) }"
    with pytest.raises(VerificationError, match=f"output 'y' has the value .*, which {dtype} cannot hold"):
        verified(text, spec={"io_types": {"y": dtype}})
    spec = {"io_types": {"y": dtype}, "verify": {"generate": False}}
    assert verified(text, spec=spec, samples={"x": np.arange(4) * 1e-6}).report.verification.status == "passed"


@pytest.mark.parametrize("types", [{"y": "float32"}, {"x": "float32"}, {"x": "float64", "y": "int32"}])
def test_a_float16_model_takes_any_new_type(types):
    text = "g (float16[N,64] x) => (float16[N,64] y) { s = Mul(x, x)  t = Sin(s)  y = Mul(t, s) }"
    assert verified(text, spec={"io_types": types}).report.verification.status == "passed"


def test_verification_does_not_trust_the_renaming(monkeypatch):
    monkeypatch.setattr(onnx_interface, "rename", lambda model, _: signature.rename(model, {"a": "q", "b": "p"}))
    with pytest.raises(VerificationError, match="with its new interface"):
        verified("g (float[3] a, float[3] b) => (float[3] y) { y = Sub(a, b) }", spec={"rename": {"a": "p", "b": "q"}})


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"dims": {"btach": 1}}, r"no input has a dim named 'btach'; the named dims are \['batch', 'seq'\]"),
        ({"input_shapes": {"gain": [1, 1, "c"]}}, "does not fit input 'gain'"),
        ({"input_shapes": {"ids": [-1, 1]}}, "ids.0: must be a whole number from 0, a name, or null"),
        ({"rename": {"features": "f"}}, "no input or output 'features'"),
        ({"rename": {"ids": "y"}}, "two inputs or outputs would be named 'y'"),
        ({"io_types": {"ids": "int33"}}, "'int33' is not one of"),
        ({"inputs": ["feature"]}, "did you mean 'features'"),
        ({"inputs": ["features", "scaled"]}, "no output needs 'features'"),
        ({"rebatch": True}, "must be a name or a number from 1"),
        ({"outputs": []}, "spec.outputs: must not be empty$"),
        ({"dims": {"n": "one"}}, "spec.dims.n: must be a whole number$"),
        ({"rebatch": 2.0}, "the first dim of input 'ids' is not a static size"),
    ],
)
def test_an_interface_that_does_not_fit_names_the_cause(spec, cause):
    with pytest.raises(InvalidSpecError, match=cause):
        job(spec)


@pytest.mark.parametrize(
    "spec",
    [{"rebatch": 2}, {"inputs": ["y"]}, {"rename": {"x": "z"}}, {"io_types": {"x": "int32"}}, {"external_data": True}],
)
def test_other_formats_refuse_the_keys_that_are_only_for_onnx(spec):
    with pytest.raises(InvalidSpecError, match=f"{next(iter(spec))}: this is only for ONNX"):
        run(sketch("x Data; y Relu x"), spec)


@pytest.mark.parametrize("extra", [{}, {"optimize": False}, {"input_shapes": {"h": [3, 8]}}])
def test_a_cut_removes_an_input_whose_sizes_another_input_has(extra):
    text = """g (float[n,2,4] x) => (float[n,2,4] y) {
        h = Flatten(x) s = Shape(x) t = Tanh(h) r = Reshape(t, s) y = CastLike(r, x) }"""
    result = verified(text, spec={"inputs": ["h"], **extra})
    assert [value.name for value in result.model.graph.input] == ["h"]
    assert result.report.verification.status == "passed"


def test_a_cut_keeps_an_input_with_a_size_of_its_own():
    text = "g (float[n,m] x, float[1] v) => (float[n,m] y) { h = Tanh(v) s = Shape(x) y = Expand(h, s) }"
    assert [value.name for value in verified(text, spec={"inputs": ["h"]}).model.graph.input] == ["h", "x"]
