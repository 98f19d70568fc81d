"""Lowers Loop and Scan by copying their bodies, and the sequences in which such loops collect their results."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, pairwise
from math import inf

from graphmill.engine.ir import Node, Value
from graphmill.engine.ir.copying import ValueMap
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.rules.lower.terms import Site, Term, concat, fixed, formula, known, require
from graphmill.engine.shapes.facts import fact_of

MAX_STEPS = 128
Member = Callable[[], Term]
"""Makes a member of a sequence. Most readers need only one of them."""


def require_few_steps(site: Site, steps: int, limit: int = MAX_STEPS) -> None:
    """Makes the lowering decline if it would repeat its nodes too often, and says so in the report."""
    if steps > limit:
        site.rewrite.target.explain(site.node, f"it takes more than the {limit} steps that are unrolled")
    require(steps <= limit)


def _number(value: Value) -> int:
    numbers = known(fact_of(value).ints)
    require(len(numbers) == 1)
    return numbers[0]


def _copy_body(site: Site, arguments: Sequence[Term], constants: ValueMap) -> list[Term]:
    body = site.node.subgraphs["body"]
    require(len(arguments) == len(body.inputs))
    return [Term(site, value) for value in site.rewrite.inline(body, [term.value for term in arguments], constants)]


def _stack(parts: Sequence[Term], axis: int) -> Term:
    require(parts)
    return concat([part.unsqueeze(axis) for part in parts], axis)


@formula("Loop")
def unroll_loop(site: Site, count: Term | None, condition: Term | None, *first: Term) -> list[Term]:
    """Replaces a Loop whose number of turns is the same in every run with a copy of its body for each turn."""
    most, carried, constants = inf if count is None else _number(count.value), list(first), ValueMap()
    goes_on, turns = condition is None or _number(condition.value), list[list[Term]]()
    while goes_on and len(turns) < most:
        require_few_steps(site, len(turns) + 1)
        counters = [site.constant(len(turns), "int64"), site.constant(True, "bool")]
        again, *results = _copy_body(site, [*counters, *carried], constants)
        goes_on, carried = _number(again.value), results[: len(first)]
        require(goes_on or condition is not None)  # the standard ignores the body's condition then, and runtimes do not
        turns.append(results[len(first) :])
    return [*carried, *(_stack(parts, 0) for parts in zip(*turns, strict=True))]


@formula("Scan")
def unroll_scan(site: Site, *inputs: Term) -> list[Term]:
    """Replaces a Scan over a static length with a copy of its body for each step."""
    require(site.rewrite.opset >= 9)
    count = len(inputs) - site["num_scan_inputs"]
    states, scanned, constants = list(inputs[:count]), inputs[count:], ValueMap()

    def setting(name: str, index: int) -> int:
        return int(site[name][index]) if site[name] else 0

    steps, turns = fixed(scanned[0].shape[setting("scan_input_axes", 0)]), []
    require_few_steps(site, steps)
    for step in range(steps):
        slices = [
            x.take(steps - 1 - step if setting("scan_input_directions", i) else step, setting("scan_input_axes", i))
            for i, x in enumerate(scanned)
        ]
        results = _copy_body(site, [*states, *slices], constants)
        states = results[:count]
        turns.append(results[count:])
    return states + [
        _stack(parts[:: -1 if setting("scan_output_directions", i) else 1], setting("scan_output_axes", i))
        for i, parts in enumerate(zip(*turns, strict=True))
    ]


@formula("SequenceAt", "SequenceLength", "ConcatFromSequence")
def lower_sequence(site: Site, sequence: Term, index: Term | None = None) -> Term:
    """Reads, counts, concatenates or stacks the members of a sequence without making the sequence."""
    members = _members(site, sequence.value)
    if site.op == "SequenceLength":
        return site.constant(len(members), "int64")
    if index is not None:
        require(-len(members) <= _number(index.value) < len(members))
        return members[_number(index.value)]()
    require(members)
    return (_stack if site["new_axis"] else concat)([make() for make in members], site["axis"])


def _members(site: Site, sequence: Value) -> list[Member]:
    edits = []
    while edit := sequence.produced_by("SequenceInsert", "SequenceErase", "Identity"):
        edits.append(edit)
        sequence = edit.inputs[0]
    source = known(sequence.produced_by("SequenceConstruct", "SequenceEmpty", "SplitToSequence"))
    members: list[Member] = [partial(Term, site, value) for value in source.inputs]
    if source.op == "SplitToSequence":
        members = _pieces(site, source)
    for edit in reversed(edits):
        if edit.op == "SequenceInsert":
            place = len(members) if edit.input(2) is ABSENT else _number(edit.inputs[2])
            require(abs(place) <= len(members))
            members.insert(place, partial(Term, site, edit.inputs[1]))
        elif edit.op == "SequenceErase":
            place = -1 if edit.input(1) is ABSENT else _number(edit.inputs[1])
            require(-len(members) <= place < len(members))
            del members[place]
    return members


def _pieces(site: Site, split: Node) -> list[Member]:
    x, given, axis = Term(site, split.inputs[0]), split.input(1), split.attrs.get("axis", 0)
    if not split.attrs.get("keepdims", 1):
        require(given is ABSENT)  # with sizes, the standard ignores keepdims and ONNX Runtime does not
        require_few_steps(site, fixed(x.shape[axis]))
        return [partial(x.take, index, axis) for index in range(fixed(x.shape[axis]))]
    if given is not ABSENT and Term(site, given).rank == 1:
        sizes = known(fact_of(given).ints)
    else:
        size = 1 if given is ABSENT else _number(given)
        require(size > 0)
        require_few_steps(site, count := -(-fixed(x.shape[axis]) // size))
        sizes = [size] * count
    return [partial(x.slice, axis, start, end) for start, end in pairwise(accumulate(sizes, initial=0))]
