"""The `optimize` section."""

from pydantic import Field

from graphmill.engine.spec.base import SpecModel


class OptimizeSpec(SpecModel):
    """Which rules run, and how far they may go."""

    skip: list[str] = []
    """Rules that must not run."""
    only: list[str] = []
    """The only rules that may run. Empty means all."""
    size_budget: int = Field(default=2**20, ge=0)
    """Bytes by which new constants may grow the model."""
    opset: int | None = Field(default=None, ge=1)
    """The ONNX opset to raise the model to, which allows more fusions. By default it keeps its own."""
