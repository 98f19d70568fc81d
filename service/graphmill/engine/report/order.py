"""The `order` section."""

from graphmill.engine.report.base import ReportModel


class OrderReport(ReportModel):
    """The order in which the result lists its nodes."""

    by: str
    nodes: list[str]
    """The names of the main graph's nodes. Subgraphs are ordered in the same way."""
