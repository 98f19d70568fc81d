"""The `optimize` section."""

from graphmill.engine.report.base import ReportModel


class GraphStats(ReportModel):
    """The size of a graph, subgraphs included."""

    ops: dict[str, int]
    """Nodes by op, without ONNX's Constant."""
    parameters: int
    """Elements in constants."""
    bytes: int
    """Bytes in constants."""
    flops: int
    """Estimated floating-point operations for one run at the sample sizes."""
    unsized_nodes: int
    """Nodes left out of `flops` because their sizes depend on data."""


class OptimizeReport(ReportModel):
    """What the rules did."""

    nodes_before: int
    nodes_after: int
    rules: dict[str, int]
    """How often each rule fired."""
    rule_seconds: dict[str, float] = {}
    """Time spent in each rule, whether or not it fired."""
    failed_rules: dict[str, str] = {}
    """Rules that raised, with the error. Their edit was undone, and they were not tried again."""
    looping_rules: list[str] = []
    """Rules that kept firing without reaching a fixed point, and were stopped."""
    changed_nodes: dict[str, str] = {}
    """For each node of the result that a rule made or changed, that rule."""
    before: GraphStats | None = None
    after: GraphStats | None = None
