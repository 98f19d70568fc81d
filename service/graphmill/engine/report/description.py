"""What `graphmill inspect` says about a model."""

from collections import Counter
from collections.abc import Iterator, Sequence

from graphmill.engine.report.base import ReportModel
from graphmill.engine.report.optimize import GraphStats
from graphmill.engine.report.summary import target_notes
from graphmill.engine.report.target import TargetReport
from graphmill.engine.report.text import byte_size, table
from graphmill.engine.report.warnings import JobWarning


class DescribedTensor(ReportModel):
    """An input, an output or a weight."""

    name: str
    dtype: str | None
    shape: list[int | str | None] | None
    """Each dim is a size, a name, or null if it is unknown. The shape is null if the rank is unknown."""
    bytes: int | None
    """Null unless the shape is static."""

    @property
    def type_text(self) -> str:
        dims = "" if self.shape is None else f"[{', '.join('?' if dim is None else str(dim) for dim in self.shape)}]"
        return f"{self.dtype or '?'}{dims}"


class ModelDescription(GraphStats):
    """A model at a glance. No weight is read to make it."""

    format: str
    ir_version: int | None
    opsets: dict[str, int]
    """The version of each domain. The standard domain is `ai.onnx`."""
    inputs: list[DescribedTensor]
    outputs: list[DescribedTensor]
    nodes: int
    flops_shapes: dict[str, list[int]]
    """The shapes that dynamic inputs were given to count `flops`."""
    largest_weights: list[DescribedTensor]
    target: TargetReport | None = None
    """What does not fit the target as the model is now, if a target was given."""
    warnings: list[JobWarning] = []

    def __str__(self) -> str:
        return "\n".join(self.lines())

    def lines(self, width: int | None = None) -> list[str]:
        return table(self._rows(), width=width)

    def _rows(self) -> Iterator[tuple[str, str]]:
        yield "Format", self.format + (f", IR version {self.ir_version}" if self.ir_version else "")
        if self.opsets:
            yield "Opsets", ", ".join(f"{domain} {version}" for domain, version in self.opsets.items())
        yield from _section("Inputs", [(tensor.name, tensor.type_text) for tensor in self.inputs])
        yield from _section("Outputs", [(tensor.name, tensor.type_text) for tensor in self.outputs])
        yield "Nodes", f"{self.nodes:,}"
        yield "Ops", ", ".join(f"{op} {count:,}" for op, count in Counter(self.ops).most_common())
        yield "Parameters", f"{self.parameters:,} ({byte_size(self.bytes)})"
        at_sizes = " with each dynamic dim at its sample size, or else 1" if self.flops_shapes else ""
        yield "FLOPs", f"{'at least ' if self.unsized_nodes else ''}{self.flops:,}{at_sizes}"
        weights = [(weight.name, weight.type_text, byte_size(weight.bytes or 0)) for weight in self.largest_weights]
        yield from _section("Largest weights", weights)
        if self.target:
            yield from target_notes(self.target.model_dump())
        yield from (("Warning", warning.message) for warning in self.warnings)


def _section(title: str, rows: Sequence[Sequence[str]]) -> Iterator[tuple[str, str]]:
    return (("" if at else title, line) for at, line in enumerate(table(rows)))
