"""Lowers ArgMax, ArgMin and TopK, which find the places of extreme elements.

Places are computed as floats. These ops give int64, so for a target without it the reader of the places rebuilds them.
Neither ONNX nor the runtimes agree on the place of a NaN, so any place within the axis will do for it.
"""

from math import inf

import numpy as np

from graphmill.engine.ir import Node
from graphmill.engine.rules.lower.terms import Site, Term, concat, fixed, formula, known, require
from graphmill.engine.rules.lower.unrolling import require_few_steps
from graphmill.engine.shapes.facts import fact_of

_OPS = ("ArgMax", "ArgMin", "TopK")
_MAX_K = 32
_EXACT_COUNTS = {"float32": 2**24, "float16": 2**11}


def _extremes(site: Site, node: Node) -> tuple[Term, Term]:
    """Returns the elements that a node selects, and their places as floats. Of equal elements the first one wins."""
    settings, x = Site(node, site.rewrite), Term(site, node.inputs[0])
    axis, dtype = settings["axis"], "float32" if site.takes("float32") else "float16"
    size, is_largest = fixed(x.shape[axis]), node.op != "ArgMin" and settings["largest"] != 0
    count = 1 if node.op != "TopK" else node.attrs.get("k") or known(fact_of(node.input(1)).ints)[0]
    require(0 < count <= size <= _EXACT_COUNTS[dtype])
    require_few_steps(site, count, _MAX_K)
    # Each place has a priority from 1 to `size`, which becomes 0 once the place is taken.
    prefers_last = settings["select_last_index"]
    ranks = np.arange(1, size + 1) if prefers_last else np.arange(size, 0, -1)
    priorities = site.constant(ranks.reshape([size] + [1] * (x.rank - 1 - axis)), dtype)
    lowest, highest = (-inf, inf) if x.is_float else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    rest, elements, places = x, [], []
    for _ in range(count):
        best = rest.reduce("ReduceMax" if is_largest else "ReduceMin", [axis])
        is_worse = x.op("Less", best) if is_largest else best.op("Less", x)
        candidates = (1 - is_worse.cast(dtype)) * priorities
        winner = candidates.reduce("ReduceMax", [axis])
        elements.append(best)
        places.append(winner - 1 if prefers_last else size - winner)
        if len(places) < count:
            priorities *= (winner - candidates).clip(0, 1)
            rest = priorities.op("Less", 1).op("Where", x.term(lowest if is_largest else highest), x)
    found = concat(places, axis)
    return concat(elements, axis), found.op("Squeeze", axes=[axis]) if settings["keepdims"] == 0 else found


@formula(*_OPS)
def lower_extremes(site: Site, *_: Term) -> list[Term]:
    """Replaces ArgMax, ArgMin and TopK with reductions and comparisons."""
    elements, places = _extremes(site, site.node)
    return [elements, places.cast("int64")] if site.op == "TopK" else [places.cast("int64")]


@formula("Cast", "Gather")
def lower_reader_of_places(site: Site, *inputs: Term) -> Term:
    """Computes the places of ArgMax, ArgMin or TopK for a Cast or a Gather without int64."""
    source = known(inputs[-1].value.produced_by(*_OPS))
    require(inputs[-1].value is source.outputs[-1] and (source.op != "TopK" or len(source.outputs) == 2))
    require(not site.takes("int64"))
    places = _extremes(site, source)[1].cast("int32")
    return places.cast(site.output.dtype) if site.op == "Cast" else inputs[0].take(places, site["axis"])
