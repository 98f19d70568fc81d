"""What counts as a wrong result."""

from graphmill.engine.runtime.compare import Difference
from graphmill.engine.workload.cases import Case
from graphmill.engine.workload.feeds import feed_shapes

_SMALL_ERROR = 1e-3
"""Up to this relative error, it is enough that rounding explains the error. A larger one could hide a fault."""
MAX_SHARE_OF_RANGE = 0.05
"""The share of its range by which rounding may move an output of a quantized or sensitive model."""


class MismatchError(Exception):
    """The result does not compute what the original does."""

    def __init__(self, what: str, case: Case | None = None) -> None:
        shapes = [f"{name} {shape}" for name, shape in feed_shapes(case.feed if case else {}).items()]
        super().__init__(f"{what} (inputs: {', '.join(shapes[:6])})" if shapes else what)


def is_large(error: Difference) -> bool:
    return error.fault is not None and error.relative > _SMALL_ERROR
