"""Picks the best form for each layer, given what each form costs and a price for error.

Each layer takes the form for which its cost plus the price of its error is least. Convolutions depend on their
neighbours, since a tensor between two int8 nodes needs no conversion. That part is solved exactly, as a minimum cut.
The two weights of an LSTM take its integer kernel together or not at all.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from math import inf, sqrt
from typing import NamedTuple

from graphmill.engine.compress.chains import ChainNode
from graphmill.engine.compress.forms.base import Choice, Form
from graphmill.engine.compress.layers import Layer
from graphmill.engine.dag.min_cut import source_side
from graphmill.engine.ir import Node, Value

_INT8, _FLOAT = -1, -2
"""The two ends of the cut."""
_LEAST_GAIN = 0.03
"""Accuracy is spent only at a rate at which the whole budget would gain this share of the goal."""
_LEAST_ALLOWANCE, _PRICE_RANGE, _PRICE_HALVINGS = 1e-18, 1e8, 14


class Option(NamedTuple):
    """What one choice for one layer is expected to give. Without a choice, the layer stays float."""

    choice: Choice | None
    error: float
    """The share of the budget that it would use."""
    seconds: float
    nbytes: int


class TensorCost(NamedTuple):
    """What it costs to hold one tensor in int8."""

    error: float
    seconds: float
    """The time to convert it, which is spent only if a float node makes it or reads it."""


@dataclass(frozen=True)
class Plan:
    options: tuple[Option, ...]
    """One for each layer, in the order of the search space."""
    chained: tuple[int, ...]
    """The places in the search space's `chains` of the nodes that run in int8."""
    error: float = field(compare=False)
    cost: float = field(compare=False)

    @property
    def is_float(self) -> bool:
        return not any(option.choice for option in self.options)


@dataclass
class SearchSpace:
    """All that the search may choose from. The first option of each layer is to stay float."""

    options: Mapping[Layer, Sequence[Option]]
    chains: Sequence[ChainNode]
    tensor_costs: Mapping[Value, TensorCost]
    cost_of_second: float
    cost_of_byte: float
    time_factors: Mapping[type[Form], float] = field(default_factory=dict)
    """Forms are chosen as if the times of these kinds of form were multiplied so. A plan's `cost` is not affected."""

    def choices(self, plan: Plan) -> dict[Layer, Choice]:
        pairs = zip(self.options, plan.options, strict=True)
        return {layer: option.choice for layer, option in pairs if option.choice}

    def plan_within(self, allowance: float) -> Plan:
        """Returns the plan at the lowest price of error whose estimated error is within the allowance."""
        low = _LEAST_GAIN / max(allowance, _LEAST_ALLOWANCE)
        high = low * _PRICE_RANGE
        if (cheapest := self.plan(low)).error <= allowance:
            return cheapest
        for _ in range(_PRICE_HALVINGS):
            middle = sqrt(low * high)
            low, high = (low, middle) if self.plan(middle).error <= allowance else (middle, high)
        return self.plan(high)

    def plan(self, price: float) -> Plan:
        """Returns the plan for which `cost + price * error` is least."""

        def total(option: Option) -> float:
            factor = self.time_factors.get(type(option.choice.form), 1) if option.choice else 1
            return self._cost(option, factor) + price * option.error

        alone, chained = {}, {}
        for layer, options in self.options.items():
            alone[layer] = min(
                (one for one in options if not is_chained(layer, one) and not _is_paired(one)), key=total
            )
            if in_chain := [option for option in options if is_chained(layer, option)]:
                chained[layer] = min(in_chain, key=total)
        for (first, second), pairs in self._lstm_options.items():
            candidates = (alone[first], alone[second]), *pairs
            alone[first], alone[second] = min(candidates, key=lambda pair: sum(map(total, pair)))
        gains = {vertex: price * refund for vertex, refund in self._refunds.items()}
        gains.update((layer, total(alone[layer]) - total(option)) for layer, option in chained.items())
        inside = self._int8_vertices(gains, price)
        picked = tuple(chained[layer] if layer in inside else alone[layer] for layer in self.options)
        return self._plan_of(picked, inside)

    def repriced(self, plan: Plan) -> Plan:
        """Returns a plan of a search space that differs from this one only in its errors."""
        pairs = zip(self.options.values(), plan.options, strict=True)
        picked = tuple(next(one for one in options if one.choice == old.choice) for options, old in pairs)
        return self._plan_of(picked, {_vertex(self.chains[place]) for place in plan.chained})

    def _plan_of(self, picked: tuple[Option, ...], inside: set[Layer | Node]) -> Plan:
        error, cost = sum(option.error for option in picked), sum(map(self._cost, picked))
        error -= sum(refund for vertex, refund in self._refunds.items() if vertex in inside)
        for value, (vertices, has_float_neighbour) in self._neighbours.items():
            if inside.intersection(vertices):
                error += self.tensor_costs[value].error
                if has_float_neighbour or not inside.issuperset(vertices):
                    cost += self.cost_of_second * self.tensor_costs[value].seconds
        places = tuple(place for place, member in enumerate(self.chains) if _vertex(member) in inside)
        return Plan(picked, places, error, cost)

    def _cost(self, option: Option, time_factor: float = 1) -> float:
        return self.cost_of_second * time_factor * option.seconds + self.cost_of_byte * option.nbytes

    def _int8_vertices(self, gains: Mapping[Layer | Node, float], price: float) -> set[Layer | Node]:
        numbers = {vertex: number for number, vertex in enumerate(dict.fromkeys(map(_vertex, self.chains)))}
        edges = [(_INT8, numbers[at], gain) if gain > 0 else (numbers[at], _FLOAT, -gain) for at, gain in gains.items()]
        inside = source_side([*edges, *self._tensor_edges(numbers, price)], _INT8, _FLOAT)
        return {vertex for vertex, number in numbers.items() if number in inside}

    def _tensor_edges(self, numbers: Mapping[Layer | Node, int], price: float) -> Iterator[tuple[int, int, float]]:
        """A tensor's error and conversion are paid if any neighbour is int8. The conversion is refunded if all are."""
        for place, (value, (vertices, has_float_neighbour)) in enumerate(self._neighbours.items()):
            any_int8, all_int8 = len(numbers) + 2 * place, len(numbers) + 2 * place + 1
            conversion = self.cost_of_second * self.tensor_costs[value].seconds
            yield any_int8, _FLOAT, conversion + price * self.tensor_costs[value].error
            yield from ((numbers[vertex], any_int8, inf) for vertex in vertices)
            if not has_float_neighbour:
                yield _INT8, all_int8, conversion
                yield from ((all_int8, numbers[vertex], inf) for vertex in vertices)

    @cached_property
    def _lstm_options(self) -> dict[tuple[Layer, Layer], list[tuple[Option, Option]]]:
        """For the two weights of each LSTM, the pairs of options that give both of them one form of its kernel."""
        partners = ((layer, layer.partner) for layer in self.options if layer.partner and layer.uses[0].port == 1)
        return {
            (first, second): [
                (one, other)
                for one, other in product(self.options[first], self.options[second])
                if _is_paired(one) and one.choice == other.choice
            ]
            for first, second in partners
        }

    @cached_property
    def _refunds(self) -> dict[Layer | Node, float]:
        """A node that keeps its input's range gives results that are rounded already, so their error is not paid."""
        keeping = (member for member in self.chains if member.keeps_range)
        return {member.node: sum(self.tensor_costs[value].error for value in member.results) for member in keeping}

    @cached_property
    def _neighbours(self) -> dict[Value, tuple[list[Layer | Node], bool]]:
        """The vertices that make or read each tensor, and whether a node that is always float does so too."""
        vertices: dict[Value, list[Layer | Node]] = {}
        for member in self.chains:
            for value in member.tensors:
                vertices.setdefault(value, []).append(_vertex(member))
        nodes, results = (
            {member.node for member in self.chains},
            {value for member in self.chains for value in member.results},
        )
        return {v: (found, v not in results or not nodes.issuperset(v.readers)) for v, found in vertices.items()}


def is_chained(layer: Layer, option: Option) -> bool:
    """Checks whether the option makes the layer read and write int8."""
    return layer.is_conv and option.choice is not None and option.choice.form.is_calibrated


def _is_paired(option: Option) -> bool:
    """Checks whether a weight can have the option only if its partner has the same form."""
    return option.choice is not None and option.choice.form.is_joint


def _vertex(member: ChainNode) -> Layer | Node:
    """Convolutions that share a weight are one vertex of the cut, since they must have one form."""
    return member.layer or member.node
