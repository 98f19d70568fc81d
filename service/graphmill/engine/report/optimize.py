"""The `optimize` section."""

from graphmill.engine.report.base import ReportModel


class GraphStats(ReportModel):
    """The size of a graph, subgraphs included."""

    ops: dict[str, int]
    """The number of nodes for each op. ONNX's Constant nodes are not counted."""
    parameters: int
    """The number of elements in all constants."""
    bytes: int
    """The number of bytes in all constants."""
    flops: int
    """Estimated floating-point operations for one run at the sample sizes."""
    input_shapes: dict[str, list[int]] = {}
    """The input shapes at which `flops` was counted."""
    unsized_nodes: int
    """The number of nodes that `flops` leaves out because their sizes depend on data."""


class OptimizeReport(ReportModel):
    """What the rules did."""

    nodes_before: int
    """The nodes of the input, without ONNX's Constant nodes."""
    nodes_after: int
    """The nodes of the returned model."""
    rules: dict[str, int]
    """How often each rule fired."""
    rule_seconds: dict[str, float] = {}
    """Time spent in each rule, whether or not it fired."""
    failed_rules: dict[str, str] = {}
    """Rules that raised an error or made an illegal edit, and why. The edit was undone, and the rule stopped."""
    looping_rules: list[str] = []
    """Rules that kept firing without reaching a fixed point, and were stopped."""
    changed_nodes: dict[str, str] = {}
    """For each node of the result that a rule made or changed, that rule."""
    before: GraphStats | None = None
    """The input."""
    after: GraphStats | None = None
    """The returned model."""
    lossless: GraphStats | None = None
    """The model before it was compressed. In a stored report of a compressed model that lacks this, `after` is that."""
