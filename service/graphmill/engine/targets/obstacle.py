"""Why a target does not take a node."""

from enum import Enum, auto
from typing import NamedTuple


class Cause(Enum):
    OP = auto()
    FORM = auto()
    """The target has the op, but its limits or its opset rule out this form of it."""
    DTYPE = auto()
    RANK = auto()
    DYNAMIC = auto()
    PLACEMENT = auto()
    """The node's name or mark keeps it off the target, whatever it computes."""


class Obstacle(NamedTuple):
    """One reason why a target does not take a node."""

    cause: Cause
    text: str
    subject: str | None = None
    """The op, or the dtype, that the target lacks or limits."""

    @property
    def op(self) -> str | None:
        """The op that the target lacks, if that is the reason."""
        return self.subject if self.cause is Cause.OP else None
