"""Refuses rewrites that are valid but unwanted, and freezes the nodes that no rule may change."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from graphmill.engine.ir import Graph, Node, Value
from graphmill.engine.ir.dtypes import INTEGERS
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.ops import Trait, has_trait
from graphmill.engine.rewrite.rule import Phase

_FROZEN = "<frozen>"


@dataclass
class Edit:
    """What one rewrite did to the graph, once the nodes that it left unread are gone."""

    phase: Phase | None = None
    """The phase of a built-in rule. A plug-in's rule has none."""
    made: list[Node] = field(default_factory=list)
    removed: list[Node] = field(default_factory=list)
    rewired: list[Node] = field(default_factory=list)
    """Nodes whose inputs changed, the new ones among them."""
    quantized: set[Node] = field(default_factory=set)
    """The removed nodes whose result went into a QuantizeLinear."""
    given_other_inputs: dict[Node, list[Value]] = field(default_factory=dict)
    """The nodes on which the rule called `set_input`, with the inputs that they had before."""


Veto = Callable[[Edit], bool]
"""Returns True to refuse a rewrite. This is how a target keeps rules from making ops that it lacks."""


class Guards:
    """The rule is not at fault if a guard refuses its rewrite, so nothing is reported."""

    def __init__(self, veto: Veto | None = None) -> None:
        self._veto = veto
        self._origins: dict[Node, tuple[Phase, frozenset[str]]] = {}
        """For each node that a later phase made: that phase, and the ops that its rewrite did away with."""

    def refuse(self, edit: Edit) -> bool:
        return (
            any(map(_divides_by_constant_zero, edit.rewired))
            or (edit.phase is not Phase.LOWER and _breaks_quantized_op(edit))
            or self._undoes_later_phase(edit)
            or (self._veto is not None and self._veto(edit))
        )

    def remember(self, edit: Edit) -> None:
        """Takes note of an accepted rewrite, so that no earlier phase undoes it."""
        if edit.phase is Phase.LOWER:
            return  # the veto already keeps rules from making what the target lacks
        if edit.phase:
            replaced = frozenset(node.op for node in edit.removed).difference(node.op for node in edit.made)
            self._origins.update(dict.fromkeys(edit.made, (edit.phase, replaced)))
        elif self._origins:  # a node that is only rebuilt keeps its origin
            by_op = {node.op: self._origins[node] for node in edit.removed if node in self._origins}
            self._origins.update((node, by_op[node.op]) for node in edit.made if node.op in by_op)

    def _undoes_later_phase(self, edit: Edit) -> bool:
        """Tells whether a rewrite turns a later phase's node back into an op that the node had replaced."""
        if edit.phase is None or not self._origins:
            return False
        made_ops = {node.op for node in edit.made}
        added_ops = made_ops.difference(node.op for node in edit.removed)
        for node in edit.removed:
            phase, replaced = self._origins.get(node, (edit.phase, frozenset()))
            if phase > edit.phase and node.op not in made_ops and not replaced.isdisjoint(added_ops):
                return True
        return False


def _divides_by_constant_zero(node: Node) -> bool:
    """ONNX Runtime refuses to load an integer division by a constant 0, even in a branch that it never takes."""
    divisor = node.input(1).const if node.op in ("Div", "Mod") and node.domain == "" else None
    return divisor is not None and divisor.dtype in INTEGERS and not divisor.numpy().all()


def _breaks_quantized_op(edit: Edit) -> bool:
    """A runtime fuses a DequantizeLinear with the op that reads it, so that op and its weights have to stay."""
    for node in edit.made:
        for value in filter(is_dequantized, node.inputs):
            readers = [old for old in edit.removed if value in old.inputs]
            if any(old.op == node.op and old.inputs[1:] == node.inputs[1:] for old in readers):
                continue
            if has_trait(node, Trait.QUANTIZABLE) or any(_runs_quantized(old, edit) for old in readers):
                return True
    return False


def _runs_quantized(node: Node, edit: Edit) -> bool:
    if has_trait(node, Trait.QUANTIZABLE):
        return True
    if node not in edit.quantized or has_trait(node, Trait.VIEW) or node.op == "Transpose":
        return False
    return all(value is ABSENT or value.const is not None or is_dequantized(value) for value in node.inputs)


def is_dequantized(value: Value) -> bool:
    """Checks for the result of a DequantizeLinear, of any domain. Rules ask before they prepare a refused rewrite."""
    return value.producer is not None and value.producer.op == "DequantizeLinear"


def reads_dequantized(node: Node) -> bool:
    return any(map(is_dequantized, node.inputs))


def freeze(nodes: Iterable[Node], graph: Graph) -> None:
    """Gives the nodes another domain. Every rule then takes them for unknown ops, so none needs a check of its own."""
    for node in nodes:
        if not is_frozen(node):
            graph.update(node, "domain", _FROZEN + node.domain)


def is_frozen(node: Node | None) -> bool:
    return node is not None and node.domain.startswith(_FROZEN)


def thaw(graph: Graph) -> None:
    """Gives each frozen node of a graph and its subgraphs its own domain back."""
    for node in graph.all_nodes():
        if node.domain:
            node.domain = node.domain.removeprefix(_FROZEN)
