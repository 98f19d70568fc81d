"""Keeps the attention blocks and embeddings that ONNX Runtime replaces with one kernel each.

The runtime finds them only in the exact form in which BERT, DistilBERT and GPT-2 were once exported, down to the
arithmetic on shapes and the order of operands. Any simplification would cost far more than it saves.
"""

from collections.abc import Iterator

from graphmill.engine.ir import Graph, Model, Node, Value
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.ops import MICROSOFT
from graphmill.engine.rewrite.guards import freeze
from graphmill.engine.rewrite.patterns import Const, OpPattern, Pattern, Var, find_matches, op, result_of, variables
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import graph_pass
from graphmill.engine.runtime.protocol import Capability
from graphmill.engine.shapes.facts import fact_of, shape_of

x, mask = variables("x mask")


def _node(name: str, *operands: Pattern) -> OpPattern:
    """Matches an op by its first operands, whoever else reads it."""
    return op(name)(*operands, ...).shared()


def _chain(names: str, source: Pattern) -> OpPattern:
    """Matches ops that each read the one before. They are named in the order in which they run."""
    first, *rest = names.split()
    pattern = _node(first, source)
    for name in rest:
        pattern = _node(name, pattern)
    return pattern


def _has_bias_last(value: Value) -> bool:
    return value.producer is not None and value.producer.input(0).produced_by("MatMul") is not None


def _has_constant_target(value: Value) -> bool:
    return value.producer is not None and value.producer.input(1).const is not None


def _has_open_head_size(value: Value) -> bool:
    """Checks for a Reshape whose target ends in -1, or in a computed size, which the runtime turns into -1."""
    target = ABSENT if value.producer is None else value.producer.input(1)
    if (concat := target.produced_by("Concat")) is not None:
        return _is_size(concat.inputs[-1])
    return (fact_of(target).ints or [])[-1:] == [-1]


def _linear(source: Pattern) -> Pattern:
    return _chain("MatMul Add", source).where(_has_bias_last)


def _heads(source: Pattern) -> OpPattern:
    return _chain("Reshape Transpose", source)


def _context(scores: Pattern, values: Pattern) -> OpPattern:
    return _chain("Transpose Reshape", _node("MatMul", _node("Softmax", scores), values))


def _flat_linear(source: Pattern) -> OpPattern:
    return _chain("Reshape Gemm Reshape", source)


def _with_past(heads: Pattern) -> Pattern:
    return heads | _node("Concat", result_of("Gather", "Transpose"), heads)


_wide_mask = _chain("Unsqueeze Unsqueeze", mask)
_mask_term = _node("Mul", _node("Sub", Const("one"), _wide_mask | _node("Cast", _wide_mask)))

_bert_scores = _node("Div", _node("MatMul", _heads(_linear(x)), _heads(_linear(x))))
_BERT = _node("Add", _linear(_context(_node("Add", _bert_scores, _mask_term), _heads(_linear(x)))), x)

_distil_query = _chain("Transpose Div", _node("Reshape", _linear(x)).where(_has_constant_target))
_distil_product = _node("MatMul", _distil_query, _heads(_linear(x)))
_distil_mask = _chain("Equal Reshape Expand", mask)
_distil_scores = _node("Where", _distil_mask | _node("Cast", _distil_mask), Const("low"), _distil_product)
_DISTILBERT = _node("Add", _linear(_context(_distil_scores, _heads(_linear(x)))), x)

_split = _node("Split", _flat_linear(x))
_gpt_product = _node("Div", _node("MatMul", _heads(_split), _with_past(_heads(_split))))
_gpt_scores = _node("Where", _chain("Slice Slice Cast", Const("triangle")), _gpt_product)
_gpt_values = _with_past(_node("Transpose", _node("Reshape", _split).where(_has_open_head_size)))
_gpt_context = _context(_gpt_scores | _node("Add", _gpt_scores, _mask_term), _gpt_values)
_GPT2 = _node("Add", result_of("Add"), _flat_linear(_gpt_context))

_counted = _chain("ConstantOfShape NonZero Transpose Squeeze", Var("length"))
_positions = _chain("Unsqueeze Expand", result_of("Range") | _counted | _node("Cast", _counted))
_EMBEDDING = _node("Add", _node("Gather", Const("words")), _node("Gather", Const("places"), _positions))
_EMBEDDING_WITH_SEGMENTS = _node("Add", _EMBEDDING, _node("Gather", Const("segments")))


@graph_pass()
def keep_runtime_fusions(graph: Graph, rewrite: Rewriter) -> int:
    """Keeps other rules away from the attention blocks and embeddings that ONNX Runtime fuses."""
    if ("kept runtime fusions", graph) in rewrite.notes or not rewrite.target.runtime_can(Capability.FUSE_PATTERNS):
        return 0
    rewrite.notes["kept runtime fusions", graph] = True
    ops = {(node.domain, node.op) for node in graph.nodes}
    attentions = _fused_attentions(rewrite.model) if ("", "Softmax") in ops else ()
    has_fused_attention = (MICROSOFT, "Attention") in ops
    sums = [node for node in graph.nodes if node.is_op("Add")] if attentions or has_fused_attention else []
    blocks = [
        _with_constant_targets(block, rewrite) if pattern is _BERT else block
        for pattern in attentions
        for block in list(_matches(pattern, sums, rewrite))
    ]
    if blocks or has_fused_attention:  # the runtime fuses an embedding only in front of a fused attention
        dynamic = [node for node in sums if fact_of(node.output).static_shape is None]  # it takes folded positions too
        blocks += [*_matches(_EMBEDDING, dynamic, rewrite), *_matches(_EMBEDDING_WITH_SEGMENTS, dynamic, rewrite)]
    for nodes in [_with_shape_arithmetic(block) for block in blocks]:
        freeze(nodes, graph)
    return len(blocks)


def has_runtime_attention(model: Model) -> bool:
    """Checks whether the model has an attention block that the runtime fuses, or has already fused."""
    patterns = _fused_attentions(model)
    return any(
        node.is_op("Attention", domain=MICROSOFT)
        or (node.is_op("Add") and any(next(find_matches(pattern, node, model), None) for pattern in patterns))
        for node in model.graph.nodes
    )


def _fused_attentions(model: Model) -> list[OpPattern]:
    """Returns the blocks that the runtime fuses at this opset. It finds two of them only by their computed sizes."""
    is_dynamic = not all(value.type.is_static for value in model.graph.inputs)
    last_opsets = [(_BERT, 12), *([(_DISTILBERT, 13), (_GPT2, 12)] if is_dynamic else [])]
    return [pattern for pattern, last in last_opsets if model.opset <= last]


def _matches(pattern: OpPattern, roots: list[Node], rewrite: Rewriter) -> Iterator[list[Node]]:
    """Yields the nodes of each match that the target takes as it is. Any other must be open to lowering."""
    for root in roots:
        if (bound := next(find_matches(pattern, root, rewrite.model), None)) is not None:
            block = [node for key, node in bound.items() if isinstance(key, OpPattern)]
            if all(map(rewrite.target.takes, _with_shape_arithmetic(block))):
                yield block


def _with_constant_targets(block: list[Node], rewrite: Rewriter) -> list[Node]:
    """Gives the block's Reshapes the constant targets that the runtime looks for, which copy batch and length."""
    for node in block:
        if node.op == "Reshape" and node.inputs[1].const is None:
            before, after = (shape_of(value) or () for value in (node.inputs[0], node.output))
            sizes = [dim for dim in after[2:] if isinstance(dim, int) and dim > 0]
            if sizes and len(sizes) == len(after) - 2 and before[:2] == after[:2]:
                rewrite.at(node)
                rewrite.set_input(node, 1, rewrite.ints([0, 0, *sizes]))
    return block


def _with_shape_arithmetic(block: list[Node]) -> list[Node]:
    """Adds the nodes that compute the block's sizes at run time."""
    nodes, seen = list(block), set(block)
    for node in nodes:
        for value in node.inputs if node.op != "Shape" else ():
            if value.producer is not None and value.producer not in seen and _is_size(value):
                seen.add(value.producer)
                nodes.append(value.producer)
    return nodes


def _is_size(value: Value) -> bool:
    return value.const is None and fact_of(value).entries is not None and _depends_on_dynamic_shape(value)


def _depends_on_dynamic_shape(size: Value) -> bool:
    """The runtime folds all other sizes before it looks for a block, so the rules may fold them too."""
    pending, seen = [size], {size}
    while pending:
        if (node := pending.pop().producer) is None:
            continue
        if node.op == "Shape":
            if fact_of(node.output).ints is None:
                return True
        else:
            pending += (unseen := [v for v in node.inputs if v not in seen and fact_of(v).entries is not None])
            seen.update(unseen)
    return False
