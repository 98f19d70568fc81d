"""Facts about a graph that the stateful passes need before they edit it."""

from collections.abc import Collection, Iterator
from functools import cached_property, wraps

from graphmill.engine.ir import Graph, Node, TensorType, Value
from graphmill.engine.ops import DIALECTS, Trait, has_trait
from graphmill.engine.ops.aliases import Aliases
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import GraphFunction, Rule, graph_pass

_SEARCH_PER_NODE, _SEARCH_MINIMUM = 20, 100_000
_MAX_ROUNDS = 12


def stateful_pass(function: GraphFunction) -> Rule:
    """Declares a whole-graph pass that runs in the first rounds only.

    Passes can enable each other one node at a time, so without this limit they could take quadratic time.
    """

    @wraps(function)
    def bounded(graph: Graph, rewrite: Rewriter) -> int:
        rounds = rewrite.notes[function] = rewrite.notes.get(function, 0) + (graph.parent is None)
        return function(graph, rewrite) if rounds <= _MAX_ROUNDS else 0

    return graph_pass(dialects=DIALECTS)(bounded)


class Analysis:
    """Facts about one graph, for use during one pass. Each is computed on first use."""

    def __init__(self, graph: Graph, rewrite: Rewriter) -> None:
        self.graph, self._notes = graph, rewrite.notes
        self._search_budget = _SEARCH_MINIMUM + _SEARCH_PER_NODE * len(graph)
        if graph.parent is None:  # a pass starts at the root, and the subgraphs reuse the root's aliases
            self._notes.pop(Aliases, None)

    @property
    def aliases(self) -> Aliases:
        if Aliases not in self._notes:
            self._notes[Aliases] = Aliases(self.graph.root)
        aliases: Aliases = self._notes[Aliases]
        return aliases

    @cached_property
    def conditional(self) -> set[Node]:
        """Returns the nodes that may not run, because they are descendants of a Switch."""
        found: set[Node] = set()
        pending = [node for node in self.graph.nodes if has_trait(node, Trait.SWITCH)]
        while pending:
            unseen = [node for node in pending.pop().successors() if node not in found]
            found.update(unseen)
            pending += unseen
        return found

    def may_reach(self, sources: Collection[Node], targets: Collection[Node], avoiding: Node) -> bool:
        """Returns whether a source is a target, or has a path to one that does not pass through `avoiding`.

        The search runs from both ends, so it costs as much as the smaller side. All searches of a pass share one
        budget, to keep the pass linear. Once the budget is used up, the answer is True.
        """
        if not targets or all(_leads_only_to(avoiding, source) and source not in targets for source in sources):
            return False
        self._search_budget -= len(targets)
        if self._search_budget < 0:
            return True
        ahead, behind = dict.fromkeys(sources), dict.fromkeys(targets)
        if not ahead.keys().isdisjoint(behind):
            return True
        forward, backward = _search(ahead, avoiding, forward=True), _search(behind, avoiding, forward=False)
        for later, earlier in zip(forward, backward, strict=False):
            self._search_budget -= 1
            if later in behind or earlier in ahead or self._search_budget < 0:
                return True
        return not ahead.keys().isdisjoint(behind)


def same_type(a: Value, b: Value) -> bool:
    """Returns whether two values are known to have the same dtype and shape."""
    return a.type == b.type and a.type.dtype is not None and a.type.is_static


def contradict(a: TensorType, b: TensorType) -> bool:
    """Returns whether two types are known to differ."""
    if a.dtype and b.dtype and a.dtype != b.dtype:
        return True
    if a.shape is None or b.shape is None:
        return False
    sizes = ((x, y) for x, y in zip(a.shape, b.shape, strict=False) if isinstance(x, int) and isinstance(y, int))
    return len(a.shape) != len(b.shape) or any(x != y for x, y in sizes)


def _leads_only_to(successor: Node, node: Node) -> bool:
    return all(other is successor for other in _neighbours(node, forward=True))


def _search(seen: dict[Node, None], avoiding: Node, *, forward: bool) -> Iterator[Node]:
    """Yields the far end of each edge that a search from `seen` follows, and adds new nodes to `seen`."""
    pending = list(seen)
    while pending:
        for node in _neighbours(pending.pop(), forward):
            if node is not avoiding and node not in seen:
                seen[node] = None
                pending.append(node)
            yield node


def _neighbours(node: Node, forward: bool) -> Iterator[Node]:
    """Yields a node's successors or predecessors lazily, since a search may end before it has seen them all."""
    if forward:
        found = (reader.within(node.graph) for value in node.outputs for reader, _ in value.uses)
    else:
        found = (value.producer for value in (node.reads() if node.subgraphs else node.inputs))
    yield from (other for other in found if other is not None and other.graph is node.graph)
    yield from node.control_successors if forward else node.control_predecessors
