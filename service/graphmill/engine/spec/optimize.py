"""The `optimize` section."""

from pydantic import Field

from graphmill.engine.spec.base import SpecModel


class OptimizeSpec(SpecModel):
    """Which rules run, and within which limits."""

    skip: list[str] = []
    """Rules that must not run."""
    only: list[str] = []
    """The only rules that may run. Empty means all."""
    size_budget: int = Field(default=2**20, ge=0)
    """The number of bytes by which new constants may grow the model. With the goal `size`, only lowerings may."""
    opset: int | None = Field(default=None, ge=1)
    """Raises the model to this ONNX opset, for more fusions. By default only a target or compression raises it."""
