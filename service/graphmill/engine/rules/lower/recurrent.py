"""Lowers LSTM, GRU and RNN to MatMuls and gates, for each step of a sequence of static length."""

from collections.abc import Callable
from functools import partial

import numpy as np

from graphmill.engine.rules.lower.terms import Site, Term, concat, fixed, formula, known, require
from graphmill.engine.rules.lower.unrolling import require_few_steps

_DEFAULT_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_ACTIVATIONS = {op.lower(): op for op in ("HardSigmoid", "Relu", "Sigmoid", "Softsign", "Tanh")}
_SWAP_TIME_AND_BATCH = (1, 0, 2)
Activation = Callable[[Term], Term]


@formula(*_DEFAULT_ACTIVATIONS, any_rank=True)
def lower_recurrent(site: Site, x: Term, *operands: Term | None) -> list[Term]:
    """Replaces LSTM, GRU and RNN with MatMuls and gates for each step."""
    weights, recurrence, bias, lengths, first_hidden, first_cell, peepholes = (*operands, *[None] * 7)[:7]
    order = _SWAP_TIME_AND_BATCH if site["layout"] else (0, 1, 2)
    x, directions = x.transpose(order), 2 if site["direction"] == "bidirectional" else 1
    steps = fixed(x.shape[0])
    require(steps and (lengths is None or lengths.range.low == lengths.range.high == steps))
    require_few_steps(site, steps)
    activations = _activations(site, directions)
    firsts = [first and first.transpose(order) for first in (first_hidden, first_cell)]
    sequences, lasts = [], []
    for direction in range(directions):
        cell = _Cell(site, direction, known(recurrence), bias, peepholes, activations)
        projected = cell.project(x, known(weights))
        state = [_part(v, 0, direction, directions) if v else x.term(np.zeros((1, 1, cell.size))) for v in firsts]
        hiddens, stride = [], -1 if direction or site["direction"] == "reverse" else 1
        for step in range(steps)[::stride]:
            state = cell.step(_part(projected, 0, step, steps), *state)
            hiddens.append(state[0])
        sequences.append(concat(hiddens[::stride], 0).transpose(order).unsqueeze(2 if site["layout"] else 1))
        lasts.append(state)
    states = [concat(parts, 0).transpose(order) for parts in zip(*lasts, strict=True)]
    return [concat(sequences, 2 if site["layout"] else 1), *states]


def _part(x: Term, axis: int, index: int, count: int) -> Term:
    """Returns one of `count` equal parts along an axis."""
    size = fixed(x.shape[axis]) // count
    return x if count == 1 else x.slice(axis, index * size, (index + 1) * size)


def _activations(site: Site, directions: int) -> list[Activation]:
    """Returns the activations of all directions. Only those with parameters take from the lists of parameters."""
    alphas, betas = (iter(site[f"activation_{name}"] or ()) for name in ("alpha", "beta"))
    found: list[Activation] = []
    for name in site.node.attrs.get("activations") or _DEFAULT_ACTIVATIONS[site.op] * directions:
        op, parameters = known(_ACTIVATIONS.get(name.lower())), {}
        if op == "HardSigmoid":
            parameters = {"alpha": known(next(alphas, None)), "beta": known(next(betas, None))}
        found.append(partial(Term.op, op=op, **parameters))
    require(len(found) >= directions * len(_DEFAULT_ACTIVATIONS[site.op]))
    return found


class _Cell:
    """One direction of a recurrent op. Its inputs and states have the shape [1, batch, features]."""

    def __init__(
        self,
        site: Site,
        direction: int,
        recurrence: Term,
        bias: Term | None,
        peepholes: Term | None,
        activations: list[Activation],
    ) -> None:
        self._site, self._direction, self.size = site, direction, fixed(recurrence.shape[2])
        self._activations = activations[direction * len(_DEFAULT_ACTIVATIONS[site.op]) :]
        self._peepholes = peepholes and [_part(peepholes.take(direction), 0, gate, 3) for gate in range(3)]
        self._biases = [_part(bias.take(direction), 0, half, 2) for half in range(2)] if bias else []
        # The candidate of a GRU reads the state through the reset gate, either before or after the product.
        self._resets_product = site.op == "GRU" and bool(site["linear_before_reset"])
        resets_state = site.op == "GRU" and not self._resets_product
        rows = [(0, 2 * self.size), (2 * self.size, 3 * self.size)] if resets_state else [()]
        self._recurrences = [self._matrix(recurrence, *bounds) for bounds in rows]

    def _matrix(self, stacked: Term, start: int = 0, end: int | None = None) -> Term:
        """Returns rows of this direction's weights, transposed. They replace the old weights, whatever their size."""
        if (array := stacked.value.array()) is not None:
            return stacked.term(np.ascontiguousarray(array[self._direction, start:end].T))
        matrix = stacked.take(self._direction)
        return (matrix if end is None else matrix.slice(0, start, end)).transpose([1, 0])

    def project(self, x: Term, weights: Term) -> Term:
        """Returns what the inputs and the biases add to the gates, for all steps at once."""
        biases = self._biases[:1] if self._resets_product else self._biases
        product = x @ self._matrix(weights)
        return product + sum(biases[1:], biases[0]) if biases else product

    def step(self, projected: Term, hidden: Term, cell: Term) -> list[Term]:
        """Returns the next hidden state and the next cell state. Only an LSTM uses the latter."""
        recurrent = hidden @ self._recurrences[0]
        if self._site.op == "LSTM":
            return self._lstm(projected + recurrent, cell)
        if self._site.op == "GRU":
            return [self._gru(projected, recurrent, hidden), cell]
        return [self._gate(projected + recurrent), cell]

    def _gate(self, x: Term, activation: int = 0) -> Term:
        limit = self._site["clip"]
        return self._activations[activation](x if limit is None else x.clip(-limit, limit))

    def _lstm(self, sums: Term, cell: Term) -> list[Term]:
        def gate(index: int, seen: Term) -> Term:
            part = _part(sums, 2, index, 4)
            return self._gate(part + self._peepholes[index] * seen if self._peepholes else part)

        admitted = gate(0, cell)
        kept = 1 - admitted if self._site["input_forget"] else gate(2, cell)
        cell = kept * cell + admitted * self._gate(_part(sums, 2, 3, 4), 1)
        return [gate(1, cell) * self._activations[2](cell), cell]

    def _gru(self, projected: Term, recurrent: Term, hidden: Term) -> Term:
        if self._resets_product and self._biases:
            recurrent += self._biases[1]
        gates = self._gate(projected.slice(2, 0, 2 * self.size) + recurrent.slice(2, 0, 2 * self.size))
        update, reset = _part(gates, 2, 0, 2), _part(gates, 2, 1, 2)
        seen = reset * _part(recurrent, 2, 2, 3) if self._resets_product else (reset * hidden) @ self._recurrences[1]
        return (1 - update) * self._gate(_part(projected, 2, 2, 3) + seen, 1) + update * hidden
