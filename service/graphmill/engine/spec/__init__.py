"""The job spec: which stages run, and how."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    SerializerFunctionWrapHandler,
    ValidationError,
    field_serializer,
    model_validator,
)

from graphmill.engine.errors import InvalidSpecError, describe_faults
from graphmill.engine.spec.base import SpecModel
from graphmill.engine.spec.compress import CompressSpec
from graphmill.engine.spec.gate import GateSpec
from graphmill.engine.spec.interface import InterfaceSpec
from graphmill.engine.spec.optimize import OptimizeSpec
from graphmill.engine.spec.partition import PartitionSpec
from graphmill.engine.spec.schedule import MemorySpec, OrderName, OrderSpec, StreamsSpec
from graphmill.engine.spec.target import TargetSpec
from graphmill.engine.spec.verify import VerifySpec

FormatName = Literal["onnx", "onnxtxt", "textproto", "json", "ge_proto", "ge_onnx", "tensorflow"]


def _on_by_default(value: object) -> object:
    """Reads the key of a stage that runs by default. Only `false` turns the stage off."""
    if value is True or value is None:
        return {}
    return None if value is False else value


def _off_by_default(value: object) -> object:
    """Reads the key of a stage that runs only if the spec names it."""
    return None if value is None else _on_by_default(value)


def _named_order(value: object) -> object:
    return {"by": value} if isinstance(value, str) else value


def _named_target(value: object) -> object:
    return {"extends": value} if isinstance(value, str) else value


class BenchmarkSpec(SpecModel):
    """How models are timed."""

    threads: int = Field(default=1, ge=1, le=1024)
    """The threads of each session. Compression for speed searches with them too."""


class JobSpec(InterfaceSpec):
    """What to do with a graph. The empty spec optimizes and verifies; other stages run when named."""

    format: FormatName | None = None
    """The input's format. By default it is recognized by the file's content."""
    optimize: Annotated[OptimizeSpec | None, BeforeValidator(_on_by_default, OptimizeSpec | bool | None)] = (
        OptimizeSpec()
    )
    """The optimizer's options, or false to apply no rules."""
    target: Annotated[TargetSpec | None, BeforeValidator(_named_target, str | TargetSpec | None)] = None
    """The device or runtime that the result should fit: the name of a built-in target, or conditions."""
    compress: Annotated[CompressSpec | None, BeforeValidator(_off_by_default, CompressSpec | bool | None)] = None
    """Makes the result faster or smaller within a budget of accuracy: options, or true for the defaults."""
    partition: PartitionSpec | None = None
    """Cuts the result into parts."""
    order: Annotated[OrderSpec | None, BeforeValidator(_named_order, OrderName | OrderSpec | None)] = None
    """The order in which the result lists its nodes: a name, or options."""
    streams: Annotated[StreamsSpec | None, BeforeValidator(_off_by_default, StreamsSpec | bool | None)] = None
    """Plans the stream of each node: options, or true for the defaults."""
    memory: Annotated[MemorySpec | None, BeforeValidator(_off_by_default, MemorySpec | bool | None)] = None
    """Plans the place of each tensor in memory: options, or true for the defaults."""
    verify: Annotated[VerifySpec | None, BeforeValidator(_on_by_default, VerifySpec | bool | None)] = VerifySpec()
    """How to compare the result with the original, or false to skip the comparison."""
    benchmark: BenchmarkSpec | bool = False
    """Times the original and the result in the target's runtime, or else in ONNX Runtime: options, or true."""
    gate: Annotated[GateSpec | None, BeforeValidator(_off_by_default, GateSpec | bool | None)] = None
    """Limits on the result over the baseline, which is the input unless another is given: options, or true."""
    external_data: bool | None = None
    """Whether an ONNX result keeps its weights in a second file. By default it does so only past 2 GB."""
    dump: bool = False
    """Saves the graph after each stage, under `dump/`."""

    @property
    def asks_for_times(self) -> bool:
        """Whether the job asks for a new measurement, so that no earlier result can answer it."""
        tunes = self.compress is not None and self.compress.goal == "speed"
        measures = any(section and section.measure for section in (self.partition, self.streams))
        return bool(self.benchmark) or tunes or measures or bool(self.gate and self.gate.measures)

    def with_gate(self) -> Self:
        """Returns the spec of a job that has a baseline, which implies a gate."""
        return self.model_copy(update={"gate": self.gate or GateSpec()})

    @property
    def timed_threads(self) -> int:
        return self.benchmark.threads if isinstance(self.benchmark, BenchmarkSpec) else 1

    @model_validator(mode="before")
    @classmethod
    def _fallback_engine(cls, given: Any) -> Any:
        """With a target, a partition by engines needs no `engines`: what does not fit goes to one named `cpu`."""
        partition = given.get("partition") if isinstance(given, dict) and given.get("target") is not None else None
        if isinstance(partition, dict) and partition.get("by", "engine") == "engine" and not partition.get("engines"):
            return given | {"partition": partition | {"engines": [{"name": "cpu"}]}}
        return given

    @field_serializer("target")
    def _only_given_keys(self, target: TargetSpec | None) -> dict[str, Any] | None:
        """A key that is given replaces that of the extended target, so the defaults must not be written out."""
        return None if target is None else target.model_dump(mode="json", exclude_unset=True)

    @field_serializer("optimize", "verify", mode="wrap")
    def _off_is_false(self, stage: SpecModel | None, serialize: SerializerFunctionWrapHandler) -> Any:
        return False if stage is None else serialize(stage)


def parse_spec(spec: JobSpec | Mapping[str, Any] | str | bytes | None) -> JobSpec:
    """Reads a spec from a mapping or from JSON text. Raises an error that names the field if it is invalid."""
    try:
        if isinstance(spec, str | bytes):
            return JobSpec.model_validate_json(spec)
        return JobSpec.model_validate({} if spec is None else spec)
    except ValidationError as error:
        raise InvalidSpecError(describe_faults(error.errors(), "spec")) from None
