"""Finds where the batch lies in every tensor that depends on it.

A batch of size 1 leaves no trace in a shape: after a Reshape to [197, 12, 64] it may be merged with the 197 or with
the 12, and only later nodes tell which. So each node lists the steps that it could take, and steps are struck out until
those of all nodes agree.
"""

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.ir import Model, Node, Value
from graphmill.engine.ops import Trait, has_trait
from graphmill.engine.rewrite.interface.rebatch.lanes import LANES, Lane, UnknownError, shape
from graphmill.engine.shapes.dims import Dim, exact_quotient, product
from graphmill.engine.shapes.facts import fact_of, shape_of
from graphmill.engine.shapes.operands import axis_of


class Place(NamedTuple):
    """Where the batch lies in a tensor. The axis is merged from `outer`, the batch, and any further factors."""

    axis: int
    outer: Dim = 1


@dataclass(frozen=True)
class Step:
    """One way in which a node takes the batch from its inputs to its outputs."""

    places: Mapping[Value, Place]
    lane: Lane | None = None
    """It is None if the node reshapes its input, gathers within each row, or reads only a shape."""


def refusal(node: Node, why: str) -> InvalidSpecError:
    return InvalidSpecError(f"rebatch: node {node.name!r} ({node.op}) {why}")


def place_batch(model: Model, inputs: Sequence[Value], size: int) -> tuple[dict[Value, Place], dict[Node, Step]]:
    """Returns the batch's place in each batched input, and a step for each node that reads it, in running order.

    `inputs` have the batch size as their first dim. The model's values must hold facts.
    """
    options = {value: [Place(0)] for value in inputs}
    try:
        steps = _solve(model, options, size)
    except InvalidSpecError as error:
        # The first dim of a later input may match by chance, as that of a recurrent state [1, batch, hidden] does.
        wider = options | {value: _axes_of_size(value, size) for value in inputs[1:]}
        if wider == options:
            raise
        try:
            options, steps = wider, _solve(model, wider, size)
        except InvalidSpecError:
            raise error from None
    if states := {value: axes for value in _repeated_inputs(model, steps) if (axes := _axes_of_size(value, size))}:
        with suppress(InvalidSpecError):  # all rows then share these inputs
            options, steps = options | states, _solve(model, options | states, size)
    chosen = {value: place for step in steps.values() for value, place in step.places.items() if value in options}
    return {value: chosen.get(value, places[0]) for value, places in options.items()}, steps


def repeated_ports(node: Node, lane: Lane, places: Mapping[Value, Place]) -> dict[int, int]:
    """Returns the axis of each operand that has no batch and is not broadcast, so that each row needs a copy."""
    return {
        port: axis
        for port, axis in lane.inputs.items()
        if node.inputs[port] not in places
        and not (lane.broadcasts and (node.op != "Gemm" or port == 2) and shape(node.inputs[port])[axis] == 1)
    }


def _repeated_inputs(model: Model, steps: Mapping[Node, Step]) -> list[Value]:
    """Returns the inputs that would be copied for each row. A state or a cache is, if its batch is not found."""
    repeated = {
        node.inputs[port]
        for node, step in steps.items()
        if step.lane is not None
        for port in repeated_ports(node, step.lane, step.places)
    }
    for node in reversed(model.graph.nodes):
        if not repeated.isdisjoint(node.outputs) and not has_trait(node, Trait.READS_SHAPE_ONLY):
            repeated.update(node.reads())
    return [value for value in model.graph.inputs if value in repeated and value.default is None]


def _axes_of_size(value: Value, size: int) -> list[Place]:
    return [Place(axis) for axis, dim in enumerate(value.type.shape or ()) if dim == size]


def _solve(model: Model, options: Mapping[Value, Sequence[Place]], size: int) -> dict[Node, Step]:
    try:
        return _choose(_StepFinder(model, size, may_transpose=False).steps(options))
    except InvalidSpecError:
        # Optimizers write a Transpose that only moves an axis of size 1 as a Reshape, which may have to be undone.
        return _choose(_StepFinder(model, size, may_transpose=size == 1).steps(options))


def elements_before(value: Value, place: Place) -> Dim:
    """Returns the product of all the factors of a shape that come before the batch."""
    return product(shape(value)[: place.axis]) * place.outer


class _StepFinder:
    """Lists the steps that each node could take, the most natural first."""

    def __init__(self, model: Model, size: int, may_transpose: bool) -> None:
        self._model, self._size, self._may_transpose = model, size, may_transpose
        self._places: dict[Value, dict[Place, None]] = {}

    def steps(self, options: Mapping[Value, Sequence[Place]]) -> dict[Node, list[Step]]:
        self._places = {value: dict.fromkeys(places) for value, places in options.items()}
        found = {}
        for node in self._model.graph.nodes:
            if any(value in self._places for value in node.reads()):
                found[node] = self._checked_steps(node)
                for step in found[node]:
                    for value in filter(step.places.__contains__, node.outputs):
                        self._places.setdefault(value, {})[step.places[value]] = None
        return found

    def _checked_steps(self, node: Node) -> list[Step]:
        is_understood = node.op in LANES or has_trait(node, Trait.VIEW) or has_trait(node, Trait.READS_SHAPE_ONLY)
        if node.domain or not is_understood:
            raise refusal(node, "is not known to keep the rows of a batch independent")
        try:
            steps = list(self._steps(node))
        except UnknownError:
            raise refusal(node, "has shapes or operands that cannot be inferred; pin the other dims too") from None
        if not steps and node.op == "Reshape" and fact_of(node.inputs[0]).static_shape is None:
            raise refusal(node, "has dynamic dims among which the batch cannot be followed; pin the other dims too")
        if not steps:
            raise refusal(node, "combines or picks rows of the batch, so they are not independent")
        outputs = [value for value in node.outputs if value.is_output]
        steps = [step for step in steps if all(step.places.get(value, Place(0)).outer == 1 for value in outputs)]
        if not steps:
            raise refusal(node, "computes an output in which the rows of the batch would be interleaved")
        unmerged = [step for step in steps if all(self._is_whole(value, step.places.get(value)) for value in outputs)]
        return unmerged or steps

    def _is_whole(self, value: Value, place: Place | None) -> bool:
        """Returns whether the batch has an axis to itself."""
        dims = shape_of(value)
        return place is not None and dims is not None and dims[place.axis] == self._size

    def _steps(self, node: Node) -> Iterator[Step]:
        data = node.inputs[:1] if node.op == "CastLike" else node.inputs
        batched = {port: value for port, value in enumerate(data) if value in self._places}
        if not batched:
            yield Step({})
            return
        first = next(iter(batched.values()))
        if has_trait(node, Trait.READS_SHAPE_ONLY):
            yield from (Step({first: place}) for place in self._places[first])
            return
        for lane in LANES[node.op](node, self._model) if node.op in LANES else ():
            for place in self._places[first]:
                if step := self._along(node, lane, batched, place.outer):
                    yield step
        if list(batched) != [0]:
            return
        is_static = None not in (fact_of(first).static_shape, fact_of(node.output).static_shape)
        for place in self._places[first]:
            is_merged = not self._is_whole(first, place)
            if node.op == "Reshape" or (
                is_static and has_trait(node, Trait.VIEW) and (is_merged or node.op != "Unsqueeze")
            ):
                yield from (Step({first: place, node.output: new}) for new in self._reshaped(node, place))
            elif node.op == "Gather" and is_static and is_merged and self._gathers_within_rows(node, place):
                yield Step({first: place, node.output: place})

    def _gathers_within_rows(self, node: Node, place: Place) -> bool:
        """Returns whether a Gather may pick from a flattened batch, as PyTorch's `as_strided` is exported."""
        indices = fact_of(node.inputs[1]).static_shape
        along_batch = (axis_of(node, len(shape(node.inputs[0]))), 1) == place
        return along_batch and indices is not None and len(indices) > 0 and indices[0] % self._size == 0

    def _along(self, node: Node, lane: Lane, batched: Mapping[int, Value], outer: Dim) -> Step | None:
        """Returns the step that keeps the batch in this lane, or None if the node's tensors do not allow it."""
        results = {port: value for port, value in enumerate(node.outputs) if value.uses}
        if not (batched.keys() <= lane.inputs.keys() and results.keys() <= lane.outputs.keys()):
            return None
        read = [(value, Place(lane.inputs[port], outer)) for port, value in batched.items()]
        places = dict(read) | {value: Place(lane.outputs[port], outer) for port, value in results.items()}
        if any(places[value] != place or place not in self._places[value] for value, place in read):
            return None
        sizes = {dims[place.axis] for value, place in places.items() if (dims := shape_of(value))}
        is_resized = len([size for size in sizes if isinstance(size, int)]) > 1
        is_broadcast = (lane.broadcasts or node.op == "Expand") and 1 in sizes and len(sizes) > 1
        return None if is_resized or is_broadcast else Step(places, lane)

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


def _choose(steps: dict[Node, list[Step]]) -> dict[Node, Step]:
    """Gives each node in turn the first of its steps that leaves every other node with a step."""
    steps |= _narrowed(steps, {}, steps)
    for node in steps:
        for step in steps[node] if len(steps[node]) > 1 else ():
            try:
                steps |= _narrowed(steps, {node: [step]}, [node])
                break
            except InvalidSpecError:
                if step is steps[node][-1]:
                    raise
    return {node: remaining[0] for node, remaining in steps.items()}


def _narrowed(
    steps: dict[Node, list[Step]], changes: dict[Node, list[Step]], changed: Iterable[Node]
) -> dict[Node, list[Step]]:
    """Strikes out the steps that put a tensor's batch where a neighbour cannot, and returns the shortened lists."""
    current, pending = ChainMap(changes, steps), list(changed)
    while pending:
        node = pending.pop()
        for value in current[node][0].places:
            possible = {step.places[value] for step in current[node]}
            for other in (value.producer, *value.readers):
                if other is None or other not in steps or value not in current[other][0].places:
                    continue
                kept = [step for step in current[other] if step.places[value] in possible]
                if not kept:
                    raise refusal(other, f"needs the batch at another place in {value.name!r} than {node.name!r} does")
                if len(kept) < len(current[other]):
                    changes[other] = kept
                    pending.append(other)
    return changes
