"""The `partition` section."""

from typing import Any, Literal

from graphmill.engine.report.base import ReportModel
from graphmill.engine.report.schedule import CostReport
from graphmill.engine.report.verification import VerificationReport


class Cluster(ReportModel):
    """One part of the graph. Inputs, outputs, constants and variables belong to no part."""

    id: int
    """The part's position in an order in which the parts can run."""
    kind: str
    """The engine's name; `static` or `dynamic`; or `stage0`, `stage1` and so on."""
    nodes: list[str]
    inputs: list[str]
    """The tensors that the part reads from the graph's inputs or from earlier parts."""
    outputs: list[str]
    file: str | None = None
    """The standalone model, for ONNX."""
    runtime: str | None = None
    """For a part on the job's target, that target's runtime."""
    runtime_options: dict[str, Any] = {}
    call: str = ""
    """The node that calls it in the partitioned graph."""
    stream_label: str | None = None
    weight_bytes: int = 0
    compute_us: float | None = None
    """For a stage, the simulated time of its nodes."""
    transfer_us: float | None = None
    """For a stage, the simulated time to receive from and send to other stages."""
    measured_us: float | None = None
    """With `measure`, the time of the part's own file in ONNX Runtime on one thread. It has no transfers."""
    forced_by_cap: str | None = None
    """Set if `max_weight_bytes` forced the cut before this part. It says how."""


class ClusterEdge(ReportModel):
    """The tensors that a part reads from an earlier one. If there are none, the part only waits for it."""

    source: int
    target: int
    tensors: list[str]
    bytes: int
    """Their size at the sample sizes. A dim that depends on data counts as 64, and a tensor of unknown rank as 0."""


class PathStep(ReportModel):
    """Consecutive nodes of one kind along a path, from the node `first` to the node `last`."""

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
    """The number of nodes that the engine would accept if it ran this op."""
    parts_saved: int | None
    """How many fewer parts there would be, which can be negative. Null if the graph is too large to try every op."""


class Bottleneck(ReportModel):
    """A node that is too slow for the stages to be even, since no cut can go through it."""

    node: str
    op: str
    cluster: int
    share: float
    """Its share of the time of all nodes, from 0 to 1."""


class MeasuredStages(ReportModel):
    """The times of the parts in ONNX Runtime, on one thread of the CPU that `costs.cpu` names."""

    slowest_us: float
    even_share_us: float
    """The mean time of a stage."""
    whole_us: float
    """The time of the model without cuts."""
    plans_timed: int
    """The number of different sets of cuts that were timed. The report has the best of them."""
    input_shapes: dict[str, list[int]]


class StageBalance(ReportModel):
    """The times of a pipeline. All but `measured` are simulated."""

    slowest_us: float
    """The time of the slowest stage, including its transfers."""
    lower_bound_us: float
    """An even share of the total time, or the time of the slowest node if that is longer."""
    costs: CostReport | None = None
    bottleneck: Bottleneck | None = None
    measured: MeasuredStages | None = None


class PartitionReport(ReportModel):
    """The parts, and why the cuts are where they are."""

    by: Literal["engine", "shape", "stages"]
    clusters: list[Cluster]
    """The parts, in an order in which they can run."""
    lower_bound: int
    """No partition that gives each node the same kind has fewer parts. If this many were made, that is optimal."""
    lower_bound_reason: str = ""
    forcing_path: list[PathStep] = []
    """A path through the graph on which each step needs a part of its own."""
    rival_path: list[PathStep] = []
    """An equally long path that starts with another kind. Only one can go first, so they force one more part."""
    edges: list[ClusterEdge] = []
    crossing_bytes: int = 0
    """The total bytes of all `edges`."""
    crossing_bytes_unrefined: int = 0
    """What `crossing_bytes` was before nodes were moved between parts to reduce it."""
    input_shapes: dict[str, list[int]] = {}
    """The input shapes at which the bytes and the times were found."""
    unsized_tensors: int = 0
    """The number of tensors on `edges` whose size was guessed."""
    reasons: dict[str, str] = {}
    """For each node that is dynamic or is not on the first engine, the reason."""
    unsupported_ops: list[OpSaving] = []
    """The ops that the first engine lacks. Those that would save the most parts come first."""
    stages: StageBalance | None = None
    file: str = ""
    """The file of the graph that calls the parts."""
    verification: VerificationReport | None = None
    """Whether the parts, and the graph of calls, were shown to agree with the unpartitioned result."""
