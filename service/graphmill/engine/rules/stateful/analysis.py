"""What the stateful passes need to know of a graph before they edit it."""

from collections.abc import Collection, Iterator
from functools import cached_property, wraps

from graphmill.engine.ir import Graph, Node, TensorType
from graphmill.engine.ops import stateful as ops
from graphmill.engine.ops.aliases import Aliases
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import GraphFunction, Rule, graph_pass

_SEARCH_PER_NODE, _SEARCH_ANYWAY = 20, 100_000
_ROUNDS = 12


def stateful_pass(function: GraphFunction) -> Rule:
    """Declares a whole-graph pass that runs in the first rounds only.

    Passes can unlock each other one node at a time, and a round for each node would take quadratic time.
    """

    @wraps(function)
    def bounded(graph: Graph, rewrite: Rewriter) -> int:
        rounds = rewrite.notes[function] = rewrite.notes.get(function, 0) + (graph.parent is None)
        return function(graph, rewrite) if rounds <= _ROUNDS else 0

    return graph_pass(dialects=ops.DIALECTS)(bounded)


class Analysis:
    """Made at the start of a pass, for one graph. Each part is computed only if it is asked for."""

    def __init__(self, graph: Graph, rewrite: Rewriter) -> None:
        self.graph, self._notes = graph, rewrite.notes
        self._search_budget = _SEARCH_ANYWAY + _SEARCH_PER_NODE * len(graph)
        if graph.parent is None:  # a pass starts at the root, and its subgraphs share what it found
            self._notes.pop(Aliases, None)

    @property
    def aliases(self) -> Aliases:
        if Aliases not in self._notes:
            self._notes[Aliases] = Aliases(self.graph.root)
        aliases: Aliases = self._notes[Aliases]
        return aliases

    @cached_property
    def conditional(self) -> set[Node]:
        """Nodes that may not run, because a Switch comes before them."""
        found: set[Node] = set()
        pending = [node for node in self.graph.nodes if node.op in ops.SWITCHES]
        while pending:
            fresh = [node for node in pending.pop().successors() if node not in found]
            found.update(fresh)
            pending += fresh
        return found

    def may_reach(self, sources: Collection[Node], targets: Collection[Node], avoiding: Node) -> bool:
        """Whether a path of any length, none included, leads from a source to a target.

        The search runs from both ends, so it costs as much as the smaller side. To keep a pass linear, all its
        searches share a budget, and past that the answer is yes.
        """
        if not targets or all(_leads_only_to(avoiding, source) and source not in targets for source in sources):
            return False
        self._search_budget -= len(targets)
        if self._search_budget < 0:
            return True
        ahead, behind = dict.fromkeys(sources), dict.fromkeys(targets)
        if not ahead.keys().isdisjoint(behind):
            return True
        forward, backward = _spread(ahead, avoiding, forward=True), _spread(behind, avoiding, forward=False)
        for later, earlier in zip(forward, backward, strict=False):
            self._search_budget -= 1
            if later in behind or earlier in ahead or self._search_budget < 0:
                return True
        return not ahead.keys().isdisjoint(behind)


def contradict(a: TensorType, b: TensorType) -> bool:
    """Whether what is known of two types rules out that they are the same."""
    if a.dtype and b.dtype and a.dtype != b.dtype:
        return True
    if a.shape is None or b.shape is None:
        return False
    sizes = ((x, y) for x, y in zip(a.shape, b.shape, strict=False) if isinstance(x, int) and isinstance(y, int))
    return len(a.shape) != len(b.shape) or any(x != y for x, y in sizes)


def _leads_only_to(successor: Node, node: Node) -> bool:
    return all(other is successor for other in _neighbours(node, forward=True))


def _spread(seen: dict[Node, None], avoiding: Node, *, forward: bool) -> Iterator[Node]:
    """Each step along an edge, entering new nodes in `seen`."""
    pending = list(seen)
    while pending:
        for node in _neighbours(pending.pop(), forward):
            if node is not avoiding and node not in seen:
                seen[node] = None
                pending.append(node)
            yield node


def _neighbours(node: Node, forward: bool) -> Iterator[Node]:
    """One at a time, since a search may end long before a wide node does."""
    if forward:
        found = (reader.within(node.graph) for value in node.outputs for reader, _ in value.uses)
    else:
        found = (value.producer for value in (node.reads() if node.subgraphs else node.inputs))
    yield from (other for other in found if other is not None and other.graph is node.graph)
    yield from node.control_successors if forward else node.control_predecessors
