from itertools import product
from random import Random

import onnx
import pytest

from graphmill.engine.compress.chains import find_chains
from graphmill.engine.compress.encoding import Encoding
from graphmill.engine.compress.forms.base import Choice
from graphmill.engine.compress.forms.integers import DynamicLstm, Static
from graphmill.engine.compress.layers import find_layers
from graphmill.engine.compress.selection import Option, SearchSpace, TensorCost
from graphmill.engine.formats import load_model
from graphmill.engine.job import JobFiles
from tests.support.verifying import with_weights

STATIC = Static("int8_static", Encoding("int8"))
GRAPH = """g (float[1, 16, 4, 4] x) => (float[1, 16, 4, 4] y) {
    a = Conv(x, w1) b = Relu(a) c = Conv(b, w2) d = Conv(c, w3) e = Add(d, b)
    t = Transpose<perm=[0, 1, 3, 2]>(e) f = Conv(t, w4) g = Tanh(f) y = Conv(g, w5)
}"""


@pytest.fixture(scope="module")
def steps(tmp_path_factory):
    path = tmp_path_factory.mktemp("chain") / "in.onnx"
    onnx.save(with_weights(GRAPH, **{f"w{number}": (16, 16, 1, 1) for number in range(1, 6)}), path)
    model = load_model(JobFiles(path))
    return find_chains(model, find_layers(model), lambda node: False)


def total(space, inside, price):
    """Prices a set of int8 steps directly from the graph."""
    options = [space.options[step.layer][step in inside] for step in space.chains if step.layer]
    found = sum(option.seconds + price * option.error for option in options)
    for value, rounding in space.tensor_costs.items():
        is_int8 = [any(value in step.results for step in inside)]
        is_int8 += [any(step.node is reader for step in inside) for reader in value.readers]
        is_rounded = any(is_int8) and not any(value in step.results and step.keeps_range for step in inside)
        found += is_rounded * price * rounding.error + (any(is_int8) and not all(is_int8)) * rounding.seconds
    return found


@pytest.mark.parametrize("seed", range(20))
def test_the_plan_is_as_good_as_the_best_of_all_mixes(steps, seed):
    draw, price = Random(seed).random, 0.2
    options = {s.layer: [Option(None, 0, 1, 0), Option(Choice(STATIC), draw(), draw(), 0)] for s in steps if s.layer}
    roundings = {value: TensorCost(draw() / 2, draw() / 2) for step in steps for value in step.tensors}
    space = SearchSpace(options, steps, roundings, 1, 0)
    mixes = ([step for step, flag in zip(steps, flags, strict=True) if flag] for flags in product([0, 1], repeat=7))
    plan = space.plan(price)
    assert plan.cost + price * plan.error == pytest.approx(total(space, [steps[at] for at in plan.chained], price))
    assert plan.cost + price * plan.error == pytest.approx(min(total(space, mix, price) for mix in mixes))


@pytest.mark.parametrize(
    ("errors", "expected"),
    [
        ([(0.1, 0.2), (0.8, 0.9)], "signed"),
        ([(0.1, 0.2), (0.4, 0.1)], "unsigned"),
        ([(0.3, 0.9), (0.8, 0.2)], None),
    ],
)
def test_the_weights_of_an_lstm_take_its_kernel_in_one_form_or_not_at_all(tmp_path, errors, expected):
    text = "g (float[2, 1, 9] x) => (float[2, 1, 1, 6] y) { y = LSTM<hidden_size = 6>(x, w, r) }"
    onnx.save(with_weights(text, w=(1, 24, 9), r=(1, 24, 6)), tmp_path / "in.onnx")
    signed, unsigned = (Choice(DynamicLstm(name, Encoding("int8"))) for name in ("signed", "unsigned"))
    options = {
        layer: [Option(None, 0, 1, 0), Option(signed, first, 0.5, 0), Option(unsigned, second, 0.5, 0)]
        for layer, (first, second) in zip(find_layers(load_model(JobFiles(tmp_path / "in.onnx"))), errors, strict=True)
    }
    plan = SearchSpace(options, [], {}, 1, 0).plan(1)
    assert [option.choice and option.choice.form.name for option in plan.options] == [expected] * 2
