"""The `partition` section."""

from typing import Literal

from graphmill.engine.report.base import ReportModel
from graphmill.engine.report.schedule import CostReport
from graphmill.engine.report.verification import VerificationReport


class Cluster(ReportModel):
    """One part. Inputs, outputs, constants and variables belong to none."""

    id: int
    """Its place in an order in which the parts can run."""
    kind: str
    """The engine's name; `static` or `dynamic`; or `stage0`, `stage1` and so on."""
    nodes: list[str]
    inputs: list[str]
    """The tensors that enter it, from the graph's inputs or from earlier parts."""
    outputs: list[str]
    file: str | None = None
    """The standalone model, for ONNX."""
    call: str = ""
    """The node that calls it in the partitioned graph."""
    stream_label: str | None = None
    weight_bytes: int = 0
    compute_us: float | None = None
    """For a stage, the simulated time of its nodes."""
    transfer_us: float | None = None
    """For a stage, the simulated time to receive from and send to other stages."""


class ClusterEdge(ReportModel):
    """What one part takes from an earlier one. With no tensors, it only has to wait."""

    source: int
    target: int
    tensors: list[str]
    bytes: int
    """At the sample sizes. A dim that depends on data counts as 64, and a tensor of unknown rank as nothing."""


class PathStep(ReportModel):
    """A run of nodes of one kind along a path: it enters at `first` and leaves from `last`."""

    kind: str
    first: str
    last: str
    op: str
    """The op of `first`."""
    cluster: int
    """The part that holds `first`."""


class OpSaving(ReportModel):
    """What the preferred engine would gain from one more op."""

    op: str
    nodes: int
    """The nodes that only this op keeps off the engine."""
    parts_saved: int | None
    """Negative if it would make new islands. Null if the graph is too large to try every op."""


class StageBalance(ReportModel):
    """Simulated times of a pipeline."""

    slowest_us: float
    """The slowest stage, with its transfers."""
    lower_bound_us: float
    """An even share of the work, or the slowest node if that is more."""
    costs: CostReport | None = None


class PartitionReport(ReportModel):
    """The parts, and why the cuts are where they are."""

    by: Literal["engine", "shape", "stages"]
    clusters: list[Cluster]
    """In an order in which they can run."""
    lower_bound: int
    """With each node on the kind it has, there cannot be fewer parts. If there are this many, the count is optimal."""
    lower_bound_reason: str = ""
    forcing_path: list[PathStep] = []
    """A path through the graph on which each step needs a part of its own."""
    rival_path: list[PathStep] = []
    """A path as long that starts with another kind. Both cannot go first, so together they force one part more."""
    edges: list[ClusterEdge] = []
    crossing_bytes: int = 0
    """The sum over `edges`."""
    crossing_bytes_unrefined: int = 0
    """The same before free nodes were moved."""
    unsized_tensors: int = 0
    """Tensors on `edges` whose size is such a guess."""
    reasons: dict[str, str] = {}
    """For each node that is off the first engine, or is dynamic, why."""
    unsupported_ops: list[OpSaving] = []
    """The ops that the first engine lacks, the most rewarding first."""
    stages: StageBalance | None = None
    file: str = ""
    """The graph of calls."""
    verification: VerificationReport | None = None
    """Whether the parts, and the graph of calls, were shown to agree with the unpartitioned result."""
