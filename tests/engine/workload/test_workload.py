"""Which samples a workload finds, with which labels, and how it draws and divides them."""

import numpy as np
import onnx
import pytest

from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.job import Job, JobFiles, Limits
from graphmill.engine.runtime.job_runtime import job_runtime
from graphmill.engine.spec import parse_spec
from graphmill.engine.workload.samples import Sample, Samples
from graphmill.engine.workload.workload import Workload
from tests.support.verifying import with_weights

X = np.random.default_rng(0).normal(size=(40, 4)).astype("float32")
SINE = "g (float[n,4] x) => (float[n,4] y) { y = Sin(x) }"


@pytest.fixture
def workload(tmp_path):
    def build(text, arrays, spec=None, **weights):
        model = with_weights(text, **weights)
        model.opset_import.append(onnx.helper.make_opsetid("ai.onnx.ml", 1))
        onnx.save(model, tmp_path / "in.onnx")
        np.savez(tmp_path / "in.npz", **arrays)
        files = JobFiles(tmp_path / "in.onnx", samples=tmp_path / "in.npz" if arrays else None)
        return Workload(Job(files, "onnx", parse_spec(spec), Limits(), tmp_path, tmp_path))

    return build


def split(workload):
    return workload.split(job_runtime(workload.job).open(workload.model, "the original"))


def labels(samples):
    return [None if sample.label is None else sample.label.tolist() for sample in samples]


ROWS = {
    "a layer": ("float[n,4] y", "y = MatMul(x, w)", 40),
    "the batch on another axis": ("float[4,n] y", "y = Transpose(x)", 40),
    "rows that are flattened": ("float[?] y", "s = Constant<value_ints=[-1]>() y = Reshape(x, s)", 40),
    "an output that is constant": ("float[n,4] y, float[4,4] z", "y = Sin(x) z = Cos(w)", 40),
    "a map for each row": ("seq(map(int64,float)) y", "y = ai.onnx.ml.ZipMap<classlabels_int64s=[0,1,2,3]>(x)", 40),
    "only one row runs": ("float[1,4] y", "s = Constant<value_ints=[1,4]>() y = Reshape(x, s)", 40),
    "a softmax over the rows": ("float[n,4] y", "y = Softmax<axis=0>(x)", 1),
    "a summary of the rows": ("float[n,4] y, float[1,1] z", "y = Sin(x) z = ReduceMean(x)", 1),
    "a slight mixing": (
        "float[n,4] y",
        "s = Softmax<axis=0>(x) k = Constant<value_float=0.01>() m = Mul(s, k) y = Add(x, m)",
        1,
    ),
    "positions": (
        "float[?,4] y",
        "s = Constant<value_ints=[40,4]>() p = ConstantOfShape(s) y = Add(x, p)",
        1,
    ),
    "outputs that show nothing": ("float[n,4] y", "y = Sub(x, x)", 1),
}


@pytest.mark.parametrize(("outputs", "body", "count"), ROWS.values(), ids=ROWS)
def test_rows_are_samples_only_if_they_are_independent(workload, outputs, body, count):
    found = workload(f"g (float[n,4] x) => ({outputs}) {{ {body} }}", {"x": X}, w=(4, 4))
    assert len(found.samples) == count
    assert np.array_equal(np.concatenate([sample.feed["x"] for sample in found.samples]), X)


def test_the_steps_of_a_recurrent_layer_stay_together(workload):
    text = "g (float[t,1,4] x) => (float[t,1,1,4] y) { y = LSTM<hidden_size=4>(x, w, r) }"
    assert len(workload(text, {"x": X[:, None]}, w=(1, 16, 4), r=(1, 16, 4)).samples) == 1


def test_rows_share_the_inputs_that_have_no_batch(workload):
    text = "g (float[n,4] x, float[4] gain, float bias) => (float[n,4] y) { a = Mul(x, gain) y = Add(a, bias) }"
    sample = workload(text, {"x": np.asfortranarray(X), "gain": X[0], "bias": 2}).samples[7]
    assert {name: array.tolist() for name, array in sample.feed.items()} == {
        "x": X[7:8].tolist(),
        "gain": X[0].tolist(),
        "bias": 2,
    }


LABELS = {
    "for a batch": ({"x": X[:2], "labels": [5, 6]}, [[5], [6]]),
    "for a batch with a name": ({"a/x": X[:2], "a/labels": ["cat", "dog"]}, [["cat"], ["dog"]]),
    "beside unnamed arrays": ({"arr_0": X[:2], "labels": [5, 6]}, [[5], [6]]),
    "for each sample": ({"a/x": X[:2], "a/labels": [5, 6], "b/x": X[2:3], "b/labels": 7}, [[5, 6], 7]),
    "for some samples": ({"a/x": X[:1], "b/x": X[1:2], "b/labels": [7]}, [None, [7]]),
    "one array for all samples": ({"a/x": X[:1], "b/x": X[1:2], "labels": [5, 6]}, [[5], [6]]),
    "none": ({"x": X[:2]}, [None, None]),
}


@pytest.mark.parametrize(("arrays", "expected"), LABELS.values(), ids=LABELS)
def test_labels(workload, arrays, expected):
    samples = workload(SINE, arrays).samples
    assert labels(samples) == expected
    assert all(list(sample.feed) == ["x"] for sample in samples)


@pytest.mark.parametrize("spec", [{}, {"rename": {"labels": "targets"}}, {"outputs": ["y"]}])
def test_an_input_named_labels_is_no_label(workload, spec):
    text = "g (float[n,4] x, float[n,4] labels) => (float[n,4] y, float[n,4] z) { y = Sin(x) z = Sub(y, labels) }"
    assert labels(workload(text, {"x": X[:2], "labels": X[2:4]}, spec).samples) == [None, None]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": X, "labels": range(39)}, r"40 rows, but `labels` has the shape \[39\]"),
        ({"a/x": X, "b/x": X, "labels": 1}, r"2 samples, but `labels` has the shape \[\]"),
        ({"a/x": X, "a/labels": 1, "labels": 1}, "not both"),
        ({"x": X, "label": range(40)}, "did you mean 'labels'"),
        ({"labels": range(40)}, "no array for input 'x'"),
        ({"a/x": X, "b/labels": 1}, "sample 'b': there is no array for input 'x'"),
    ],
)
def test_labels_that_belong_to_nothing_are_refused(workload, arrays, message):
    with pytest.raises(InvalidSpecError, match=message):
        list(workload(SINE, arrays).samples)


@pytest.mark.parametrize("arrays", [{"x": X[:3]}, {f"{at}/x": X[at : at + 1] for at in range(3)}])
def test_each_old_sample_fills_a_new_static_batch(workload, arrays):
    samples = workload(SINE.replace("[n,", "[1,"), arrays | {"labels": [5, 6, 7]}, {"rebatch": 2}).samples
    assert [sample.feed["x"].tolist() for sample in samples] == [[row, row] for row in X[:3].tolist()]
    assert labels(samples) == [[5, 5], [6, 6], [7, 7]]


@pytest.mark.parametrize("arrays", [{"x": X}, {"x": X, "rate": 9}, {"arr_0": X}, {"arr_0": X, "arr_1": 9}])
def test_an_input_that_became_a_constant_may_be_given_or_not(workload, arrays):
    text = "g (float[n,4] x, float rate) => (float[n,4] y) { y = Mul(x, rate) }"
    assert list(workload(text, arrays, {"constants": {"rate": 2}}).samples[39].feed) == ["x"]


def test_rows_pass_the_front_of_a_cut_with_their_labels(workload):
    text = "g (float[n,4] x, float rate, float[n,4] b) => (float[n,4] y) { h = Mul(x, rate) y = Add(h, b) }"
    spec = {"inputs": ["h", "b"], "constants": {"rate": 2}, "rename": {"b": "bias"}}
    sample = workload(text, {"x": X, "bias": -X, "labels": range(40)}, spec).samples[9]
    assert (sample.feed["h"].tolist(), sample.feed["bias"].tolist()) == ((2 * X[9:10]).tolist(), (-X[9:10]).tolist())
    assert sample.label.tolist() == [9]


def test_a_draw_is_even_repeatable_and_lazy():
    read = []
    samples = Samples(lambda index: read.append(index) or Sample("", {"x": index}), range(100_000))
    drawn = samples[:].draw(100)
    assert not read
    places = [sample.feed["x"] for sample in drawn]
    assert read == places == [sample.feed["x"] for sample in samples.draw(100)]
    assert [place // 1000 for place in places] == list(range(100))
    assert {place % 10 for place in places} == set(range(10))


def test_the_split_is_of_distinct_samples_and_repeats(workload):
    arrays = {"x": np.tile(X, (8, 1)), "labels": np.tile(range(40), 8)}
    first, second = split(workload(SINE, arrays)), split(workload(SINE, arrays))
    assert (len(first.search), len(first.held_out), len(first.timed), first.can_calibrate) == (25, 15, 4, True)
    assert sorted(labels(first.search) + labels(first.held_out)) == [[label] for label in range(40)]
    assert labels(first.held_out) == labels(second.held_out) != sorted(labels(first.held_out))
    assert all(np.array_equal(sample.feed["x"], X[sample.label]) for sample in first.held_out[:5])


@pytest.mark.parametrize(
    ("arrays", "origins"), [({}, ["generated"] * 3), ({"x": X[:1]}, ["generated", "user", "user"])]
)
def test_too_few_samples_leave_the_search_to_generated_inputs(workload, arrays, origins):
    parts = split(workload(SINE, arrays))
    assert [part.origin for part in parts[:3]] == origins
    assert all(parts[:3]) and not parts.can_calibrate


def test_a_merged_decoder_is_timed_on_its_next_token(workload):
    text = """g (float[1,n] ids, float[1,m] mask, float[1,e] encoder_mask, float[1,p,1] past, bool[1] use_cache_branch)
        => (float[1,?,1] present) <int64[1] last = {2}> {
        a = Unsqueeze(ids, last) present = Concat<axis=1>(past, a) }"""
    ones = np.ones((1, 4))
    prompt = {"ids": X[:1], "mask": ones, "encoder_mask": ones, "past": np.ones((1, 0, 1)), "use_cache_branch": [False]}
    timed = split(workload(text, prompt)).timed
    assert timed.origin == "next_token"
    assert [array.shape[1:2] for array in timed[0].feed.values()] == [(1,), (5,), (4,), (4,), ()]
    assert timed[0].feed["use_cache_branch"].all()
