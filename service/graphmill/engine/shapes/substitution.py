"""Finds the types at the sample sizes by substituting those sizes into facts that were already inferred.

This is much cheaper than inferring the model again. A node is inferred again only if its facts hold a symbol whose
size is not known yet, such as the `floor(height / 2)` of a pooling op. Later nodes reuse the size so found.
"""

from collections.abc import Iterator, Mapping
from contextvars import copy_context

from graphmill.engine.ir import Model, Node, TensorType, Value
from graphmill.engine.shapes.dims import Dim, Poly, Symbol
from graphmill.engine.shapes.facts import UNKNOWN, Fact, is_trackable
from graphmill.engine.shapes.inference import infer_node, start_inference
from graphmill.engine.shapes.planning import planning_type, type_of
from graphmill.engine.shapes.sample_sizes import Sizes, sample_sizes

_Facts = dict[Value, Fact | None]


def substituted_types(model: Model, sample_shapes: Sizes) -> Mapping[Value, TensorType]:
    """Returns what `planning_types` would, for an ONNX model whose values hold facts. The facts stay as they are."""
    symbolic: _Facts = {value: value.fact for graph in model.graph.graphs() for value in graph.values()}
    try:
        # The copied context keeps what is learnt about symbols at these sizes out of the caller's symbol table.
        copy_context().run(_substitute, model, sample_sizes(model, sample_shapes), symbolic)
        return _LazyTypes({value: value.fact for value in symbolic})
    finally:
        for value, fact in symbolic.items():
            value.fact = fact


def _substitute(model: Model, sizes: Sizes, symbolic: _Facts) -> None:
    start_inference(model, sizes)
    substitution = _Substitution(symbolic)
    for value in model.graph.inputs:
        substitution.learn(value)
    for node in model.graph.nodes:
        if not substitution.apply(node):
            infer_node(node, model)
            for value in node.outputs:
                substitution.learn(value)


class _Substitution:
    def __init__(self, symbolic: _Facts) -> None:
        self._symbolic = symbolic
        self._sizes: dict[Symbol, Dim] = {}
        self._results: dict[Fact, Fact] = {}
        self._unexplained: set[Value] = set()
        """Values whose inferred fact is not what substitution gives. Their readers must be inferred too."""

    def apply(self, node: Node) -> bool:
        """Gives a node's outputs their facts at the sample sizes. Returns False if the node must be inferred."""
        if node.subgraphs or (self._unexplained and not self._unexplained.isdisjoint(node.inputs)):
            return False
        facts = []
        for value in node.outputs:
            if value.const is not None:
                return len(node.outputs) == 1
            if (fact := self._fact(self._symbolic[value])) is None:
                return False
            facts.append(fact)
        for value, fact in zip(node.outputs, facts, strict=True):
            value.fact = fact
        return True

    def learn(self, value: Value) -> None:
        """Finds the sizes of symbols by comparing a value's symbolic fact with the one that was just inferred."""
        symbolic, actual = self._symbolic[value] or UNKNOWN, value.fact or UNKNOWN
        for dims, sizes in ((symbolic.shape, actual.shape), (symbolic.entries, actual.entries)):
            if dims and sizes and len(dims) == len(sizes):
                for dim, size in zip(dims, sizes, strict=True):
                    if isinstance(dim, Poly):
                        self._solve(dim, size)
        if self._fact(symbolic) != actual:
            self._unexplained.add(value)

    def _solve(self, dim: Poly, size: Dim) -> None:
        """Handles `dim = symbol + known terms`, which is the form that shape functions give to new symbols."""
        unknown = [monomial for monomial in dim.terms if any(symbol not in self._sizes for symbol in monomial)]
        if len(unknown) == 1 and len(unknown[0]) == 1 and dim.terms[unknown[0]] == 1:
            (symbol,) = unknown[0]
            self._sizes[symbol] = 0
            found = self._sizes[symbol] = size - self._dim(dim)
            if isinstance(found, int) and symbol.low is not None and found < symbol.low:
                del self._sizes[symbol]  # the model cannot run at this size, so the facts promise nothing for it

    def _fact(self, fact: Fact | None) -> Fact | None:
        """Returns the fact at the sample sizes, or None if inference could tell more."""
        if fact is None or fact.shape is None:
            return None
        if (result := self._results.get(fact)) is None:
            try:
                shape = tuple(map(self._dim, fact.shape))
                result = Fact(fact.dtype, shape, fact.entries and tuple(map(self._dim, fact.entries)))
            except KeyError:
                return None
            if any(isinstance(dim, int) and dim < 0 for dim in shape):
                return None
            if result.entries is None and is_trackable(result.dtype, result.static_shape):
                return None
            self._results[fact] = result
        return result

    def _dim(self, dim: Dim) -> Dim:
        """Raises KeyError if the size of a symbol is not known."""
        if isinstance(dim, int):
            return dim
        total: Dim = 0
        for monomial, factor in dim.terms.items():
            term: Dim = factor
            for symbol in monomial:
                term = term * self._sizes[symbol]
            total = total + term
        return total


class _LazyTypes(Mapping[Value, TensorType]):
    """Converts a fact to a type only when it is asked for, since counting FLOPs needs few of them."""

    def __init__(self, facts: _Facts) -> None:
        self._facts = facts
        self._types: dict[Fact, TensorType] = {}

    def __getitem__(self, value: Value) -> TensorType:
        fact = self._facts[value] or UNKNOWN
        if value.const is not None:
            return value.const.type
        if (proved := self._types.get(fact)) is None:
            proved = self._types[fact] = type_of(fact)
        return planning_type(proved, value.type)

    def __iter__(self) -> Iterator[Value]:
        return iter(self._facts)

    def __len__(self) -> int:
        return len(self._facts)
