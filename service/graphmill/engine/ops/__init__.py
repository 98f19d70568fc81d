"""The op table: what the engine knows about each op, by domain and name. Importing it does not load `onnx`."""

from graphmill.engine.ops.domains.dialects import DIALECTS, STATEFUL
from graphmill.engine.ops.entries import Effect, Operand, OpInfo, Trait
from graphmill.engine.ops.table import (
    MICROSOFT,
    ML,
    arrange_operands,
    has_trait,
    op_info,
    ops_with,
    ops_with_effect,
    runs_in,
    sorted_ops_with,
)

__all__ = [
    "DIALECTS",
    "MICROSOFT",
    "ML",
    "STATEFUL",
    "Effect",
    "OpInfo",
    "Operand",
    "Trait",
    "arrange_operands",
    "has_trait",
    "op_info",
    "ops_with",
    "ops_with_effect",
    "runs_in",
    "sorted_ops_with",
]
