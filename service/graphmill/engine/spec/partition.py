"""The `partition` section."""

from typing import Literal, Self

from pydantic import Field, model_validator

from graphmill.engine.spec.base import SpecModel
from graphmill.engine.spec.schedule import DeviceSpec
from graphmill.engine.spec.target import Bytes, EngineSpec

MAX_STAGES = 256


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
    measure: bool = False
    """Times the nodes and then the stages in ONNX Runtime on the worker's CPU, instead of estimating them."""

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
    "measure": ("stages",),
}
