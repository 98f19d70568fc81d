"""The `partition` section."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from graphmill.engine.spec.base import SpecModel
from graphmill.engine.spec.schedule import DeviceSpec

MAX_STAGES = 256
Bytes = Annotated[int, Field(ge=0, lt=2**63)]


class EngineSpec(SpecModel):
    """An engine accepts a node that meets all of the given conditions. Without conditions, it accepts every node."""

    name: str = Field(min_length=1, max_length=200)
    ops: list[str] | None = None
    """The ops that the engine runs. Write an ONNX op from outside the standard domain as `domain.Op`."""
    exclude_ops: list[str] = []
    """Ops that the engine does not run."""
    dtypes: list[str] | None = None
    """The element types that the engine supports, such as `float32`. Constants of int64, such as axes, are exempt."""
    max_rank: int | None = Field(default=None, ge=0)
    """The highest rank that a tensor may have."""
    static_shapes: bool = False
    """Whether the engine needs every dim to be static."""
    nodes: list[str] | None = None
    """The names of the nodes that the engine accepts, as patterns with `*` and `?`."""
    exclude_nodes: list[str] = []
    """Patterns for the names of nodes that the engine does not accept."""
    max_weight_bytes: Bytes | None = None
    """The limit on the bytes of weights in each of the engine's parts."""


class PartitionSpec(SpecModel):
    """How to cut the graph into parts."""

    by: Literal["engine", "shape", "stages"] = "engine"
    engines: list[EngineSpec] = Field(default=[], max_length=64)
    """The engines in order of preference. The last one is the fallback."""
    min_nodes: int | None = Field(default=None, ge=1)
    """Smaller parts go to the fallback engine, or become dynamic. The default is 1 by engine, and 4 by shape."""
    count: int | None = Field(default=None, ge=1, le=MAX_STAGES)
    """The number of pipeline stages. Without it, the nodes' own `stage` marks decide."""
    max_weight_bytes: Bytes | None = None
    """The limit on the bytes of weights in each stage, or in each part of an engine that has no limit of its own."""
    link_bandwidth: float = Field(default=16e9, ge=1)
    """The speed of transfers between stages, in bytes per second."""
    device: DeviceSpec = DeviceSpec()
    """The device that a stage runs on. It is used to estimate the nodes that have no other cost."""

    @model_validator(mode="after")
    def _fields_suit_the_mode(self) -> Self:
        names = [engine.name for engine in self.engines]
        if self.by == "engine" and not names:
            raise ValueError('"by": "engine" needs `engines`; the other modes are "shape" and "stages"')
        if len(set(names)) < len(names):
            raise ValueError(f"two engines are named {next(name for name in names if names.count(name) > 1)!r}")
        for field, modes in _MODES_OF.items():
            if self.by not in modes and getattr(self, field) != PartitionSpec.model_fields[field].default:
                raise ValueError(f'`{field}` does not apply to "by": "{self.by}"')
        return self


_MODES_OF = {
    "engines": ("engine",),
    "min_nodes": ("engine", "shape"),
    "count": ("stages",),
    "max_weight_bytes": ("engine", "stages"),
    "link_bandwidth": ("stages",),
    "device": ("stages",),
}
