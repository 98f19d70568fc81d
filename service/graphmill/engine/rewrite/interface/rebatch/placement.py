"""Finds where the batch lies in every tensor that depends on it.

A batch of size 1 leaves no trace in a shape: after a Reshape to [197, 12, 64] it may be merged with the 197 or with
the 12, and only later nodes tell which. So each node lists its options, and constraint propagation chooses among them.
"""

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.ir import Model, Node, Value
from graphmill.engine.ops import Trait, has_trait
from graphmill.engine.rewrite.interface.rebatch.axes import MAPPINGS, AxisMapping, UnknownError, shape
from graphmill.engine.shapes.dims import Dim, exact_quotient, product
from graphmill.engine.shapes.facts import fact_of, shape_of
from graphmill.engine.shapes.operands import axis_of


class Place(NamedTuple):
    """Where the batch lies in a tensor. The axis is merged from `outer`, the batch, and any further factors."""

    axis: int
    outer: Dim = 1


@dataclass(frozen=True)
class NodeAxes:
    """One way in which a node takes the batch from its inputs to its outputs."""

    places: Mapping[Value, Place]
    mapping: AxisMapping | None = None
    """It is None if the node reshapes its input, gathers within each row, or reads only a shape."""


def refusal(node: Node, why: str) -> InvalidSpecError:
    return InvalidSpecError(f"rebatch: node {node.name!r} ({node.op}) {why}")


def place_batch(model: Model, inputs: Sequence[Value], size: int) -> tuple[dict[Value, Place], dict[Node, NodeAxes]]:
    """Returns the batch's place in each batched input, and an option for each node that reads it, in running order.

    `inputs` have the batch size as their first dim. The model's values must hold facts.
    """
    candidates = {value: [Place(0)] for value in inputs}
    try:
        options = _solve(model, candidates, size)
    except InvalidSpecError as error:
        # The first dim of a later input may match by chance, as that of a recurrent state [1, batch, hidden] does.
        wider = candidates | {value: _axes_of_size(value, size) for value in inputs[1:]}
        if wider == candidates:
            raise
        try:
            candidates, options = wider, _solve(model, wider, size)
        except InvalidSpecError:
            raise error from None
    if states := {value: axes for value in _repeated_inputs(model, options) if (axes := _axes_of_size(value, size))}:
        with suppress(InvalidSpecError):  # all rows then share these inputs
            candidates, options = candidates | states, _solve(model, candidates | states, size)
    chosen = {value: place for option in options.values() for value, place in option.places.items()}
    return {value: chosen.get(value, places[0]) for value, places in candidates.items()}, options


def repeated_ports(node: Node, mapping: AxisMapping, places: Mapping[Value, Place]) -> dict[int, int]:
    """Returns the axis of each operand that has no batch and is not broadcast, so that each row needs a copy."""
    return {
        port: axis
        for port, axis in mapping.inputs.items()
        if node.inputs[port] not in places
        and not (mapping.broadcasts and (node.op != "Gemm" or port == 2) and shape(node.inputs[port])[axis] == 1)
    }


def _repeated_inputs(model: Model, options: Mapping[Node, NodeAxes]) -> list[Value]:
    """Returns the inputs that would be copied for each row. A state or a cache is, if its batch is not found."""
    repeated = {
        node.inputs[port]
        for node, option in options.items()
        if option.mapping is not None
        for port in repeated_ports(node, option.mapping, option.places)
    }
    for node in reversed(model.graph.nodes):
        if not repeated.isdisjoint(node.outputs) and not has_trait(node, Trait.READS_SHAPE_ONLY):
            repeated.update(node.reads())
    return [value for value in model.graph.inputs if value in repeated and value.default is None]


def _axes_of_size(value: Value, size: int) -> list[Place]:
    return [Place(axis) for axis, dim in enumerate(value.type.shape or ()) if dim == size]


def _solve(model: Model, candidates: Mapping[Value, Sequence[Place]], size: int) -> dict[Node, NodeAxes]:
    try:
        return _choose(_OptionFinder(model, size, may_transpose=False).options(candidates))
    except InvalidSpecError:
        # Optimizers write a Transpose that only moves an axis of size 1 as a Reshape, which may have to be undone.
        return _choose(_OptionFinder(model, size, may_transpose=size == 1).options(candidates))


def elements_before(value: Value, place: Place) -> Dim:
    """Returns the product of all the factors of a shape that come before the batch."""
    return product(shape(value)[: place.axis]) * place.outer


class _OptionFinder:
    """Lists the options of each node, the most natural first."""

    def __init__(self, model: Model, size: int, may_transpose: bool) -> None:
        self._model, self._size, self._may_transpose = model, size, may_transpose
        self._places: dict[Value, dict[Place, None]] = {}

    def options(self, candidates: Mapping[Value, Sequence[Place]]) -> dict[Node, list[NodeAxes]]:
        self._places = {value: dict.fromkeys(places) for value, places in candidates.items()}
        found = {}
        for node in self._model.graph.nodes:
            if any(value in self._places for value in node.reads()):
                found[node] = self._checked_options(node)
                for option in found[node]:
                    for value in filter(option.places.__contains__, node.outputs):
                        self._places.setdefault(value, {})[option.places[value]] = None
        return found

    def _checked_options(self, node: Node) -> list[NodeAxes]:
        is_understood = node.op in MAPPINGS or has_trait(node, Trait.VIEW) or has_trait(node, Trait.READS_SHAPE_ONLY)
        if node.domain or not is_understood:
            raise refusal(node, "is not known to keep the rows of a batch independent")
        try:
            options = list(self._options(node))
        except UnknownError:
            raise refusal(node, "has shapes or operands that cannot be inferred; pin the other dims too") from None
        if not options and node.op == "Reshape" and fact_of(node.inputs[0]).static_shape is None:
            raise refusal(node, "has dynamic dims among which the batch cannot be followed; pin the other dims too")
        if not options:
            raise refusal(node, "combines or picks rows of the batch, so they are not independent")
        outputs = [value for value in node.outputs if value.is_output]
        options = [option for option in options if all(option.places.get(v, Place(0)).outer == 1 for v in outputs)]
        if not options:
            raise refusal(node, "computes an output in which the rows of the batch would be interleaved")
        unmerged = [option for option in options if all(self._is_whole(v, option.places.get(v)) for v in outputs)]
        return unmerged or options

    def _is_whole(self, value: Value, place: Place | None) -> bool:
        """Returns whether the batch has an axis to itself."""
        dims = shape_of(value)
        return place is not None and dims is not None and dims[place.axis] == self._size

    def _options(self, node: Node) -> Iterator[NodeAxes]:
        data = node.inputs[:1] if node.op == "CastLike" else node.inputs
        batched = {port: value for port, value in enumerate(data) if value in self._places}
        if not batched:
            yield NodeAxes({})
            return
        first = next(iter(batched.values()))
        if has_trait(node, Trait.READS_SHAPE_ONLY):
            yield from (NodeAxes({first: place}) for place in self._places[first])
            return
        for mapping in MAPPINGS[node.op](node, self._model) if node.op in MAPPINGS else ():
            for place in self._places[first]:
                if option := self._along(node, mapping, batched, place.outer):
                    yield option
        if list(batched) != [0]:
            return
        is_static = None not in (fact_of(first).static_shape, fact_of(node.output).static_shape)
        for place in self._places[first]:
            is_merged = not self._is_whole(first, place)
            if node.op == "Reshape" or (
                is_static and has_trait(node, Trait.VIEW) and (is_merged or node.op != "Unsqueeze")
            ):
                yield from (NodeAxes({first: place, node.output: new}) for new in self._reshaped(node, place))
            elif node.op == "Gather" and is_static and is_merged and self._gathers_within_rows(node, place):
                yield NodeAxes({first: place, node.output: place})

    def _gathers_within_rows(self, node: Node, place: Place) -> bool:
        """Returns whether a Gather may pick from a flattened batch, as PyTorch's `as_strided` is exported."""
        indices = fact_of(node.inputs[1]).static_shape
        along_batch = (axis_of(node, len(shape(node.inputs[0]))), 1) == place
        return along_batch and indices is not None and len(indices) > 0 and indices[0] % self._size == 0

    def _along(self, node: Node, mapping: AxisMapping, batched: Mapping[int, Value], outer: Dim) -> NodeAxes | None:
        """Returns the option that keeps the batch on these axes, or None if the node's tensors do not allow it."""
        results = {port: value for port, value in enumerate(node.outputs) if value.uses}
        if not (batched.keys() <= mapping.inputs.keys() and results.keys() <= mapping.outputs.keys()):
            return None
        read = [(value, Place(mapping.inputs[port], outer)) for port, value in batched.items()]
        places = dict(read) | {value: Place(mapping.outputs[port], outer) for port, value in results.items()}
        if any(places[value] != place or place not in self._places[value] for value, place in read):
            return None
        sizes = {dims[place.axis] for value, place in places.items() if (dims := shape_of(value))}
        is_resized = len([size for size in sizes if isinstance(size, int)]) > 1
        is_broadcast = (mapping.broadcasts or node.op == "Expand") and 1 in sizes and len(sizes) > 1
        return None if is_resized or is_broadcast else NodeAxes(places, mapping)

    def _reshaped(self, node: Node, place: Place) -> list[Place]:
        """Returns the places that the batch can have after a Reshape."""
        source, target = node.inputs[0], shape(node.output)
        before, found = elements_before(source, place), []
        for axis, dim in enumerate(target):
            outer = exact_quotient(before, product(target[:axis]))
            if outer is not None and exact_quotient(dim, outer * self._size) is not None:
                found.append(Place(axis, outer))
        whole = [Place(axis) for axis, dim in enumerate(target) if dim == self._size]
        if self._is_whole(source, place) and any(new in whole for new in found):
            found = [new for new in found if new in whole]
        found.sort(key=lambda new: (new not in whole, new.outer != 1))
        if self._may_transpose and None not in (fact_of(source).static_shape, fact_of(node.output).static_shape):
            found += [new for new in whole or map(Place, range(len(target))) if new not in found]
        return found


def _choose(options: dict[Node, list[NodeAxes]]) -> dict[Node, NodeAxes]:
    """Gives each node in turn the first of its options that leaves every other node with an option."""
    options |= _narrowed(options, {}, options)
    for node in options:
        for option in options[node] if len(options[node]) > 1 else ():
            try:
                options |= _narrowed(options, {node: [option]}, [node])
                break
            except InvalidSpecError:
                if option is options[node][-1]:
                    raise
    return {node: remaining[0] for node, remaining in options.items()}


def _narrowed(
    options: dict[Node, list[NodeAxes]], changes: dict[Node, list[NodeAxes]], changed: Iterable[Node]
) -> dict[Node, list[NodeAxes]]:
    """Removes the options that put a tensor's batch where a neighbour cannot, and returns the shortened lists."""
    current, pending = ChainMap(changes, options), list(changed)
    while pending:
        node = pending.pop()
        for value in current[node][0].places:
            possible = {option.places[value] for option in current[node]}
            for other in (value.producer, *value.readers):
                if other is None or other not in options or value not in current[other][0].places:
                    continue
                kept = [option for option in current[other] if option.places[value] in possible]
                if not kept:
                    raise refusal(other, f"needs the batch at another place in {value.name!r} than {node.name!r} does")
                if len(kept) < len(current[other]):
                    changes[other] = kept
                    pending.append(other)
    return changes
