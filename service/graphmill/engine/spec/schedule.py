"""The `order`, `streams` and `memory` sections."""

from typing import Literal, Self

from pydantic import Field, model_validator

from graphmill.engine.spec.base import SpecModel

OrderName = Literal["stable", "bfs", "dfs", "rdfs", "memory"]
Strategy = Literal["makespan", "concurrency", "main_stream", "single"]


class OrderSpec(SpecModel):
    """The order in which the result lists its nodes. A name alone stands for `{"by": name}`."""

    by: OrderName = "stable"
    reverse: bool = False
    """Visits each node's successors from last to first. It applies only to `bfs` and `dfs`."""
    inputs: list[str] = []
    """Names of the main graph's inputs, in the order in which the result must list their nodes."""

    @model_validator(mode="after")
    def _reverse_needs_successors(self) -> Self:
        if self.reverse and self.by not in ("bfs", "dfs"):
            raise ValueError("reverse goes only with bfs or dfs")
        return self


class DeviceSpec(SpecModel):
    """The device that roofline estimates are made for."""

    flops: float = Field(default=1e13, ge=1)
    """Floating-point operations per second."""
    bandwidth: float = Field(default=5e11, ge=1)
    """The memory bandwidth, in bytes per second."""
    launch_us: float = Field(default=3.0, ge=0, le=1e12)
    """The fixed time to launch a task, in microseconds."""
    cores: int | None = Field(default=None, ge=1)
    """The number of cores. With it, a profile's `Block Dim` says what share of the device a task fills."""


class StreamsSpec(SpecModel):
    """Which stream each node runs on, in what order, and where it waits."""

    count: int = Field(default=4, ge=1, le=1024)
    """The highest number of streams on each engine. The `concurrency` strategy uses as many as it needs."""
    strategy: Strategy = "makespan"
    sync_us: float = Field(default=2.0, ge=0, le=1e12)
    """The microseconds between the end of a node and the start of one that waits for it on another stream."""
    max_tasks: int | None = Field(default=None, ge=1)
    """The limit on the tasks of a stream. A longer stream continues in a new one, which does not count in `count`."""
    measure: bool = False
    """Times the nodes and the waits in ONNX Runtime on the worker's CPU, instead of estimating them."""
    device: DeviceSpec = DeviceSpec()
    seed: int = Field(default=0, ge=0)
    """Seeds the search. The same seed gives the same plan."""


class MemorySpec(SpecModel):
    """Where each intermediate tensor lives in one arena."""

    alignment: int = Field(default=64, ge=1, le=2**30)
    """Every offset is a multiple of this many bytes."""
