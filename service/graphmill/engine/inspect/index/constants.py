"""What a query says about a constant, and the stored list in which a constant is looked up."""

from graphmill.engine.errors import GraphmillError
from graphmill.engine.report.base import ReportModel

LISTED_VALUES = 64


class UnknownConstantError(GraphmillError):
    """A query names a constant that the graph does not have."""

    code = "not_found"


class Statistics(ReportModel):
    """How the elements of a large constant are spread. Complex numbers count by their magnitude."""

    min: float | None
    max: float | None
    """The range of the finite elements. Null if there are none."""
    zero_share: float
    """The share of the elements that are zero, from 0 to 1."""
    nans: int
    infinities: int
    histogram: list[int]
    """The number of finite elements in bins of equal width from `min` to `max`, or of each of a few integers."""


class Constant(ReportModel):
    """A stored tensor: an initializer, the default of an input, or the output of a constant node."""

    name: str
    dtype: str | None
    shape: list[int | str | None] | None
    elements: int | None
    readers: list[str]
    values: list[str] = []
    """The first 64 elements in row-major order. They are text, since JSON has no NaN and no exact large integers."""
    statistics: Statistics | None = None
    """Given for numbers, if there are more than `values` holds."""
    unavailable: str | None = None
    """Why there are no values."""


class ListedConstant(ReportModel):
    constant: Constant
    producer: str | None
    is_complete: bool
    """False for a large constant, whose elements are read only when somebody asks for them."""


class ConstantList(ReportModel):
    """Every constant of a graph. Those of the main graph come first."""

    items: list[ListedConstant]

    def position_of(self, name: str, reader: str | None = None) -> int:
        """Finds a constant by its name or its node's. Two subgraphs may use one name, and `reader` tells them apart."""
        for position, item in enumerate(self.items):
            if name in (item.constant.name, item.producer) and (reader is None or reader in item.constant.readers):
                return position
        read_by = "" if reader is None else f" that node {reader!r} reads"
        raise UnknownConstantError(f"the graph has no constant {name!r}{read_by}")
