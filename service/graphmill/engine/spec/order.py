"""The `order` section."""

from typing import Literal, Self

from pydantic import model_validator

from graphmill.engine.spec.base import SpecModel

OrderName = Literal["stable", "bfs", "dfs", "rdfs", "memory"]


class OrderSpec(SpecModel):
    """The order in which the result lists its nodes. A name alone stands for `{"by": name}`."""

    by: OrderName = "stable"
    reverse: bool = False
    """Visits each node's successors from last to first. It applies only to `bfs` and `dfs`."""
    inputs: list[str] = []
    """Names of the main graph's inputs, in the order in which the result must list their nodes."""

    @model_validator(mode="after")
    def _reverse_needs_successors(self) -> Self:
        if self.reverse and self.by not in ("bfs", "dfs"):
            raise ValueError("reverse goes only with bfs or dfs")
        return self


def named_order(value: object) -> object:
    return {"by": value} if isinstance(value, str) else value
