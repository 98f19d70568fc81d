"""Finds the types at the sample sizes by substituting those sizes into facts that were already inferred.

This is much cheaper than inferring the model again. A node is inferred again only if its facts hold a symbol whose
size is not known yet, such as the `floor(height / 2)` of a pooling op. Later nodes reuse the size so found.
"""

from collections.abc import Mapping
from contextvars import copy_context

from graphmill.engine.ir import Model, Node, TensorType, Value
from graphmill.engine.shapes.dims import Dim, Poly, Symbol, forget_symbols
from graphmill.engine.shapes.facts import UNKNOWN, Fact, is_trackable
from graphmill.engine.shapes.inference import completed_fact, infer_node
from graphmill.engine.shapes.planning import planning_type, type_of
from graphmill.engine.shapes.sample_sizes import Sizes, sample_sizes


def substituted_types(model: Model, sample_shapes: Sizes) -> Mapping[Value, TensorType]:
    """Returns the types that `planning_types` would, for an ONNX model whose values hold facts. These are not changed.

    The type of a constant is added only when it is looked up with `[]`.
    """
    substitution = _Substitution(model)
    # The copied context keeps what is learnt about symbols at these sizes out of the caller's symbol table.
    copy_context().run(substitution.run, sample_sizes(model, sample_shapes))
    return substitution.types


class _Types(dict[Value, TensorType]):
    def __missing__(self, value: Value) -> TensorType:
        return value.type if value.const is None else value.const.type


class _Substitution:
    def __init__(self, model: Model) -> None:
        self.types = _Types()
        self._model = model
        self._sizes: dict[Symbol, Dim] = {}
        self._unexplained: dict[Value, Fact] = {}
        """The inferred facts that substitution does not give. The readers of these values must be inferred too."""

    def run(self, input_shapes: Sizes) -> None:
        forget_symbols()
        for value in self._model.graph.inputs:
            shape = input_shapes.get(value.name)
            self._learn(value, completed_fact(Fact(value.type.dtype, None if shape is None else tuple(shape)), value))
        types, unexplained = self.types, self._unexplained.keys()
        known: dict[Fact | None, tuple[TensorType, bool]] = {}
        """For each fact, its type and whether that is complete. Most facts occur many times."""
        for node in self._model.graph.nodes:
            if node.subgraphs or (unexplained and not unexplained.isdisjoint(node.inputs)):
                self._infer(node)
                continue
            for value in node.outputs:
                if value.const is not None:
                    continue
                if (found := known.get(value.fact)) is None:
                    if (fact := self._fact(value.fact)) is None:
                        self._infer(node)
                        break
                    found = known[value.fact] = type_of(fact), bool(fact.dtype) and fact.static_shape is not None
                proved, is_complete = found
                types[value] = proved if is_complete else planning_type(proved, value.type)

    def _infer(self, node: Node) -> None:
        """Infers one node from its inputs at the sample sizes, and then puts the symbolic facts back."""
        inputs = [value for value in dict.fromkeys(node.reads()) if value.const is None]
        inner = [value for body in node.subgraphs.values() for graph in body.graphs() for value in graph.values()]
        symbolic = {value: value.fact for value in (*inputs, *inner, *node.outputs)}
        for value in inputs:
            value.fact = self._unexplained.get(value) or self._fact(value.fact)
        for value in node.outputs:
            value.fact = None
        infer_node(node, self._model)
        actual = {value: value.fact or UNKNOWN for value in (*inner, *node.outputs) if value.const is None}
        for value, fact in symbolic.items():
            value.fact = fact
        for value, fact in actual.items():
            if value.graph is self._model.graph:
                self._learn(value, fact)
            else:
                self.types[value] = planning_type(type_of(fact), value.type)

    def _learn(self, value: Value, actual: Fact) -> None:
        """Finds the sizes of symbols by comparing a value's symbolic fact with its fact at the sample sizes."""
        symbolic = value.fact or UNKNOWN
        for dims, sizes in ((symbolic.shape, actual.shape), (symbolic.entries, actual.entries)):
            if dims and sizes and len(dims) == len(sizes):
                for dim, size in zip(dims, sizes, strict=True):
                    if isinstance(dim, Poly):
                        self._solve(dim, size)
        if self._fact(symbolic) != actual:
            self._unexplained[value] = actual
        self.types[value] = planning_type(type_of(actual), value.type)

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
        try:
            shape = self._dims(fact.shape)
            result = Fact(fact.dtype, shape, fact.entries and self._dims(fact.entries))
        except KeyError:
            return None
        if shape is not fact.shape and any(isinstance(dim, int) and dim < 0 for dim in shape):
            return None
        return None if result.entries is None and is_trackable(result.dtype, result.static_shape) else result

    def _dims(self, dims: tuple[Dim, ...]) -> tuple[Dim, ...]:
        if Poly not in map(type, dims):
            return dims
        return tuple([dim if isinstance(dim, int) else self._dim(dim) for dim in dims])

    def _dim(self, dim: Poly) -> Dim:
        """Raises KeyError if the size of a symbol is not known."""
        total: Dim = 0
        for monomial, factor in dim.terms.items():
            term: Dim = factor
            for symbol in monomial:
                term = term * self._sizes[symbol]
            total = total + term
        return total
