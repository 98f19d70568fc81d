"""Lowers the 8-bit and 16-bit integers that a target lacks, where they are only moved between two Casts."""

from graphmill.engine.analysis.intervals import ValueRange
from graphmill.engine.ir import Value
from graphmill.engine.ops import Trait, sorted_ops_with
from graphmill.engine.rules.lower.terms import Site, Term, formula, require
from graphmill.engine.rules.regions import region_before
from graphmill.engine.shapes import dtype_of

_PASSING = ("Cast", *sorted_ops_with(Trait.MOVES_DATA))


@formula("Cast")
def lower_small_integers(site: Site, x: Term) -> Term:
    """Moves small integers as int32, or else as float32, from the Cast that makes them to the Cast that reads them."""
    small, holder = x.dtype, "int32" if site.takes("int32") else "float32"
    require(small in ("int8", "uint8", "int16", "uint16") and not site.takes(small))
    held: dict[Value, Term] = {}

    def operand(value: Value) -> Term:
        return held.get(value) or (Term(site, value).cast(holder) if dtype_of(value) == small else Term(site, value))

    for node in region_before(x.value, lambda value: dtype_of(value) == small and bool(value.produced_by(*_PASSING))):
        first, *others = map(operand, node.inputs)
        if node.op != "Cast":
            held.update(zip(node.outputs, first.ops(node, *others, outputs=len(node.outputs)), strict=True))
            continue
        # Integers wrap around. ONNX leaves open what becomes of a float outside the range.
        if not first.is_float and not first.range.is_within(ValueRange.of_dtype(small)):
            site.assume(f"the integers that are cast to {small} fit into it")
        elif first.is_float and holder == "float32":
            site.assume(f"the floats that are cast to {small} are whole numbers")
        held[node.output] = first.cast(holder)
    require(held)
    return held[x.value].cast(site.output.dtype)
