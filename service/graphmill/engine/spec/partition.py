"""The `partition` section."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from graphmill.engine.spec.base import SpecModel
from graphmill.engine.spec.schedule import DeviceSpec

MAX_STAGES = 256
Bytes = Annotated[int, Field(ge=0, lt=2**63)]


class EngineSpec(SpecModel):
    """An engine takes a node that meets every condition given. With none, it takes everything."""

    name: str = Field(min_length=1, max_length=200)
    ops: list[str] | None = None
    """The ops that it runs. Outside the standard domain an ONNX op is spelled `domain.Op`."""
    exclude_ops: list[str] = []
    """Ops that it does not run."""
    dtypes: list[str] | None = None
    """The element types that it reads and writes, such as `float32`. Constants of int64, such as axes, are exempt."""
    max_rank: int | None = Field(default=None, ge=0)
    """The most dims that a tensor may have."""
    static_shapes: bool = False
    """Whether it needs every dim to be known."""
    nodes: list[str] | None = None
    """The node names that it takes, as patterns with `*` and `?`."""
    exclude_nodes: list[str] = []
    """Patterns of node names that it does not take."""
    max_weight_bytes: Bytes | None = None
    """The most weight bytes in one of its parts."""


class PartitionSpec(SpecModel):
    """How to cut the graph into parts."""

    by: Literal["engine", "shape", "stages"] = "engine"
    engines: list[EngineSpec] = Field(default=[], max_length=64)
    """In order of preference. The last one is the fallback."""
    min_nodes: int | None = Field(default=None, ge=1)
    """Smaller parts go to the fallback engine, or join the dynamic ones. By default 1 for engines, 4 for shapes."""
    count: int | None = Field(default=None, ge=1, le=MAX_STAGES)
    """The number of pipeline stages. Without it, the nodes' own `stage` marks decide."""
    max_weight_bytes: Bytes | None = None
    """The most weight bytes in one stage, or in a part of an engine that has no cap of its own."""
    link_bandwidth: float = Field(default=16e9, ge=1)
    """Bytes a second between stages."""
    device: DeviceSpec = DeviceSpec()
    """What a stage runs on, for the nodes whose cost has to be estimated."""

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
