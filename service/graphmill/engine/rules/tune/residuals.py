"""Keeps a runtime from a fusion that is slower than its parts."""

from graphmill.engine.ir import Node, Value
from graphmill.engine.rewrite.guards import reads_dequantized
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import rule
from graphmill.engine.runtime.protocol import Capability
from graphmill.engine.shapes import rank_of, shape_of


@rule("Add", min_opset=17, dtypes=("float32",))
def keep_residual_out_of_norm(node: Node, rewrite: Rewriter) -> Value | None:
    """Writes the Add before a LayerNormalization as Sum, since the runtime's kernel for the two together is slower."""
    if not rewrite.target.runtime_can(Capability.CPU_KERNELS) or rank_of(node.output) != 3 or reads_dequantized(node):
        return None
    if not any(reader.is_op("LayerNormalization") for reader in node.output.readers):
        return None
    if any(shape_of(value) != shape_of(node.output) or value.produced_by("Gather") for value in node.inputs):
        return None  # the runtime does not fuse a bias alone, and has another kernel for embeddings
    return rewrite.op("Sum", *node.inputs)
