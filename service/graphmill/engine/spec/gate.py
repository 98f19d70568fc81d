"""The `gate` section."""

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from graphmill.engine.spec.base import SpecModel
from graphmill.engine.spec.compress import BudgetSpec

_DEFAULT_TIME_RATIO = 1.05


class CompareSpec(BudgetSpec):
    """How the outputs must agree: up to rounding, within a tolerance, or within a budget if a key of one is given."""

    rtol: float | None = Field(default=None, ge=0)
    """The allowed error, relative to the baseline's values."""
    atol: float | None = Field(default=None, ge=0)
    """The allowed absolute error."""

    @model_serializer(mode="wrap")
    def _only_if_given(self, serialize: SerializerFunctionWrapHandler):  # type: ignore[no-untyped-def]
        return {key: value for key, value in serialize(self).items() if key in self.model_fields_set}


class GateSpec(SpecModel):
    """Limits on the result over the baseline. A gate that names no limit has a `max_time_ratio` of 1.05."""

    max_time_ratio: float | None = Field(default=None, gt=0)
    """The highest time of the result, divided by the baseline's."""
    max_size_ratio: float | None = Field(default=None, gt=0)
    """The same for the bytes of the model's files."""
    max_memory_ratio: float | None = Field(default=None, gt=0)
    """The same for the peak host memory of a process that loads and runs the model."""
    metric: str | None = None
    """A metric for the first output: `accuracy`, which takes the samples' `labels`, or a plug-in's name."""
    max_drop: float | None = Field(default=None, ge=0)
    """How far the metric may fall below the baseline's, by default 0.01. Given alone, it limits that of `compress`."""
    compare: CompareSpec | bool = False
    """Requires the outputs to agree, as `graphmill compare` does: options, or true."""

    @property
    def time_limit(self) -> float | None:
        return _DEFAULT_TIME_RATIO if self.model_dump() == GateSpec().model_dump() else self.max_time_ratio

    @property
    def measures(self) -> bool:
        """Whether a check needs the target's device."""
        return self.time_limit is not None or self.max_memory_ratio is not None

    @property
    def limits_metric(self) -> bool:
        return self.metric is not None or self.max_drop is not None
