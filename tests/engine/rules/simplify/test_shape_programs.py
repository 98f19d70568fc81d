"""Random arithmetic on shapes, feeding the ops that take sizes, compared in ONNX Runtime at sizes from 0 up."""

import itertools
import random

import numpy as np
import pytest

from graphmill.engine.runtime.backends.onnxruntime import open_session
from graphmill.engine.runtime.protocol import UNOPTIMIZED
from tests.support import judge
from tests.support.rewriting import parse, run_spec

CONSTANTS = ", ".join(f"int64[1] k{number + 2} = {{{number}}}" for number in range(-2, 5))
FEEDS = [
    {"x": np.arange(b * s * 4, dtype="float32").reshape(b, s, 4), "u": np.arange(m, dtype="float32")}
    for b, s, m in itertools.product((0, 1, 2), (0, 1, 2, 5), (1, 2))
]


def k(number):
    return f"k{number + 2}"


class Program:
    def __init__(self, rng):
        self.rng, self.lines, self.ranks = rng, [], {"x": 3, "u": 1}

    def emit(self, expression):
        self.lines.append(f"v{len(self.lines)} = {expression}")
        return f"v{len(self.lines) - 1}"

    def dim(self, tensor, axis):
        return self.emit(f"Gather({self.emit(f'Shape({tensor})')}, {k(axis)})")

    def size(self, depth=2):
        rng, tensor = self.rng, self.rng.choice(list(self.ranks))
        if depth == 0 or rng.random() < 0.5:
            return k(rng.randint(0, 3)) if rng.random() < 0.3 else self.dim(tensor, rng.randrange(self.ranks[tensor]))
        first, op = self.size(depth - 1), rng.choice(["Add", "Sub", "Mul", "Min", "Max", "Div", "Mod", "Where"])
        second = k(rng.randint(1, 3)) if op in ("Div", "Mod") else self.size(depth - 1)
        if op == "Where":
            test = self.emit(f"{rng.choice(['Equal', 'Less', 'Greater'])}({first}, {second})")
            return self.emit(f"Where({test}, {self.size(0)}, {first})")
        return self.emit(f"{op}({first}, {second})")

    def vector(self, entries):
        return self.emit(f"Concat<axis=0>({', '.join(entries)})")

    def target(self, tensor):
        """The tensor's own dims, perhaps merged, reordered, padded with 1, or left to a 0 or a -1."""
        rng, entries = self.rng, [self.dim(tensor, axis) for axis in range(self.ranks[tensor])]
        if rng.random() < 0.2:
            rng.shuffle(entries)
        if len(entries) > 1 and rng.random() < 0.5:
            at = rng.randrange(len(entries) - 1)
            entries[at : at + 2] = [self.emit(f"Mul({entries[at]}, {entries[at + 1]})")]
        if len(entries) < 4 and rng.random() < 0.4:
            entries.insert(rng.randint(0, len(entries)), k(1))
        if rng.random() < 0.3:
            entries[rng.randrange(len(entries))] = k(rng.choice([-1, -1, 0]))
        return entries

    def step(self):
        rng, tensor = self.rng, self.rng.choice(list(self.ranks)[-3:])
        rank = self.ranks[tensor]
        axis = k(rng.randrange(rank))
        match rng.choice(["Reshape"] * 3 + ["Slice", "Slice", "Expand", "Pad", "Range", "Transpose", "Add", "Gather"]):
            case "Reshape":
                entries = self.target(tensor)
                made, rank = f"Reshape({tensor}, {self.vector(entries)})", len(entries)
            case "Slice":
                made = f"Slice({tensor}, {rng.choice([self.size(), k(0), k(1), k(-2)])}, {self.size()}, {axis})"
            case "Expand":
                entries = [rng.choice([k(1), self.dim(tensor, at), self.size(0)]) for at in range(rank)]
                made = f"Expand({tensor}, {self.vector(entries)})"
            case "Pad":
                made = f'Pad({tensor}, {self.vector([k(1), self.size(1)])}, "", {axis})'
            case "Range":
                bounds = [self.emit(f"Squeeze({bound})") for bound in (self.size(0), self.size(), k(rng.randint(1, 2)))]
                numbers = self.emit(f"Range({', '.join(bounds)})")
                made, rank = f"Cast<to=1>({numbers})", 1
            case "Transpose":
                made = f"Transpose<perm={rng.sample(range(rank), rank)}>({tensor})"
            case "Add":
                other = rng.choice(list(self.ranks))
                made, rank = f"Add({tensor}, {other})", max(rank, self.ranks[other])
            case _:
                made = f"Gather<axis={rng.randrange(rank)}>({tensor}, {self.size(1)})"
        self.ranks[self.emit(made)] = rank


def random_model(seed):
    program = Program(random.Random(seed))
    for _ in range(4):
        program.step()
    sizes = program.vector([program.size(), program.size()])
    outputs = [f"float[{','.join('?' * rank)}] {name}" for name, rank in list(program.ranks.items())[-3:]]
    head = f"g (float[B,S,4] x, float[M] u) => ({', '.join(outputs)}, int64[2] {sizes}) <{CONSTANTS}>"
    return parse(head + "{\n" + "\n".join(program.lines) + "}")


def compared_runs(seed):
    model = random_model(seed)
    try:
        original = open_session(model.SerializeToString(), UNOPTIMIZED)
    except Exception:
        return 0  # its static dims already disagree
    runs = []
    for feed in FEEDS:
        try:
            runs.append((feed, original.run(None, feed)))
        except Exception:
            continue  # the result owes nothing where the original fails
    if runs:
        result = run_spec(model, {"verify": False})
        assert (result.report.optimize.failed_rules, result.report.optimize.looping_rules) == ({}, [])
        session = open_session(result.model.SerializeToString(), UNOPTIMIZED)
        for feed, expected in runs:
            assert judge.differs(expected, session.run(None, feed), 0) is None, (
                seed,
                feed["x"].shape,
                feed["u"].shape,
            )
    return len(runs)


@pytest.mark.parametrize("first_seed", [0, 100])
def test_results_agree_wherever_the_original_runs(first_seed):
    assert sum(compared_runs(seed) for seed in range(first_seed, first_seed + 100)) > 500
