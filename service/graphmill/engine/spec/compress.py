"""The `compress` section."""

from collections.abc import Callable
from typing import Any, Literal

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from graphmill.engine.spec.base import SpecModel

NumberType = Literal["int8", "int6", "int5", "int4", "float16"]
MetricFunction = Callable[[list[dict[str, Any]], Any], float]
"""Takes each sample's outputs by name, and the list of their labels or None. A higher result is better."""


class BudgetSpec(SpecModel):
    """How much accuracy a lossy model may lose. All limits hold together, and null turns one off."""

    max_kl: float | None = Field(default=0.01, gt=0)
    """For logits and probabilities: the highest mean Kullback-Leibler divergence from the original's, in nats."""
    max_score_error: float | None = Field(default=0.03, gt=0)
    """For scores, as of detectors and masks: the highest root mean square change of those above 0.1."""
    min_cosine: float | None = Field(default=0.99, gt=0, le=1)
    """For other values: the lowest mean cosine without their shared offset. If given, it limits all float outputs."""
    min_top1: float | None = Field(default=None, ge=0, le=1)
    """The lowest share of the first output's positions whose best class must stay the same."""
    outputs: dict[str, Literal["logits", "probabilities", "scores", "values", "ignore"]] = {}
    """What an output is, where graphmill's own finding is wrong."""
    metric: str | None = None
    """A further metric for the first output: `accuracy`, which takes the samples' `labels`, or a plug-in's name."""
    max_drop: float = Field(default=0.01, ge=0)
    """How far that metric may fall below the original's."""

    @model_serializer(mode="wrap")
    def _only_if_given(self, serialize: SerializerFunctionWrapHandler):  # type: ignore[no-untyped-def]
        """These keys mean more if they are given. A return type would replace the model's JSON schema."""
        unset = {"max_score_error", "min_cosine", "min_top1", "max_drop"} - self.model_fields_set
        return {key: value for key, value in serialize(self).items() if key not in unset}


class CompressSpec(BudgetSpec):
    """What to gain from storing and computing with fewer bits, and how much accuracy that may cost."""

    goal: Literal["speed", "size"] = "speed"
    """What to gain most of, within the budget."""
    types: list[NumberType] = Field(default=["int8", "int6", "int5", "int4", "float16"], min_length=1)
    """The types that may be used, as far as the target runs them."""
    full_range: bool = False
    """Lets integer kernels use all 8 bits of signed weights. Their sums then saturate on x86 CPUs without VNNI."""
    keep_float: list[str] = []
    """Patterns, with `*` and `?`, for the names of nodes or weights that stay as they are."""
    max_new_tokens: int = Field(default=32, ge=2, le=4096)
    """For a folder that generates text: the most tokens after each prompt on which the budget is judged."""
    alternatives: int = Field(default=0, ge=0, le=8)
    """How many more models to return, with looser and tighter budgets."""
