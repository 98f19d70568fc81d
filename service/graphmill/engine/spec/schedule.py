"""The `streams` and `memory` sections."""

from typing import Literal

from pydantic import Field

from graphmill.engine.spec.base import SpecModel

Strategy = Literal["makespan", "concurrency", "main_stream", "single"]


class DeviceSpec(SpecModel):
    """The device that roofline estimates are made for."""

    flops: float = Field(default=1e13, ge=1)
    """Floating-point operations a second."""
    bandwidth: float = Field(default=5e11, ge=1)
    """Bytes a second to and from memory."""
    launch_us: float = Field(default=3.0, ge=0, le=1e12)
    """What every task costs before it does any work."""


class StreamsSpec(SpecModel):
    """Which stream each node runs on, in what order, and where it waits."""

    count: int = Field(default=4, ge=1, le=1024)
    """The most streams on each engine. `concurrency` takes as many as it needs."""
    strategy: Strategy = "makespan"
    sync_us: float = Field(default=2.0, ge=0, le=1e12)
    """How long after a node has finished a node on another stream can start."""
    max_tasks: int | None = Field(default=None, ge=1)
    """The most tasks on a stream. A longer one goes on in a new stream, beyond `count`."""
    measure: bool = False
    """Time the nodes in ONNX Runtime on the worker's CPU, instead of estimating them."""
    device: DeviceSpec = DeviceSpec()
    seed: int = Field(default=0, ge=0)
    """Seeds the search. The same seed gives the same plan."""


class MemorySpec(SpecModel):
    """Where each intermediate tensor lives in one arena."""

    alignment: int = Field(default=64, ge=1, le=2**30)
    """Every offset is a multiple of this many bytes."""
