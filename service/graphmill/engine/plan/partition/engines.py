"""A partition's engine: a target that also respects the nodes' own `engine` marks."""

from collections.abc import Mapping

from graphmill.engine.ir import Model, Node, TensorType, Value
from graphmill.engine.spec.target import EngineSpec
from graphmill.engine.targets import Cause, Obstacle, Target


class Engine(Target):
    def __init__(
        self, spec: EngineSpec, model: Model, types: Mapping[Value, TensorType], *, marks: bool, is_last: bool
    ) -> None:
        """With `marks`, a node's own `engine` mark overrides the conditions."""
        super().__init__(spec, model, lambda value: types.get(value, value.type))
        self._marks = marks
        self._hosts_any_body = is_last and spec.ops is None
        """Some engine must launch a node whose body is marked for several engines. The body keeps its marks."""

    def obstacles(self, node: Node) -> tuple[Obstacle, ...]:
        mark = node.marks.engine
        if not self._marks or mark is None:
            return super().obstacles(node)
        return () if mark == self.name else (Obstacle(Cause.PLACEMENT, f"it is marked for {mark}"),)

    def _inner_obstacles(self, inner: Node) -> tuple[Obstacle, ...]:
        if not self._marks or inner.marks.engine is None:
            return self.own_obstacles(inner)
        return () if self._hosts_any_body else self.obstacles(inner)
