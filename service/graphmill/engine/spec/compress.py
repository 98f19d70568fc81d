"""The `compress` section."""

from typing import Literal

from pydantic import Field

from graphmill.engine.spec.base import SpecModel

NumberType = Literal["int8", "int4", "float16"]


class CompressSpec(SpecModel):
    """What to gain from storing and computing with fewer bits, and how much accuracy that may cost."""

    goal: Literal["speed", "size"] = "speed"
    """What to gain most of, within the budget."""
    min_cosine: float = Field(default=0.99, gt=0, le=1)
    """The lowest cosine with the original that each float output may have, flattened and averaged over the samples."""
    min_top1: float | None = Field(default=None, ge=0, le=1)
    """The lowest share of the first output's positions whose argmax over the last axis must stay the same."""
    types: list[NumberType] = Field(default=["int8", "int4", "float16"], min_length=1)
    """The types that may be used, as far as the target runs them."""
    full_range: bool = False
    """Lets integer kernels use all 8 bits of signed weights. Their sums then saturate on x86 CPUs without VNNI."""
