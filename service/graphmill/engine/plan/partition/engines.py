"""Decides whether an engine takes a node, and says why if it does not."""

import re
from collections.abc import Iterator, Mapping
from fnmatch import translate
from typing import NamedTuple

from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.ir import Model, Node, TensorType, Value
from graphmill.engine.ir.dtypes import BITS
from graphmill.engine.ir.model import body_records, called_functions
from graphmill.engine.ops.effects import is_task
from graphmill.engine.plan.tasks import tensor_name
from graphmill.engine.spec.partition import EngineSpec


class Obstacle(NamedTuple):
    """One reason why an engine does not take a node."""

    text: str
    op: str | None = None
    """The op that the engine lacks, if that is the reason."""


class Engine:
    """The conditions of one engine in the spec, applied to the nodes of a model."""

    def __init__(
        self, spec: EngineSpec, model: Model, types: Mapping[Value, TensorType], *, marks: bool, is_last: bool
    ) -> None:
        """With `marks`, a node's own `engine` mark overrides the conditions."""
        for dtype in spec.dtypes or ():
            if dtype not in (known := [*BITS, "string"]):
                raise InvalidSpecError(f"partition: {dtype!r} is not a dtype; they are {', '.join(sorted(known))}")
        self.name = spec.name
        self._spec, self._model, self._types, self._marks = spec, model, types, marks
        self._ops, self._excluded = None if spec.ops is None else set(spec.ops), set(spec.exclude_ops)
        self._wanted = None if spec.nodes is None else _matcher(spec.nodes)
        self._unwanted = _matcher(spec.exclude_nodes)
        self._checks_types = spec.dtypes is not None or spec.max_rank is not None or spec.static_shapes
        self._checks_names = spec.nodes is not None or bool(spec.exclude_nodes)
        self._hosts_any_body = is_last and spec.ops is None
        """Some engine must launch a node whose body is marked for several engines. The body keeps its marks."""
        self._by_op: dict[tuple[str, str, str], tuple[Obstacle, ...]] = {}

    def obstacles(self, node: Node) -> tuple[Obstacle, ...]:
        """Returns each op that the engine lacks for this node, and the first obstacle of each other sort."""
        if self._marks and node.marks.engine is not None:
            return () if node.marks.engine == self.name else (Obstacle(f"it is marked for {node.marks.engine}"),)
        found = self._own_obstacles(node)
        if self._checks_names and (obstacle := self._name_obstacle(node.name)):
            found = (*found, obstacle)
        return (*found, *self._body_obstacles(node)) if node.subgraphs else found

    def _own_obstacles(self, node: Node) -> tuple[Obstacle, ...]:
        key = node.domain, node.op, node.overload
        found = self._by_op.get(key)
        if found is None:
            found = self._by_op[key] = tuple(self._op_obstacles(node))
        if self._checks_types and (text := self._type_obstacle(node)):
            return (*found, Obstacle(text))
        return found

    def _body_obstacles(self, node: Node) -> Iterator[Obstacle]:
        seen = set[str | None]()
        for inner in filter(is_task, node.nested_nodes()):
            marked = self._marks and inner.marks.engine is not None
            if marked and self._hosts_any_body:
                continue
            for text, op in self.obstacles(inner)[:1] if marked else self._own_obstacles(inner):
                if op not in seen:
                    seen.add(op)
                    yield Obstacle(f"its body holds {inner.name!r}: {text}", op)

    def _op_obstacles(self, node: Node) -> Iterator[Obstacle]:
        """Yields the ops that the engine lacks.

        It takes a local function that it lists by name, or one whose ops it all runs. The types in a function's body
        are not known, so an engine with conditions on types must list the function.
        """
        name = self._qualified_name(node.domain, node.op)
        functions = called_functions(self._model, [node]) if name not in self._excluded else []
        if not functions or self._checks_types or name in (self._ops or ()):
            if self._lacks(name):
                yield Obstacle(f"{self.name} does not run {name}", name)
            return
        keys = (key for function in functions for key, _ in body_records(self._model.functions[function]))
        for op in sorted(
            {self._qualified_name(*key[:2]) for key in keys if key not in self._model.functions} - {"Constant"}
        ):
            if self._lacks(op):
                yield Obstacle(f"{self.name} does not run {op}, which the function {name} uses", op)

    def _qualified_name(self, domain: str, op: str) -> str:
        return op if domain in ("", self._model.dialect) else f"{domain}.{op}"

    def _lacks(self, op: str) -> bool:
        return op in self._excluded or (self._ops is not None and op not in self._ops)

    def _name_obstacle(self, name: str) -> Obstacle | None:
        if self._unwanted.match(name):
            return Obstacle(f"its name matches `exclude_nodes` of {self.name}")
        if self._wanted is not None and not self._wanted.match(name):
            return Obstacle(f"its name does not match `nodes` of {self.name}")
        return None

    def _type_obstacle(self, node: Node) -> str | None:
        spec = self._spec
        if spec.static_shapes and (node.marks.force_dynamic or node.attrs.get("_force_unknown_shape")):
            return "it is marked as dynamic"
        for value in (*node.reads(), *node.outputs):
            if not (value.name or value.uses or node.domain):
                continue  # an omitted optional output
            type = self._types.get(value, value.type)
            shape = type.shape
            exempt = value.const is not None and type.dtype == "int64"
            if spec.dtypes is not None and type.dtype not in spec.dtypes and not exempt:
                return f"{self.name} does not take {type.dtype or 'an unknown dtype'} ({tensor_name(value)!r})"
            if shape is None and (spec.static_shapes or spec.max_rank is not None):
                return f"the rank of {tensor_name(value)!r} is not known"
            if shape and spec.max_rank is not None and len(shape) > spec.max_rank:
                return f"{self.name} does not take rank {len(shape)} ({tensor_name(value)!r})"
            if shape and spec.static_shapes and not all(isinstance(dim, int) for dim in shape):
                dims = ", ".join("?" if dim is None else str(dim) for dim in shape)
                return f"{tensor_name(value)!r} has the dynamic shape [{dims}]"
        return None


def _matcher(patterns: list[str]) -> re.Pattern[str]:
    """Compiles name patterns with the wildcards `*` and `?`. Brackets are common in names, so they match literally."""
    return re.compile("|".join(translate(pattern.replace("[", "[[]")) for pattern in patterns) or "(?!)")
