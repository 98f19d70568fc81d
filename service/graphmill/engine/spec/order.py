"""The `order` section."""

from typing import Literal, Self

from pydantic import model_validator

from graphmill.engine.spec.base import SpecModel

OrderName = Literal["stable", "bfs", "dfs", "rdfs", "memory"]


class OrderSpec(SpecModel):
    """The order in which the result lists its nodes. A name alone stands for `{"by": name}`."""

    by: OrderName = "stable"
    reverse: bool = False
    """With `bfs` or `dfs`: takes each node's successors last to first."""
    inputs: list[str] = []
    """Inputs of the main graph, in the order in which they are to come."""

    @model_validator(mode="after")
    def _reverse_needs_successors(self) -> Self:
        if self.reverse and self.by not in ("bfs", "dfs"):
            raise ValueError("reverse goes only with bfs or dfs")
        return self


def named_order(value: object) -> object:
    return {"by": value} if isinstance(value, str) else value
