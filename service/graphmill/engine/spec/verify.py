"""The `verify` section."""

from pydantic import Field

from graphmill.engine.spec.base import SpecModel


class VerifySpec(SpecModel):
    """How the result is compared with the original. Without a tolerance, they may differ only by rounding errors."""

    rtol: float | None = Field(default=None, ge=0)
    """Each float must lie within `atol + rtol * |original|` of the original's. If only `atol` is given, this is 0."""
    atol: float | None = Field(default=None, ge=0)
    """The absolute tolerance. If only `rtol` is given, this is 0."""
    generate: bool = True
    """Whether to compare on generated inputs as well as on uploaded samples."""
    run_seconds: float = Field(default=60, gt=0, le=86_400)
    """A run of the original is stopped after this many seconds."""
    run_memory_mb: float = Field(default=6144, gt=0)
    """A run of the original is stopped when it has taken this many MiB, apart from the loaded model."""

    @property
    def has_tolerance(self) -> bool:
        return self.rtol is not None or self.atol is not None
