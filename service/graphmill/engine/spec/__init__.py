"""The job spec: which stages run, and how."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, SerializerFunctionWrapHandler, ValidationError, field_serializer

from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.spec.base import SpecModel
from graphmill.engine.spec.optimize import OptimizeSpec
from graphmill.engine.spec.order import OrderName, OrderSpec, named_order
from graphmill.engine.spec.partition import PartitionSpec
from graphmill.engine.spec.schedule import MemorySpec, StreamsSpec
from graphmill.engine.spec.verify import VerifySpec

FormatName = Literal["onnx", "onnxtxt", "textproto", "json", "ge_proto", "ge_onnx", "tensorflow"]
Shapes = dict[str, list[Annotated[int, Field(ge=0, lt=2**63)]]]


def _switch(value: object) -> object:
    """Only `false` turns a default stage off."""
    if value is True or value is None:
        return {}
    return None if value is False else value


def _named(value: object) -> object:
    return None if value is None else _switch(value)


class JobSpec(SpecModel):
    """What to do with a graph. The empty spec optimizes and verifies; other stages run when named."""

    format: FormatName | None = None
    """The input's format, if it is not to be told by content."""
    input_shapes: Shapes = {}
    """Pins the dims of these inputs in the result."""
    sample_shapes: Shapes = {}
    """Input sizes for verifying, costing and memory. The result stays dynamic."""
    outputs: Annotated[list[str], Field(min_length=1)] | None = None
    """Keeps only what these tensors need, and makes them the outputs."""
    optimize: Annotated[OptimizeSpec | None, BeforeValidator(_switch, OptimizeSpec | bool | None)] = OptimizeSpec()
    """Options, or false."""
    partition: PartitionSpec | None = None
    """Cuts the result into parts."""
    order: Annotated[OrderSpec | None, BeforeValidator(named_order, OrderName | OrderSpec | None)] = None
    """The order in which the result lists its nodes: a name, or options."""
    streams: Annotated[StreamsSpec | None, BeforeValidator(_named, StreamsSpec | bool | None)] = None
    """Options, or true for the defaults."""
    memory: Annotated[MemorySpec | None, BeforeValidator(_named, MemorySpec | bool | None)] = None
    """Options, or true for the defaults."""
    verify: Annotated[VerifySpec | None, BeforeValidator(_switch, VerifySpec | bool | None)] = VerifySpec()
    """Options, or false."""
    dump: bool = False
    """Saves the graph after each stage, under `dump/`."""

    @field_serializer("optimize", "verify", mode="wrap")
    def _off_is_false(self, stage: SpecModel | None, serialize: SerializerFunctionWrapHandler) -> Any:
        return False if stage is None else serialize(stage)


def parse_spec(spec: JobSpec | Mapping[str, Any] | str | bytes | None) -> JobSpec:
    """A spec from a mapping or JSON text, or an error that names the field."""
    try:
        if isinstance(spec, str | bytes):
            return JobSpec.model_validate_json(spec)
        return JobSpec.model_validate({} if spec is None else spec)
    except ValidationError as error:
        faults = (
            ".".join(map(str, ("spec", *fault["loc"])))
            + ": "
            + ("unknown key" if fault["type"] == "extra_forbidden" else fault["msg"])
            for fault in error.errors()
        )
        raise InvalidSpecError("; ".join(faults)) from None
