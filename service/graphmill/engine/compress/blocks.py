"""Cuts a model into blocks of a few layers, at the places where the fewest tensors pass on.

An experiment on a layer then runs only its own block, on the stored tensors that enter it.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate

from graphmill.engine.ir import Graph, Model, Node, TensorType, Value
from graphmill.engine.ir.copying import ValueMap, copy_nodes, copy_value
from graphmill.engine.ir.sorting import sort_graphs
from graphmill.engine.shapes import dtype_of

_FEWEST_LAYERS, _MOST_LAYERS = 2, 8
_PASSED_DTYPES = "float32", "float64", "float16", "int64", "int32", "int8", "uint8", "bool"


class Blocks:
    """The blocks of a model whose shapes are inferred. A node that reads only weights belongs to none."""

    def __init__(self, graph: Graph, weights: Iterable[Value]) -> None:
        sort_graphs(graph)
        self._graph, self._fixed = graph, {value for value in graph.values() if value.stored is not None}
        for node in graph.nodes:
            if self._fixed.issuperset(node.reads()):
                self._fixed.update(node.outputs)
        nodes = [node for node in graph.nodes if not self._fixed.issuperset(node.outputs)]
        self._dtypes = {value: dtype_of(value) for node in nodes for value in node.outputs}
        ends = set(self._ends(nodes, {reader for weight in weights for reader in self._readers(weight)}))
        self._numbers = dict(zip(nodes, accumulate((at in ends for at in range(len(nodes))), initial=0), strict=False))
        self.count = len(ends) + 1
        self._exits: dict[Node, frozenset[Value]] = {}
        for node in reversed(nodes):
            self._exits[node] = frozenset().union(*(self._exits_of(value, node) for value in node.outputs))

    def exits(self, value: Value) -> frozenset[Value]:
        """Returns the tensors by which a change of the value leaves its block, for a later one or as an output.

        There are none if several blocks read the value, or if the change reaches no later block.
        """
        found = self._all_exits(value)
        return found if any(map(self.is_passed_on, found)) else frozenset()

    def is_passed_on(self, exit: Value) -> bool:
        return any(self._numbers.get(reader, 0) > self._number_of(exit) for reader in self._own_readers(exit))

    def _all_exits(self, value: Value) -> frozenset[Value]:
        inner = value.producer and value.producer.within(self._graph)
        if inner in self._numbers:
            return self._exits_of(value, inner) if inner is value.producer else self._exits[inner]
        readers = list(self._readers(value))
        if len({self._numbers[reader] for reader in readers}) != 1:
            return frozenset()
        return frozenset().union(*(self._exits[reader] for reader in readers))

    def models(self, model: Model) -> list[Model]:
        """Returns each block as a model. A node that was added since the cut joins the block of its first input."""
        members: list[list[Node]] = [[] for _ in range(self.count)]
        sort_graphs(self._graph)
        for node in self._graph.nodes:
            if not self._fixed.issuperset(node.outputs):
                members[self._numbers.setdefault(node, self._number_of(node.input(0)))].append(node)
        inputs, results = set(self._graph.inputs), [list[tuple[Value, Value]]() for _ in members]
        for value, slot in zip(self._graph.outputs, self._graph.output_slots, strict=True):
            results[self._number_of(value)].append((value, slot))
        parts = (self._part(nodes, results[number], inputs) for number, nodes in enumerate(members))
        return [replace(model, graph=part) for part in parts if part.outputs]

    def _part(self, nodes: Sequence[Node], results: Sequence[tuple[Value, Value]], inputs: Collection[Value]) -> Graph:
        graph, copies, own = Graph("block"), ValueMap(), dict.fromkeys(nodes)
        pending = [*(value for node in nodes for value in node.reads()), *(value for value, _ in results)]
        for value in pending:  # the list grows by what the nodes on weights read
            if value in copies or value.producer in own:
                continue
            if value.producer is None:
                copies[value] = (graph.add_input if value in inputs else graph.add_constant)(copy_value(value))
            elif value in self._fixed:
                own[value.producer] = None
                pending += value.producer.reads()
            else:
                copies[value] = graph.add_input(self._typed(value))
        for copy in copy_nodes(own, copies):
            graph.add(copy)
        sort_graphs(graph)
        outputs = {slot.name: (value, copy_value(slot)) for value, slot in results}
        for value in (value for node in nodes for value in node.outputs):
            if value.name not in outputs and any(reader not in own for reader in self._own_readers(value)):
                outputs[value.name] = value, self._typed(value)
        graph.set_outputs([copies[value] for value, _ in outputs.values()], [slot for _, slot in outputs.values()])
        return graph

    def _number_of(self, value: Value) -> int:
        return self._numbers.get(value.producer, 0) if value.producer else 0

    def _typed(self, value: Value) -> Value:
        return Value(value.name, TensorType(self._dtypes.get(value) or "float32"))

    def _own_readers(self, value: Value) -> Iterator[Node]:
        readers = (reader.within(self._graph) for reader in value.readers)
        return (reader for reader in readers if reader is not None and not reader.is_sink)

    def _readers(self, value: Value) -> Iterator[Node]:
        """Yields the nodes that read a value, or what is made of it and other weights."""
        pending = [value]
        while pending:
            for reader in self._own_readers(pending.pop()):
                if self._fixed.issuperset(reader.outputs):
                    pending += reader.outputs
                else:
                    yield reader

    def _exits_of(self, value: Value, producer: Node) -> frozenset[Value]:
        readers = list(self._own_readers(value))
        inside = [self._exits[reader] for reader in readers if self._numbers[reader] == self._numbers[producer]]
        is_exit = (len(inside) < len(readers) or self._graph.sink in value.readers) and _is_float(self._dtypes[value])
        return frozenset([value] * is_exit).union(*inside)

    def _ends(self, nodes: Sequence[Node], layers: Collection[Node]) -> Iterator[int]:
        """Yields the place of the last node of each block but the final one."""
        widths, counts = _widths(nodes, self._dtypes), list(accumulate(int(node in layers) for node in nodes))
        start, before = 0, 0
        while True:
            best = None
            for at in range(start, len(nodes)):
                if counts[at] == counts[-1] or (best and counts[at] - before > _MOST_LAYERS):
                    break
                if (width := widths[at]) is not None and counts[at] - before >= _FEWEST_LAYERS:
                    best = min(best or (width, counts[at], -at), (width, counts[at], -at))
            if best is None:
                return
            start, before = 1 - best[2], best[1]
            yield start - 1


def _widths(nodes: Sequence[Node], dtypes: Mapping[Value, str | None]) -> list[int | None]:
    """Returns how many float tensors pass on after each node, or None where something passes that cannot be fed."""
    last_read = {value: at for at, node in enumerate(nodes) for value in node.reads()}

    def passing(values: Iterable[Value]) -> Iterator[int]:
        chosen, changes = set(values), [0] * len(nodes)
        for at, node in enumerate(nodes):
            for value in chosen.intersection(node.outputs) & last_read.keys():
                changes[at] += 1
                changes[last_read[value]] -= 1
        return accumulate(changes)

    floats = passing(value for value, dtype in dtypes.items() if _is_float(dtype))
    others = passing(value for value, dtype in dtypes.items() if dtype not in _PASSED_DTYPES)
    return [None if blocked else width for width, blocked in zip(floats, others, strict=True)]


def _is_float(dtype: str | None) -> bool:
    return "float" in (dtype or "")
