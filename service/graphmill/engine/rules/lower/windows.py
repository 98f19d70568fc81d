"""Lowers convolutions and pools along one axis, for targets that have them only for images."""

from graphmill.engine.ops import Trait, sorted_ops_with
from graphmill.engine.rules.lower.terms import Site, Term, formula, require

_POOLS = ("AveragePool", "LpPool", "MaxPool", "GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool")
_WEIGHT_PORTS = {"Conv": 1, "ConvInteger": 1, "ConvTranspose": 1, "QLinearConv": 3}
_ALONG_NEW_AXIS = {"dilations": 1, "kernel_shape": 1, "output_padding": 0, "output_shape": 1, "strides": 1}


@formula(*_WEIGHT_PORTS, *_POOLS)
def lower_window_to_image(site: Site, x: Term, *others: Term | None) -> list[Term]:
    """Gives a convolution or a pool along one axis a second axis of length 1."""
    require(x.rank == 3)
    attrs = site.node.attrs
    changed = {name: [number, *attrs[name]] for name, number in _ALONG_NEW_AXIS.items() if name in attrs}
    if "pads" in attrs:
        changed["pads"] = [0, attrs["pads"][0], 0, attrs["pads"][1]]
    operands = [Term(site, value) for value in site.node.inputs[1:]]
    if port := _WEIGHT_PORTS.get(site.op):
        weights = operands[port - 1]
        array = weights.value.array()  # it must stay a constant, even if it is larger than the size budget
        operands[port - 1] = weights.unsqueeze(2) if array is None else weights.term(array[:, :, None])
    results = _as_image(x).ops(site.node, *operands, outputs=len(site.node.outputs), **changed)
    return [result.op("Squeeze", axes=[2]) for result in results]


def _as_image(x: Term) -> Term:
    """Adds the axis. An activation between two lowered nodes gets it too, so that runtimes can still fuse it."""
    activation = x.value.produced_by(*sorted_ops_with(Trait.UNARY))
    if activation is None or x.value.sole_reader is None or not activation.inputs[0].produced_by("Squeeze", "Reshape"):
        return x.unsqueeze(2)
    data, *bounds = (Term(x.site, value) for value in activation.inputs)
    return data.unsqueeze(2).op(activation, *bounds)
