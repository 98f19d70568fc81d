"""Counts how often a budget that graphmill calls shown really holds, over small seeded models.

    python -m benchmarks.compress_coverage [--count 100] [--first SEED]

Each model gets few samples, some of them much louder than the rest, and a limit between the errors of int8 and int4,
so that the search must go near it. The figure is then measured on 2,000 fresh inputs, by code of this file's own.
"""

import argparse
from collections import defaultdict
from itertools import chain, pairwise
from statistics import median

import numpy as np
import onnx
import onnxruntime

import graphmill
from benchmarks.compress_fidelity import centred_cosine, divergences
from benchmarks.tables import print_table
from tests.support.compress_traps import build, dense

FRESH, WIDTH = 2000, 96
HEADS = {
    "two classes": (2, "logits = Identity(z)"),
    "logits": (40, "logits = Identity(z)"),
    "probabilities": (12, "probabilities = Softmax(z)"),
    "scores": (24, "scores = Sigmoid(z)"),
    "embedding": (48, "embedding = Identity(z)"),
}


def make_model(family: str, rng: np.random.Generator) -> onnx.ModelProto:
    (size, head), layers = HEADS[family], int(rng.integers(2, 5))
    weights = {f"w{at}": 1.3 * dense(rng, *dims) for at, dims in enumerate(pairwise([WIDTH] * (layers + 1)))}
    body = " ".join(
        f"m{at} = MatMul(h{at}, w{at}) h{at + 1} = {rng.choice(['Relu', 'Tanh'])}(m{at})" for at in range(layers)
    )
    text = f"""g (float[n, t, {WIDTH}] x) => (float[n, t, {size}] {head.split()[0]}) {{
        h0 = Identity(x) {body} z = MatMul(h{layers}, last) {head} }}"""
    return build(text, **weights, last=np.exp(rng.uniform(0, 2.3)) * dense(rng, WIDTH, size))


def losses(family: str, want: np.ndarray, got: np.ndarray) -> np.ndarray:
    """Returns the loss on each input, as docs/accuracy.md defines it."""
    if family == "embedding":
        return 1 - np.array([centred_cosine(*pair) for pair in zip(want, got, strict=True)])
    if family != "scores":
        return divergences(want, got, "probabilities" if family == "probabilities" else "logits").mean(1)
    weights = (np.maximum(want, got) - 0.1).clip(0)
    return np.sqrt((weights * (want - got) ** 2).sum((1, 2)) / weights.sum((1, 2)))


def trial(seed: int) -> tuple[str, bool, float]:
    """Returns the model's family, whether its budget was shown, and the share of the limit that fresh inputs use."""
    rng, family = np.random.default_rng(seed), list(HEADS)[seed % len(HEADS)]
    model, count, positions = make_model(family, rng), int(rng.choice([32, 64, 128])), int(rng.choice([1, 1, 8]))
    loudness = rng.lognormal(0, rng.uniform(0, 0.7), (count + FRESH, 1, 1))
    inputs = (loudness * rng.standard_normal((count + FRESH, positions, WIDTH))).astype("float32")
    key, limit = {"embedding": ("min_cosine", 0.01), "scores": ("max_score_error", 0.04)}.get(family, ("max_kl", 0.03))
    limit *= float(np.exp(rng.uniform(-1.5, 0.5)))
    spec = {"verify": False, "compress": {"goal": "size", key: 1 - limit if key == "min_cosine" else limit}}
    result = graphmill.optimize(model, spec, samples=[{"x": row[None]} for row in inputs[:count]])
    sessions = (onnxruntime.InferenceSession(one.SerializeToString()) for one in (model, result.model))
    want, got = (session.run(None, {"x": inputs[count:]})[0] for session in sessions)
    report = result.report.compress
    used = float(losses(family, want, got).mean() / limit)
    return family, report.status == "compressed" and report.budget_shown, used


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    options = parser.parse_args()
    trials = defaultdict(list)
    for family, *outcome in map(trial, range(options.first, options.first + options.count)):
        trials[family].append(outcome)
    rows = []
    trials["all"] = [*chain(*trials.values())]
    for family, found in trials.items():
        used = [share for is_shown, share in found if is_shown]
        shares = [median(used), max(used)] if used else ["", ""]
        rows.append([family, len(found), len(used), sum(share <= 1 for share in used), *shares])
    header = ["Output", "Models", "Shown", "Of those, held", "Limit used, median", "Limit used, most"]
    print_table("Budgets that were shown, on fresh inputs", header, rows)


if __name__ == "__main__":
    main()
