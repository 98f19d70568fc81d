"""The user's own inputs."""

import io
import zipfile

import numpy as np
import pytest

from graphmill.engine.errors import InvalidSpecError, LimitExceededError
from graphmill.engine.job import Limits
from tests.support.verifying import dropping, verdict, verified

MODEL = """g (float[N,2] x, int32[N,1] n) => (float[N,2] y, float[N,2] z) <float top = {1000}> {
    z = Min(x, top)  f = Cast<to=1>(n)  y = Add(z, f)
}"""
X, N = np.full((7, 2), 5000.5, "float32"), np.ones((7, 1), "int32")


def npz(*arrays, save=np.savez, **named):
    save(buffer := io.BytesIO(), *arrays, **named)
    return buffer.getvalue()


def zipped(name, content):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(name, content)
    return buffer.getvalue()


def claiming_a_terabyte():
    np.lib.format.write_array_header_1_0(
        buffer := io.BytesIO(), {"descr": "<f4", "fortran_order": False, "shape": (2**38,)}
    )
    return zipped("x.npy", buffer.getvalue())


SAVED_AS = {
    "plain": npz(x=X, n=N),
    "compressed": npz(x=X, n=N, save=np.savez_compressed),
    "numpy's default widths": npz(x=X.astype("float64"), n=N.astype("int64")),
    "by position": npz(X, N),
    "Fortran order and big-endian": npz(x=np.asfortranarray(X).astype(">f4"), n=N),
}


@pytest.mark.parametrize("samples", SAVED_AS.values(), ids=SAVED_AS)
def test_samples_catch_what_generated_inputs_cannot(samples):
    assert verdict(verified(MODEL, dropping("Min"))) == ("passed", [])
    result = verified(MODEL, dropping("Min"), samples=samples)
    verification = result.report.verification
    assert verdict(result) == ("passed", ["drop_min"])
    assert (verification.samples, verification.runs[0]) == (1, {"x": [7, 2], "n": [7, 1]})
    assert len(verification.runs) > 1


def test_several_samples_and_nothing_generated():
    samples = {"long/x": X, "long/n": N, "short/x": X[:1], "short/n": N[:1]}
    verification = verified(MODEL, samples=samples, spec={"verify": {"generate": False}}).report.verification
    assert [run["x"] for run in verification.runs] == [[7, 2], [1, 2]]


def test_each_row_is_a_sample_once_the_batch_is_pinned_to_one():
    spec = {"dims": {"N": 1}, "verify": {"generate": False}}
    verification = verified(MODEL, samples={"x": X, "n": N}, spec=spec).report.verification
    assert (verification.samples, verification.runs[0]) == (7, {"x": [1, 2], "n": [1, 1]})
    with pytest.raises(InvalidSpecError, match="does not fit"):
        verified(MODEL, samples={"x": X, "n": N[:3]}, spec=spec)


def test_nothing_generated_and_no_samples_is_skipped():
    assert verdict(verified(MODEL, spec={"verify": {"generate": False}})) == ("skipped", [])


@pytest.mark.parametrize("samples", [{"x": X}, {"x": X, "n": N}])
def test_an_input_that_is_cut_away_may_be_given_or_not(samples):
    assert verified(MODEL, samples=samples, spec={"outputs": ["z"]}).report.verification.samples == 1


def test_text():
    text = "g (string[N] t) => (float[N] y) { y = Cast<to=1>(t) }"
    assert verified(text, samples={"t": np.array(["1.5", "2"])}).report.verification.runs[0] == {"t": [2]}


BAD = {
    "no array for input 'n'": npz(x=X),
    "no input 'xx'.*did you mean 'x'": npz(xx=X, n=N),
    r"\[7, 3\] does not fit input 'x'": npz(x=np.ones((7, 3)), n=N),
    "the original model fails on sample 1": npz(x=X, n=N[:3]),
    "'n' takes int32, which cannot hold these float64": npz(x=X, n=N / 2),
    "'n' takes int32, which cannot hold these int64": npz(x=X, n=N.astype("int64") * 2**40),
    "pickled objects": npz({"x": X, "n": N}),
    "no arrays": npz(),
    "shorter than its shape": claiming_a_terabyte(),
    "not a whole .npz file.*magic": zipped("x.csv", "1,2\n3,4\n5,6\n"),
    "not a whole .npz file.*not a zip": npz(x=X, n=N)[:200],
    "not a whole .npz": b"",
}


@pytest.mark.parametrize(("message", "samples"), BAD.items(), ids=BAD)
def test_a_bad_file_gets_a_message_that_names_the_cause(message, samples):
    with pytest.raises(InvalidSpecError, match=f"^samples: .*{message}"):
        verified(MODEL, samples=samples)


def test_a_sample_that_the_original_rejects():
    text = "g (int64[N] i) => (float[N] y) <float[2] table = {1, 2}> { y = Gather(table, i) }"
    with pytest.raises(InvalidSpecError, match=r"the original model fails on sample 1: .*Gather"):
        verified(text, samples={"i": np.array([9])})


def test_the_limit_counts_unpacked_bytes():
    samples = npz(x=np.zeros((2**18, 2), "float32"), n=N, save=np.savez_compressed)
    assert len(samples) < 2**20
    with pytest.raises(LimitExceededError, match="past the limit of 1,048,576"):
        verified(MODEL, samples=samples, limits=Limits(sample_bytes=2**20))
