"""The `order`, `streams` and `memory` sections.

A row's `graph` is empty for the root graph. For a subgraph it is the owner's name and the subgraph's key, joined with
slashes after the owner's own path: `loop/body/branch/then_branch`.
"""

from typing import Literal

from graphmill.engine.report.base import ReportModel


class OrderReport(ReportModel):
    """The order in which the result lists its nodes."""

    by: str
    nodes: list[str]
    """The names of the main graph's nodes. Subgraphs are ordered in the same way."""


class Assignment(ReportModel):
    """Where and when a node runs. Times are simulated, and count from the start of the node's own graph."""

    node: str
    stream: int
    position: int
    """The node's position among its graph's nodes on that stream, counted from 0."""
    start_us: float = 0
    end_us: float = 0
    graph: str = ""


class Event(ReportModel):
    """The node `wait_before` starts no sooner than `sync_us` after the node `record_after` has finished."""

    id: int
    record_after: str
    wait_before: str
    graph: str = ""


class DeviceShare(ReportModel):
    """The share of its engine's device that a task fills while it runs, above 0 and up to 1."""

    node: str
    share: float
    alone_us: float
    """The task's time when no other task slows it."""
    graph: str = ""


class StreamSummary(ReportModel):
    """One stream. Its tasks include the nodes of subgraphs."""

    id: int
    tasks: int
    engine: str | None = None
    label: str | None = None


class ProfileMatch(ReportModel):
    """How well the uploaded profile fits the result graph."""

    matched_nodes: int
    share: float
    """The matched nodes as a share, from 0 to 1, of the nodes that launch a task."""
    unused_names: int
    """The number of names in the profile that match no node."""


class CostReport(ReportModel):
    """Where the durations came from."""

    sources: dict[str, int]
    """The number of nodes for each source: `profile`, `cost_us`, `measured`, `roofline` or `from_weights`."""
    unsized_nodes: int = 0
    """The number of nodes whose estimated cost is too low, because an output has an unknown size."""
    profile: ProfileMatch | None = None
    cpu: str | None = None
    """The CPU on which the nodes were measured. The plan may not suit another one."""


class StreamFile(ReportModel):
    """How ONNX Runtime ran the result under `ort_streams.json`."""

    status: Literal["passed", "skipped", "one_stream", "slower"]
    """`one_stream`: the plan's streams failed, so the file has only one. `slower`: it lost time, and is left out."""
    reason: str | None = None


class StreamsBenchmark(ReportModel):
    """Median wall-clock times of the result in ONNX Runtime."""

    planned_ms: float
    """With `ort_streams.json`, one thread for each stream, and the runtime's optimizations off."""
    one_stream_ms: float
    """The same without the file."""
    time_ratio: float
    """`planned_ms` divided by `one_stream_ms`."""
    default_ms: float
    """Without the file, but with the runtime's optimizations on and all cores in each op."""
    cpu: str


class StreamsReport(ReportModel):
    """A stream plan that the checker has replayed. Assignments are listed in an order in which they can be launched."""

    strategy: str
    sync_us: float
    timing: Literal["simulated"] = "simulated"
    """No time here was measured on a device under this plan, except those in `benchmark`."""
    makespan_us: float
    serial_us: float
    lower_bound_us: float
    """The time of the critical path, of an even share for each stream, or of a full device, whichever is longest."""
    critical_path: list[str] = []
    """The slowest chain of dependent nodes in the root graph."""
    costs: CostReport
    input_shapes: dict[str, list[int]] = {}
    """The input shapes at which the costs were found."""
    notes: list[str] = []
    ort_streams: StreamFile | None = None
    benchmark: StreamsBenchmark | None = None
    streams: list[StreamSummary] = []
    assignments: list[Assignment]
    events: list[Event]
    shares: list[DeviceShare] = []
    """The tasks that can slow each other. It is empty for a graph whose tasks all have a plain `cost_us`."""


class Buffer(ReportModel):
    """A tensor's place in the arena. Steps number the root graph's tasks in launch order."""

    tensor: str
    offset: int
    bytes: int
    producer: str
    first_step: int
    last_step: int
    """The last step at which the tensor is live. A tensor of a subgraph has the step of the root node around it."""
    start_us: float | None = None
    end_us: float | None = None
    """With a stream plan, the simulated times at which its producer starts and its last reader ends."""
    reuses: str | None = None
    """The input that its producer overwrites in place."""
    bounded: bool = False
    """Whether the size depends on the data, so that `bytes` is a proved upper bound."""
    observed: bool = False
    """Set only in older reports, whose arena also held tensors at the size that they had in one run."""
    graph: str = ""


class WeightTensor(ReportModel):
    """A computed tensor that depends only on weights, such as a dequantized weight. It lives outside the arena."""

    tensor: str
    producer: str
    bytes: int
    observed: bool = False
    graph: str = ""


class UnplacedTensor(ReportModel):
    """A computed tensor that has no place in the arena."""

    tensor: str
    producer: str
    variable: str | None = None
    """The variable that it lives in."""
    graph: str = ""


class MemoryReport(ReportModel):
    """A memory plan that the checker has replayed. Inputs, constants and variables live outside the arena."""

    arena_bytes: int
    lower_bound_bytes: int
    """The most bytes that are live at once, which no placement can go below."""
    total_bytes: int
    """The bytes that the buffers would need if they shared no memory."""
    alignment: int
    input_shapes: dict[str, list[int]] = {}
    """The input shapes for which the plan is valid."""
    notes: list[str] = []
    buffers: list[Buffer]
    from_weights: list[WeightTensor] = []
    """Tensors that a runtime can compute once, when it loads the model."""
    from_weights_bytes: int = 0
    """Their total size, which is not part of `arena_bytes`."""
    unknown_size: list[UnplacedTensor] = []
    """Tensors with no proved size or upper bound, which the runtime must allocate itself."""
    in_variables: list[UnplacedTensor] = []
    """Tensors that are written straight into a variable, or are views of one."""
