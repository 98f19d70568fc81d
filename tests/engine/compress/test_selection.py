from itertools import product
from random import Random

import onnx
import pytest

from graphmill.engine.compress.chains import find_steps
from graphmill.engine.compress.forms import STATIC, Choice
from graphmill.engine.compress.layers import find_layers
from graphmill.engine.compress.selection import Menu, Option, Rounding
from graphmill.engine.formats import load_model
from graphmill.engine.job import JobFiles
from tests.support.verifying import with_weights

GRAPH = """g (float[1, 16, 4, 4] x) => (float[1, 16, 4, 4] y) {
    a = Conv(x, w1) b = Relu(a) c = Conv(b, w2) d = Conv(c, w3) e = Add(d, b)
    t = Transpose<perm=[0, 1, 3, 2]>(e) f = Conv(t, w4) g = Tanh(f) y = Conv(g, w5)
}"""


@pytest.fixture(scope="module")
def steps(tmp_path_factory):
    path = tmp_path_factory.mktemp("chain") / "in.onnx"
    onnx.save(with_weights(GRAPH, **{f"w{number}": (16, 16, 1, 1) for number in range(1, 6)}), path)
    model = load_model(JobFiles(path))
    return find_steps(model, find_layers(model))


def total(menu, inside, price):
    """Prices a set of int8 steps directly from the graph."""
    options = [menu.options[step.layer][step in inside] for step in menu.steps if step.layer]
    found = sum(option.seconds + price * option.error for option in options)
    for value, rounding in menu.roundings.items():
        is_int8 = [any(value in step.results for step in inside)]
        is_int8 += [any(step.node is reader for step in inside) for reader in value.readers]
        is_rounded = any(is_int8) and not any(value in step.results and step.keeps_range for step in inside)
        found += is_rounded * price * rounding.error + (any(is_int8) and not all(is_int8)) * rounding.seconds
    return found


@pytest.mark.parametrize("seed", range(20))
def test_the_plan_is_as_good_as_the_best_of_all_mixes(steps, seed):
    draw, price = Random(seed).random, 0.2
    options = {s.layer: [Option(None, 0, 1, 0), Option(Choice(STATIC), draw(), draw(), 0)] for s in steps if s.layer}
    roundings = {value: Rounding(draw() / 2, draw() / 2) for step in steps for value in step.tensors}
    menu = Menu(options, steps, roundings, 1, 0)
    mixes = ([step for step, flag in zip(steps, flags, strict=True) if flag] for flags in product([0, 1], repeat=7))
    plan = menu.plan(price)
    assert plan.cost + price * plan.error == pytest.approx(total(menu, [steps[at] for at in plan.steps], price))
    assert plan.cost + price * plan.error == pytest.approx(min(total(menu, mix, price) for mix in mixes))
