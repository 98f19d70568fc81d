"""The `target` section, and the conditions that it shares with a partition's engines."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import Field, JsonValue, PrivateAttr, StringConstraints

from graphmill.engine.spec.base import SpecModel

Tag = Annotated[str, StringConstraints(pattern="^[A-Za-z0-9][A-Za-z0-9_.:=-]{0,63}$")]
"""A name that an operator gives to some workers, such as `arm`."""
Bytes = Annotated[int, Field(ge=0, lt=2**63)]
Rank = Annotated[int, Field(ge=0)]
AttributeValue = int | float | str | list[int]


class Bounds(SpecModel):
    """A range of numbers that includes both of its ends."""

    min: float | None = None
    max: float | None = None


class OpForm(SpecModel):
    """Conditions on a node of one op."""

    attributes: dict[str, list[AttributeValue] | Bounds] = {}
    """The allowed values or range of each attribute. A list must be allowed as a whole, or in each of its elements."""
    constant_inputs: list[Annotated[int, Field(ge=0)]] = []
    """The positions, from 0, of the inputs that must be constants if they are given."""
    ranks: list[Rank] | None = None
    """The ranks that the first input may have."""
    input_ranks: dict[Annotated[str, Field(pattern=r"^[0-9]{1,3}$")], list[Rank]] = {}
    """The ranks that other inputs may have, by their positions."""
    broadcasts: bool = True
    """False if the inputs must have the same shape. For MatMul, that holds for all but the last two dims."""
    dtypes: list[str] | None = None
    """The element types that the first input may have."""
    symmetric: bool = False
    """For QuantizeLinear and DequantizeLinear: whether the quantized type must be signed, and the zero point 0."""
    max_inputs: int | None = Field(default=None, ge=0)
    """The number of inputs that the op may have."""
    max_outputs: int | None = Field(default=None, ge=1)
    """The number of outputs that the op may have."""


class OpLimits(OpForm):
    """The forms of one op that a device runs."""

    one_of: list[OpForm] = []
    """Further sets of conditions, with the same keys. A node must meet at least one of them."""


class EngineSpec(SpecModel):
    """An engine accepts a node that meets all of the given conditions. Without conditions, it accepts every node."""

    name: str = Field(min_length=1, max_length=200)
    ops: list[str] | None = None
    """The ops that the engine runs. Write an ONNX op from outside the standard domain as `domain.Op`."""
    exclude_ops: list[str] = []
    """Ops that the engine does not run."""
    limits: dict[str, OpLimits] = {}
    """For each op that the engine runs only in some forms, those forms."""
    dtypes: list[str] | None = None
    """The element types that the engine supports, such as `float32`. Constants of int64, such as axes, are exempt."""
    max_rank: Rank | None = None
    """The highest rank that a tensor may have."""
    static_shapes: bool = False
    """Whether the engine needs every dim to be static."""
    nodes: list[str] | None = None
    """The names of the nodes that the engine accepts, as patterns with `*` and `?`."""
    exclude_nodes: list[str] = []
    """Patterns for the names of nodes that the engine does not accept."""
    max_weight_bytes: Bytes | None = None
    """The limit on the bytes of weights in each of the engine's parts."""


class TargetSpec(EngineSpec):
    """A device or a runtime that the whole model should fit."""

    name: str = Field(default="target", min_length=1, max_length=200)
    extends: str | None = None
    """A built-in target. `exclude_ops`, `extra_ops`, `limits` and `runtime_options` add to it; other keys replace."""
    extra_ops: list[str] = []
    """Ops that the target runs besides `ops`."""
    opset: int | None = Field(default=None, ge=1)
    """The highest ONNX opset that the target reads."""
    ir_version: int | None = Field(default=None, ge=3)
    """The highest ONNX IR version that the target reads."""
    approximate: bool = False
    """Whether lowerings that are not exact may be used. The report lists each one."""
    precision: Literal["float16"] | None = None
    """Computes in float16 wherever that does not overflow, even if the target has float32 too."""
    runtime: str | None = Field(default=None, min_length=1, max_length=200)
    """What checks, runs and times models for this target: one that `graphmill runtimes` lists."""
    runtime_options: dict[str, JsonValue] = {}
    """The options of that runtime, such as the `provider` of `onnxruntime`."""
    threads: int | None = Field(default=None, ge=1, le=1024)
    """The threads of each session where the model is deployed. With 1, forms that gain only there are used too."""
    _refused: Mapping[str, str] = PrivateAttr(default={})

    @property
    def refused(self) -> Mapping[str, str]:
        """The forms of ops that the runtime has refused during this job, with its reasons."""
        return self._refused

    def with_refused(self, forms: Mapping[str, str]) -> Self:
        copy = self.model_copy()
        copy._refused = forms
        return copy


class BuiltInTarget(SpecModel):
    """A target that comes with graphmill."""

    name: str
    description: str
    source: str
    """The published table that the conditions were taken from."""
    version: str
    """The version of the runtime that the table describes."""
    tested: bool
    """Whether results were run on that runtime. If not, the conditions come from the table alone."""
    conditions: TargetSpec


class InstalledRuntime(SpecModel):
    """What a runtime can do on one machine. With a `version`, it at least says what it refuses."""

    name: str
    version: str | None = None
    device: str | None = None
    runs: bool = False
    times: bool = False
    """False for a simulator too."""
    reason: str | None = None
    """Why it cannot be used, and what to install."""
