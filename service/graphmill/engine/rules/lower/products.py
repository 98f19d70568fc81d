"""Lowers Gemm, MatMul and Einsum."""

from functools import reduce

from graphmill.engine.rules.lower.permuting import permute
from graphmill.engine.rules.lower.terms import Site, Term, fixed, formula, known, require
from graphmill.engine.shapes.dims import Dim, product
from graphmill.engine.shapes.operands import einsum_labels

Labelled = tuple[Term, list[str]]
"""An operand of an Einsum, with a label for each axis."""


@formula("Gemm")
def lower_gemm(site: Site, a: Term, b: Term, bias: Term | None = None) -> Term:
    """Replaces Gemm with MatMul and Add."""
    require(a.is_float or site.number("alpha") == site.number("beta") == 1)
    a, b = (x.transpose([1, 0]) if site[name] else x for x, name in ((a, "transA"), (b, "transB")))
    alpha = site.number("alpha")
    result = (a * alpha) @ b if a.is_half and abs(alpha) < 1 else (a @ b) * alpha  # the product alone could overflow
    return result if bias is None or site.number("beta") == 0 else result + bias * site.number("beta")


def _rows(a: Term) -> Term:
    return a.reshape([product(a.shape[:-1]), a.shape[-1]])


@formula("MatMul")
def lower_matmul_to_gemm(site: Site, a: Term, b: Term) -> Term:
    """Replaces a MatMul by one matrix with Gemm."""
    require(a.is_float and b.rank <= 2)
    matrix = b if b.rank == 2 else b.unsqueeze(1)
    bias = [] if site.rewrite.opset >= 11 else [0]
    return _rows(a).op("Gemm", matrix, *bias).reshape(site.output.shape)


@formula("MatMul")
def lower_matmul_to_conv(site: Site, a: Term, b: Term) -> Term:
    """Replaces a MatMul by a constant matrix with a 1 by 1 convolution."""
    require(a.dtype in ("float16", "float32") and b.rank == 2 and b.value.const is not None and all(b.shape))
    image = a.reshape([product(a.shape[:-1]), b.shape[0], 1, 1])
    return image.op("Conv", b.transpose([1, 0]).unsqueeze(2, 3), kernel_shape=[1, 1]).reshape(site.output.shape)


@formula("MatMul")
def lower_matmul_of_vector(site: Site, a: Term, b: Term) -> Term:
    """Turns the vectors in a MatMul into matrices."""
    require(1 in (a.rank, b.rank))
    return ((a.unsqueeze(0) if a.rank == 1 else a) @ (b.unsqueeze(1) if b.rank == 1 else b)).reshape(site.output.shape)


@formula("Einsum", any_rank=True)
def lower_einsum(site: Site, *operands: Term) -> Term:
    """Replaces Einsum with Transposes, sums and MatMuls, from left to right."""
    inputs, output = known(einsum_labels(site["equation"], [operand.rank for operand in operands]))
    labelled = [_without_units(_diagonal(operand)) for operand in zip(operands, inputs, strict=True)]
    sizes: dict[str, Dim] = {}
    for x, labels in labelled:
        require(all(sizes.setdefault(label, dim) == dim for label, dim in zip(labels, x.shape, strict=True)))

    def contract(left: Labelled, index: int) -> Labelled:
        later = [label for _, labels in labelled[index + 1 :] for label in labels]
        return _multiply(left, labelled[index], {*output, *later}, sizes)

    result = _summed(reduce(contract, range(1, len(labelled)), labelled[0]), set(output))
    return _arranged(result, [[label] if label in result[1] else [] for label in output], sizes)


def _diagonal(operand: Labelled) -> Labelled:
    """Takes the diagonal of the axes that have the same label."""
    x, labels = operand
    for label in dict.fromkeys(labels):
        same = [axis for axis, other in enumerate(labels) if other == label]
        if len(same) > 1:
            rest, size = [axis for axis in range(x.rank) if axis not in same], fixed(x.shape[same[0]])
            flat = permute(x, x.shape, same + rest, [size ** len(same), *(x.shape[axis] for axis in rest)])
            stride = sum(size**power for power in range(len(same)))
            x, labels = flat.take([index * stride for index in range(size)]), [label, *(labels[axis] for axis in rest)]
    return x, labels


def _without_units(operand: Labelled) -> Labelled:
    """Drops the axes of length 1, which broadcast."""
    x, labels = operand
    kept = [axis for axis, dim in enumerate(x.shape) if dim != 1]
    return x.reshape([x.shape[axis] for axis in kept]), [labels[axis] for axis in kept]


def _summed(operand: Labelled, needed: set[str]) -> Labelled:
    x, labels = operand
    axes = [axis for axis, label in enumerate(labels) if label not in needed]
    return x.reduce("ReduceSum", axes, keepdims=False), [label for label in labels if label in needed]


def _arranged(operand: Labelled, groups: list[list[str]], sizes: dict[str, Dim]) -> Term:
    """Returns the operand with one axis for each group of labels."""
    x, labels = operand
    perm = [labels.index(label) for group in groups for label in group]
    shape = [product(sizes[label] for label in group) for group in groups]
    return permute(x, [sizes[label] for label in labels], perm, shape)


def _multiply(left: Labelled, right: Labelled, needed: set[str], sizes: dict[str, Dim]) -> Labelled:
    left, right = _summed(left, needed | set(right[1])), _summed(right, needed | set(left[1]))
    batch = [[label] for label in left[1] if label in right[1] and label in needed]
    inner = [label for label in left[1] if label in right[1] and label not in needed]
    rows = [label for label in left[1] if label not in right[1]]
    columns = [label for label in right[1] if label not in left[1]]
    labels = [*(label for (label,) in batch), *rows, *columns]
    if len(batch) + 2 > left[0].site.max_rank:
        batch = [labels[: len(batch)]]
    a, b = _arranged(left, [*batch, rows, inner], sizes), _arranged(right, [*batch, inner, columns], sizes)
    return (a @ b if inner else a * b).reshape([sizes[label] for label in labels]), labels
