"""Each model takes an `error`, which is added before its last steps, so a test decides how lossy the copy is."""

import numpy as np
import onnx
import pytest

from graphmill.engine.accuracy.judge import Judge
from graphmill.engine.accuracy.measuring import Check, OutputSlice, measure
from graphmill.engine.accuracy.metrics import KL
from graphmill.engine.accuracy.score import Score
from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.job import Job, JobFiles, Limits
from graphmill.engine.runtime.runner import Runner
from graphmill.engine.spec import parse_spec
from graphmill.engine.workload.samples import Sample, Samples
from graphmill.engine.workload.workload import Workload
from tests.support.compress_traps import build, normal


class Bench:
    def __init__(self, folder):
        self.folder = folder

    def __call__(self, outputs, body, shape=(1, 32), count=24, edit=lambda x: x, more=None, budget=None, **options):
        """`body` reads `a`, the result of a linear layer that changes nothing."""
        rng, path, dims = np.random.default_rng(0), self.folder / "model.onnx", list(shape)
        inputs = f"float{dims} x, float{dims} error" + (", int64[1, n] attention_mask" if more else "")
        text = f"g ({inputs}) => ({outputs}) {{ b = Add(x, error) a = MatMul(b, eye) {body} }}"
        onnx.save(build(text, eye=np.eye(shape[-1])), path)
        zeros = {"error": np.zeros(shape, "float32")} | (more or {})
        self.feeds = [{"x": edit(normal(rng, *shape)).astype("float32")} | zeros for _ in range(count)]
        self.runner, spec = Runner(path), parse_spec({"compress": budget or {}})
        labels = options.get("labels", [None] * count)
        samples = Samples(lambda index: Sample("a sample", self.feeds[index], labels[index]), range(count))
        job = Job(JobFiles(path), "onnx", spec, Limits(), self.folder, self.folder, metric=options.get("function"))
        self.judge = Judge(Workload(job), self.runner, samples, spec.compress)
        return self

    def score(self, error):
        """`error` is the size of random errors, or a function of the input."""
        rng = np.random.default_rng(1)
        make = error if callable(error) else lambda x: error * normal(rng, *x.shape)
        return self.judge.score(
            self.runner, convert=lambda feed: feed | {"error": make(feed["x"]).astype("float32")}, describes=True
        )

    def smooth_loads(self, error):
        feed = self.feeds[0]
        outputs = (self.runner.run(one) for one in (feed, feed | {"error": error}))
        return self.judge.smooth_loads(measure(feed, *outputs, None, self.judge.guiding_checks))

    @property
    def kinds(self):
        return {part.name: "+".join([part.kind, *part.also]) for part in self.judge.parts}


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


def missed(score):
    return [name for name, load in score.loads().items() if load > 1]


Y, LOGITS = "float[1, 32] y", "float[1, 32] logits"


@pytest.mark.parametrize(
    ("output", "body", "kind"),
    [
        (LOGITS, "logits = Identity(a)", "logits"),
        (Y, "y = LogSoftmax(a)", "logits"),
        (Y, "y = Identity(a)", "logits+values"),
        (Y, "y = Softmax(a)", "probabilities"),
        (Y, "y = Sigmoid(a)", "scores"),
        (Y, "c = Tanh(a) y = Abs(c)", "scores+values"),
        (Y, "y = Tanh(a)", "values"),
        (Y, "n = ReduceL2(a) y = Div(a, n)", "values"),
        ("float[1, 32] embedding", "embedding = Identity(a)", "values"),
        ("int64[1, 1] y", "y = ArgMax<axis = 1>(a)", "labels+answers"),
    ],
)
def test_an_outputs_kind_follows_from_its_nodes_and_its_values(bench, output, body, kind):
    assert list(bench(output, body, count=4).kinds.values()) == [kind]


def test_the_kl_divergence_ignores_an_offset_that_flatters_the_cosine(bench):
    score = bench(LOGITS, "logits = Identity(a)", edit=lambda x: x + 100).score(lambda x: 0.3 * (x - 100))
    before, after = (
        np.exp(scale * (np.concatenate([feed["x"] for feed in bench.feeds]) - 100.0)) for scale in (1, 1.3)
    )
    before, after = (weights / weights.sum(1, keepdims=True) for weights in (before, after))
    report = score.report()
    assert report.outputs["logits"].kl.mean == pytest.approx((before * np.log(before / after)).sum(1).mean(), rel=1e-3)
    assert report.cosine > 0.9999 and missed(score) == ["the KL divergence of 'logits'"]


@pytest.mark.parametrize("offset", [100, 100 * np.arange(32)], ids=["one", "by channel"])
def test_values_are_judged_without_their_offset(bench, offset):
    bench(Y, "y = Abs(a)", edit=lambda x: x + 100 + offset)
    assert "the cosine of 'y'" in missed(bench.score(0.3))
    assert bench.score(0.03).shown


def test_values_must_keep_their_scale(bench):
    assert missed(bench(Y, "y = Neg(a)").score(lambda x: x / 10)) == ["the scale of 'y'"]


def test_a_single_number_is_judged_across_the_samples(bench):
    bench("float[1, 1] y", "y = Neg(a)", (1, 1), edit=lambda x: x + 50)
    assert (bench.score(0.3).kept, bench.score(0.03).kept) == (False, True)


def test_scores_that_matter_count_however_many_are_near_zero(bench):
    def with_one_peak(x):
        return np.where(x == x.max(), 0, x / 10 - 4)

    bench("float[1, 500, 32] y", "y = Sigmoid(a)", (1, 500, 32), edit=with_one_peak)
    assert not bench.score(lambda x: -0.4 * (x == 0)).kept
    assert bench.score(lambda x: 0.4 * (x != 0)).shown


@pytest.mark.parametrize("hide_sizes", ["", "s = Shape(x) t = Cast<to = 1>(s) u = Cast<to = 7>(t) r = Reshape(a, u)"])
def test_boxes_and_scores_in_one_output_are_judged_apart(bench, hide_sizes):
    body = f"""{hide_sizes or "r = Identity(a)"}
        sizes = Constant<value_ints = [4, 8]>() k = Constant<value_float = 300.0>()
        p, q = Split<axis = 1>(r, sizes) boxes = Mul(p, k) scores = Sigmoid(q) y = Concat<axis = 1>(boxes, scores)"""
    score = bench("float[1, 12, 50] y", body, (1, 12, 50)).score(lambda x: (np.arange(12) > 3)[:, None] * -0.3 + 0 * x)
    assert [(part.name, part.kind) for part in score.report().outputs["y"].parts] == [
        ("y[:, 0:4]", "values"),
        ("y[:, 4:12]", "scores"),
    ]
    assert score.report().cosine > 0.9999 and "the scores of 'y[:, 4:12]'" in missed(score)


def test_a_detectors_few_objects_are_not_thinned_out_by_its_empty_queries(bench):
    def with_one_object(x):
        x[..., -1], x[0, 0, 0] = 12, 12.5
        return x

    body = (
        "logits = Identity(a) s = Constant<value_ints = [4, 5, 6, 7]>() c = Gather<axis = 2>(x, s) boxes = Sigmoid(c)"
    )
    bench("float[1, 100, 32] logits, float[1, 100, 4] boxes", body, (1, 100, 32), edit=with_one_object)
    assert missed(bench.score(lambda x: -0.6 * (x == 12.5))) == ["the scores of 'logits'"]
    assert bench.score(lambda x: np.roll(x, 1, axis=1) - x).loads()["the scores of 'logits'"] == 0
    assert bench.kinds == {"logits": "logits+scores", "boxes": "values"}


def test_padded_positions_do_not_count(bench):
    mask = np.array([[1] + [0] * 49])
    bench("float[1, 50, 32] logits", "logits = Identity(a)", (1, 50, 32), more={"attention_mask": mask})
    assert bench.score(lambda x: x * (1 - mask[..., None])).shown
    assert not bench.score(lambda x: 0.3 * x * mask[..., None]).kept


def test_a_cache_has_one_limit(bench):
    outputs = ", ".join(f"float[1, 2, 4, 32] present_{number}" for number in (0, 1))
    score = bench(outputs, "present_0 = Neg(a) present_1 = Abs(a)", (1, 2, 4, 32)).score(0.01)
    assert list(score.loads()) == ["the cosine of the cache", "the scale of the cache"]


def test_a_users_limit_adds_to_the_defaults_and_null_turns_one_off(bench):
    def limits(**budget):
        return [name.split()[1] for name in bench(LOGITS, "logits = Neg(a)", count=2, budget=budget).score(0).loads()]

    assert limits() == ["KL"]
    assert limits(min_cosine=0.99, min_top1=0.9) == ["KL", "cosine", "top-1"]
    assert limits(max_kl=None, min_top1=0.9) == ["top-1"]
    assert limits(outputs={"logits": "values"}) == ["cosine", "scale"]


@pytest.mark.parametrize("budget", [{}, {"min_cosine": 0.99, "max_kl": None}])
def test_a_stored_spec_means_the_same(budget):
    stored = parse_spec(parse_spec({"compress": budget}).model_dump_json()).compress
    assert ("min_cosine" in stored.model_fields_set, stored.max_kl is None) == (bool(budget), bool(budget))


def test_twelve_unchanged_answers_show_nothing(bench):
    score = bench(LOGITS, "logits = Identity(a)", count=12, budget={"min_top1": 0.99}).score(1e-4)
    report = score.report(other_samples=12)
    assert (report.top1, score.kept, score.passes, report.budget_shown) == (1, True, True, False)
    assert 800 < report.samples_needed < 900 and f"{report.samples_needed} samples in all" in report.verdict()
    assert score.load(unseen=12) < 0.01


def test_a_confident_model_is_not_shown_by_samples_that_are_far_from_a_tie(bench):
    score = bench("float[1, 2] logits", "logits = Identity(a)", (1, 2), edit=lambda x: x + np.array([12, 0])).score(0.5)
    assert score.kept and not score.passes


def test_the_interval_holds_for_a_classifier_that_errs_most_at_its_rare_ties():
    rng, part = np.random.default_rng(0), OutputSlice("logits", "logits", "")
    leads = rng.choice([0, 3, 5, 7, 9], 1000, p=[0.04, 0.06, 0.1, 0.3, 0.5])
    rows = np.stack([leads, 0 * leads], 1)[:, None].astype("float32")
    moved = rows + normal(rng, 1000, 1, 2) * np.exp(-leads / 4)[:, None, None]
    found = [{"kl": KL.assess(*pair)} for pair in zip(rows, moved, strict=True)]
    check = Check("kl", part, KL, allowed=np.mean([sample["kl"].loss for sample in found]))
    draws = ([found[index] for index in rng.integers(1000, size=24)] for _ in range(200))
    assert np.mean([Score([part], [check], samples, None, True).shown for samples in draws]) <= 0.05


def test_smooth_loads_grow_with_the_variance_of_the_error(bench):
    body = "logits = Identity(a) s = Sigmoid(a) v = Tanh(a)"
    bench(f"{LOGITS}, float[1, 32] s, float[1, 32] v", body, budget={"min_top1": 0.99})
    error = normal(np.random.default_rng(2), 1, 32)
    small, large = (bench.smooth_loads(size * error) for size in (0.005, 0.01))
    assert len(small) == 5
    for name, load in small.items():
        assert large[name] / load == pytest.approx(4, rel=0.15), name


def test_a_users_metric_has_a_smooth_load_that_is_zero_without_an_error(bench):
    bench(LOGITS, "logits = Identity(a)", labels=[0] * 24, function=hits)
    loads = [bench.smooth_loads(size * bench.feeds[0]["x"]) for size in (0, 1)]
    assert list(loads[0].values()) == [0, 0] and all(loads[1].values())


@pytest.mark.parametrize(("source", "is_limited"), [("a", False), ("x", True)])
def test_integers_are_limited_unless_a_float_output_has_their_layers(bench, source, is_limited):
    bench(f"{LOGITS}, int64[1, 1] best", f"logits = Neg({source}) best = ArgMax<axis = 1>(a)")
    assert ("the top-1 of 'best'" in missed(bench.score(1))) == is_limited


def test_an_output_that_is_always_zero_does_not_stand_in_the_way(bench):
    assert bench(f"{LOGITS}, {Y}", "logits = Identity(a) y = Sub(a, a)").score(0.01).shown


def test_a_nan_or_an_overflow_misses_every_budget(bench):
    bench(LOGITS, "logits = Identity(a)")
    assert not bench.score(lambda x: np.where(x == bench.feeds[3]["x"].max(), np.inf, 0)).kept


def hits(outputs, labels):
    return np.mean([output["logits"].argmax() == label for output, label in zip(outputs, labels, strict=True)])


@pytest.mark.parametrize("how", [{"budget": {"metric": "accuracy", "max_drop": 0.2}}, {"function": hits}])
def test_a_users_metric_may_fall_only_so_far(bench, how):
    labels = [feed["x"].argmax() for feed in bench(LOGITS, "logits = Identity(a)", count=48).feeds]
    bench(LOGITS, "logits = Identity(a)", count=48, labels=labels, **{"budget": {"max_drop": 0.2}} | how)
    close, far = bench.score(1e-3), bench.score(2)
    assert close.shown and close.report().metric.drop.high == pytest.approx(1 - (1 / 60) ** (1 / 48), rel=0.05)
    assert far.report().metric.original == pytest.approx(1) and far.report().metric.result < 0.5
    assert "the drop of your metric" in missed(far)
    assert bench.smooth_loads(bench.feeds[5]["x"] / 1e3)[missed(far)[-1]]


@pytest.mark.parametrize(
    ("budget", "message"),
    [
        ({"outputs": {"z": "logits"}}, "no output 'z'"),
        ({"outputs": {"y": "scores"}}, "beyond 0 to 1"),
        ({"outputs": {"y": "ignore"}}, "every output is ignored"),
        ({"metric": "acuracy"}, "did you mean 'accuracy'"),
        ({"metric": "accuracy"}, "needs samples with `labels`"),
        ({"max_drop": 0.1}, "give `metric` too"),
    ],
)
def test_a_budget_that_cannot_be_judged_is_refused(bench, budget, message):
    with pytest.raises(InvalidSpecError, match=message):
        bench(Y, "y = Identity(a)", count=2, budget=budget)


@pytest.mark.parametrize("output", ["logits", "embedding"])
def test_the_samples_that_changed_most_have_both_answers(bench, output):
    def error(x):
        return (np.arange(32)[None] == 7) * (9 if np.array_equal(x, worst) else 0.1)

    worst = bench(f"float[1, 32] {output}", f"{output} = Identity(a)").feeds[13]["x"]
    first, *others = bench.score(error).report().changed_samples
    assert (first.output, len(others)) == (output, 4)
    if output == "logits":
        likeliest = (f"class {worst.argmax()}", pytest.approx(np.exp(worst.max()) / np.exp(worst).sum(), rel=1e-4))
        assert (first.original[0].name, first.original[0].value) == likeliest
        assert (first.figure, first.result[0].name, first.value > 100 * others[0].value) == ("kl", "class 7", True)
    else:
        pair = [(answer.name, answer.value) for answer in (*first.original, *first.result)]
        assert pair == [("[0, 7]", pytest.approx(worst[0, 7] + shift, rel=1e-4)) for shift in (0, 9)]
    assert bench.score(0).report().changed_samples == []


@pytest.mark.parametrize(
    ("outputs", "body", "shape", "label_of"),
    [
        ("float[1, 1] logit", "logit = Identity(a)", (1, 1), lambda x: x[0] > 0),
        ("float[1, 1] y", "y = Sigmoid(a)", (1, 1), lambda x: x[0] > 0),
        ("float[1, 4, 6, 4] logits", "logits = Identity(a)", (1, 4, 6, 4), lambda x: x.argmax(1)),
        ("float[1, 4, 6, 4] logits", "logits = Identity(a)", (1, 4, 6, 4), lambda x: x.argmax(3)),
    ],
)
def test_accuracy_reads_single_logits_and_finds_the_axis_of_the_classes(bench, outputs, body, shape, label_of):
    labels = [label_of(feed["x"]).astype("int64") for feed in bench(outputs, body, shape).feeds]
    score = bench(outputs, body, shape, budget={"metric": "accuracy"}, labels=labels).score(0)
    assert score.report().metric.original == 1


@pytest.mark.parametrize(
    ("label", "message"), [([32], "a label is 32, but the output has the classes 0 to 31"), (np.eye(32)[:1], "one-hot")]
)
def test_labels_that_no_answer_could_match_are_refused(bench, label, message):
    with pytest.raises(InvalidSpecError, match=message):
        bench(LOGITS, "logits = Identity(a)", budget={"metric": "accuracy"}, labels=[np.array(label)] * 24)


def test_a_function_that_returns_a_figure_for_each_sample_is_refused(bench):
    with pytest.raises(InvalidSpecError, match="one number for all the samples"):
        bench(LOGITS, "logits = Identity(a)", function=lambda outputs, _: [1.0] * len(outputs))


def test_a_changed_answer_comes_before_a_larger_divergence(bench):
    def error(x):
        return (np.arange(32)[None] == 1) * 0.02 if np.array_equal(x, tie) else (np.arange(32)[None] == 0) * 2.0

    sure, tie = (np.array([[6, rival, *[0] * 30]], "float32") for rival in (0, 5.99))
    inputs = iter([sure, sure, tie, sure])
    bench(LOGITS, "logits = Identity(a)", edit=lambda _: next(inputs), count=4)
    first, second, *_ = bench.score(error).report().changed_samples
    assert (first.original[0].name, first.result[0].name, first.value < second.value) == ("class 0", "class 1", True)


@pytest.mark.parametrize(
    ("output", "body"),
    [
        ("float y", "y = ReduceSum<keepdims = 0>(a)"),
        ("float[1, 1] logits", "logits = ReduceSum(a)"),
        ("int64[1, 1] y", "y = ArgMax<axis = 1>(a)"),
        (Y, "y = Sigmoid(a)"),
        (Y, "y = Sqrt(a)"),
        ("seq(float[1, 32]) y", "y = SequenceConstruct(a, a)"),
    ],
)
def test_changes_are_described_for_every_kind_of_output(bench, output, body):
    report = bench(output, body, count=8).score(1).report()
    worst = type(report).model_validate_json(report.model_dump_json()).changed_samples[0]
    assert 0 < len(worst.original) == len(worst.result) <= 3
    assert worst.original != worst.result
