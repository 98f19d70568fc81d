"""Decides whether a device or a runtime takes a node, and says why if it does not."""

import re
from collections.abc import Callable, Iterator
from enum import Enum, auto
from fnmatch import translate
from typing import NamedTuple

from onnx import defs

from graphmill.engine.errors import InvalidSpecError, did_you_mean
from graphmill.engine.ir import ONNX, Model, Node, TensorType, Value
from graphmill.engine.ir.dtypes import BITS
from graphmill.engine.ir.model import body_records, called_functions
from graphmill.engine.ir.naming import tensor_name
from graphmill.engine.ops.effects import is_task
from graphmill.engine.runtime.kernels import lacks_kernel
from graphmill.engine.runtime.protocol import Capability
from graphmill.engine.runtime.registry import runtime_of
from graphmill.engine.shapes.facts import fact_of
from graphmill.engine.shapes.planning import type_of
from graphmill.engine.spec.target import EngineSpec, TargetSpec
from graphmill.engine.targets.forms import (
    TypeOf,
    attribute_names,
    broken_limit,
    exists_at,
    input_names,
    signature,
    uses_newer_form,
)

FIRST_IR_WITH_FUNCTIONS = 8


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


class Explanation(NamedTuple):
    """Why a node could not be made to fit, and what the user can change."""

    reason: str
    help: str | None = None
    is_obstacle: bool = False
    """True if this alone keeps the node from fitting, as when it cannot be converted to the target's opset."""


def proved_type(value: Value) -> TensorType:
    return type_of(fact_of(value)) if value.const is None else value.const.type


class Target:
    """The conditions of a target or of a partition's engine, applied to the nodes of one model."""

    def __init__(self, spec: EngineSpec | None, model: Model, types: TypeOf = proved_type) -> None:
        """A target without a spec takes every node. By default, types come from the facts on the values."""
        self._runtime = runtime_of(spec) if spec is None or isinstance(spec, TargetSpec) else None
        self.checks_kernels = spec is not None and self.runtime_can(Capability.CPU_KERNELS)
        self.spec = spec = spec or TargetSpec()
        _check_names(spec, model)
        self.name, self.max_rank = spec.name, spec.max_rank
        whole = spec if isinstance(spec, TargetSpec) else TargetSpec()
        self.opset, self.ir_version, self.approximate = whole.opset, whole.ir_version, whole.approximate
        self.threads, self._refused = whole.threads, whole.refused
        self.explanations: dict[str, Explanation] = {}
        """What `explain` was told about each node, by the node's name. The empty name is the whole model."""
        self.why_not_at_opset: Callable[[Node], str | None] | None = None
        """Tries to convert a node to the target's opset. Without it, only an op that the opset lacks is an obstacle."""
        self._model, self.type_of = model, types
        self._ops, self._excluded = None if spec.ops is None else set(spec.ops), set(spec.exclude_ops)
        self._wanted = None if spec.nodes is None else name_matcher(spec.nodes)
        self._unwanted = name_matcher(spec.exclude_nodes)
        self._checks_types = spec.dtypes is not None or spec.max_rank is not None or spec.static_shapes
        self._checks_names = spec.nodes is not None or bool(spec.exclude_nodes)
        self._by_op: dict[tuple[str, str, str, int], tuple[Obstacle, ...]] = {}
        self._fitting: set[object] = set()
        """The facts that were found to fit. The rules ask about the same few again and again."""

    def takes(self, node: Node) -> bool:
        return not is_task(node) or not self.obstacles(node)

    def has_op(self, op: str) -> bool:
        """Checks whether the target runs an op in some form. Write an op of another domain as `domain.Op`."""
        return not self._lacks(op) and not self.is_too_new(op)

    def is_too_new(self, op: str) -> bool:
        """Checks whether a standard op does not exist at the opset that the result will have at most."""
        opset, own = self.opset, self._model.opset
        if opset is None or exists_at(op, opset) or exists_at(op, min(opset, own)):
            return False
        return exists_at(op, own) or exists_at(op, defs.onnx_opset_version())

    def lacks_only_the_op(self, node: Node) -> bool:
        """Checks whether the target refuses a node for its op or form, while it could hold the node's tensors."""
        causes = {obstacle.cause for obstacle in self.own_obstacles(node)}
        return bool(causes) and causes <= {Cause.OP, Cause.FORM}

    def lists(self, op: str) -> bool:
        """Checks whether the target names an op among its `ops`."""
        return self._ops is not None and op in self._ops

    def runtime_can(self, needs: Capability) -> bool:
        """Checks whether the runtime that the result is for has these capabilities. It need not be installed."""
        return self._runtime is not None and needs in self._runtime.capabilities

    def has_dtype(self, dtype: str | None) -> bool:
        return self.spec.dtypes is None or dtype in self.spec.dtypes

    def runs_in(self, op: str, dtype: str) -> bool:
        """Checks whether the target has a dtype, and whether its limits and kernels allow that for a standard op."""
        limits = self.spec.limits.get(op)
        is_allowed = limits is None or limits.dtypes is None or dtype in limits.dtypes
        return self.has_dtype(dtype) and is_allowed and not self._lacks_kernel(op, dtype)

    def _lacks_kernel(self, op: str, dtype: str) -> bool:
        return self.checks_kernels and lacks_kernel(op, dtype, self._model.opset)

    def explain(self, node: Node | None, reason: str, help: str | None = None) -> None:
        """Says why a node, or with None the model, was left as it is. The report shows that if it does not fit."""
        self.explanations["" if node is None else node.name] = Explanation(reason, help)

    def obstacles(self, node: Node) -> tuple[Obstacle, ...]:
        """Returns each op that the target lacks for this node or its body, and the first obstacle of other causes."""
        found = self.own_obstacles(node)
        if self._checks_names and (text := self._name_obstacle(node.name)):
            found = (*found, Obstacle(Cause.PLACEMENT, text))
        return (*found, *self._body_obstacles(node)) if node.subgraphs else found

    def own_obstacles(self, node: Node) -> tuple[Obstacle, ...]:
        """Returns the obstacles that come from what the node computes, and not from its name or its body."""
        key = node.domain, node.op, node.overload, self._model.opset
        found = self._by_op.get(key)
        if found is None:
            found = self._by_op[key] = tuple(self._op_obstacles(node))
        checks_forms = self.spec.limits or self.opset or self._refused or self.checks_kernels
        if not found and checks_forms and (obstacle := self.form_obstacle(node)):
            found = (obstacle,)
        return (*found, *self._type_obstacles(node)) if self._checks_types else found

    def qualified_name(self, domain: str, op: str) -> str:
        return op if domain in ("", self._model.dialect) else f"{domain}.{op}"

    def _inner_obstacles(self, inner: Node) -> tuple[Obstacle, ...]:
        return self.own_obstacles(inner)

    def _body_obstacles(self, node: Node) -> Iterator[Obstacle]:
        seen = set[str | None]()
        for inner in filter(is_task, node.nested_nodes()):
            for obstacle in self._inner_obstacles(inner):
                if obstacle.op not in seen:
                    seen.add(obstacle.op)
                    yield obstacle._replace(text=f"its body holds {inner.name!r}: {obstacle.text}")

    def _op_obstacles(self, node: Node) -> Iterator[Obstacle]:
        """Yields the ops that the target lacks.

        It takes a local function that it lists by name, or one whose ops it all runs. The types in a function's body
        are not known, so a target with conditions on types must list the function.
        """
        name = self.qualified_name(node.domain, node.op)
        functions = called_functions(self._model, [node]) if name not in self._excluded else []
        if functions and self.ir_version is not None and self.ir_version < FIRST_IR_WITH_FUNCTIONS:
            yield Obstacle(Cause.OP, f"IR version {self.ir_version} has no local functions, such as {name}", name)
        elif not functions or self._checks_types or self.lists(name):
            if self._lacks(name):
                yield Obstacle(Cause.OP, f"{self.name} does not run {name}", name)
            elif self.is_too_new(name):
                yield Obstacle(Cause.OP, f"opset {self.opset} has no {name}", name)
        else:
            keys = (key for function in functions for key, _ in body_records(self._model.functions[function]))
            for op in sorted({self.qualified_name(*key[:2]) for key in keys if key not in self._model.functions}):
                if op != "Constant" and not self.has_op(op):
                    yield Obstacle(Cause.OP, f"{self.name} does not run {op}, which the function {name} uses", op)

    def _lacks(self, op: str) -> bool:
        return op in self._excluded or (self._ops is not None and op not in self._ops)

    def form_obstacle(self, node: Node) -> Obstacle | None:
        """Returns why the `limits`, the kernels, the opset or an earlier refusal rule out this form of an op."""
        name, opset = self.qualified_name(node.domain, node.op), self.opset
        limits = self.spec.limits.get(name)
        if node.is_op("Cast") and node.inputs[0].const is not None and self.runtime_can(Capability.FOLD_CASTS):
            limits = None  # the device never sees it
        if limits is not None and (limit := broken_limit(node, limits, self._model, self.type_of)):
            return Obstacle(Cause.FORM, f"{self.name} runs {name} only {limit}", name)
        if self._refused and (refusal := self._refused.get(signature(node, self.type_of))):
            return Obstacle(Cause.FORM, f"{self.name} refuses it: {refusal}", name)
        data = node.input(1 if node.op == "Where" else 0)
        if self.checks_kernels and (dtype := self.type_of(data).dtype) and self._lacks_kernel(name, dtype):
            return Obstacle(Cause.FORM, f"{self.name} has no kernel for {name} of {dtype}", name)
        if self.why_not_at_opset is None or opset is None or opset >= self._model.opset or node.domain:
            return None
        is_doubtful = exists_at(name, opset) and uses_newer_form(node, self._model, opset)
        reason = self.why_not_at_opset(node) if is_doubtful else None
        return None if reason is None else Obstacle(Cause.FORM, reason, name)

    def _name_obstacle(self, name: str) -> str | None:
        if self._unwanted.match(name):
            return f"its name matches `exclude_nodes` of {self.name}"
        if self._wanted is not None and not self._wanted.match(name):
            return f"its name does not match `nodes` of {self.name}"
        return None

    def _type_obstacles(self, node: Node) -> Iterator[Obstacle]:
        if self.spec.static_shapes and (node.marks.force_dynamic or node.attrs.get("_force_unknown_shape")):
            yield Obstacle(Cause.PLACEMENT, "it is marked as dynamic")
        seen = set[Cause]()
        for value in (*node.reads(), *node.outputs):
            is_omitted = not (value.name or value.uses or node.domain)
            # ONNX has the scales only as float32, and a compiler reads constant ones ahead of time.
            is_setting = value.const is not None and node.is_op("Resize", "Upsample") and value is not node.inputs[0]
            for obstacle in () if is_omitted or is_setting else self.value_obstacles(value):
                if obstacle.cause not in seen:
                    seen.add(obstacle.cause)
                    yield obstacle

    def value_obstacles(self, value: Value) -> tuple[Obstacle, ...]:
        """Returns the reasons why no node of the target can read or write a tensor."""
        fact = value.fact if self.type_of is proved_type else None
        key = fact and (fact.dtype, fact.shape, value.const is None)
        if key in self._fitting:
            return ()
        found = tuple(self._value_obstacles(value))
        if key and not found:
            self._fitting.add(key)
        return found

    def _value_obstacles(self, value: Value) -> Iterator[Obstacle]:
        spec, type = self.spec, self.type_of(value)
        dtype, shape = type.dtype, type.shape
        if not self.has_dtype(dtype) and not (value.const is not None and dtype == "int64"):
            text = f"{self.name} does not take {dtype or 'an unknown dtype'} ({tensor_name(value)!r})"
            yield Obstacle(Cause.DTYPE, text, dtype)
        if shape is None:
            if spec.static_shapes or spec.max_rank is not None:
                yield Obstacle(Cause.DYNAMIC, f"the rank of {tensor_name(value)!r} is not known")
            return
        if spec.max_rank is not None and len(shape) > spec.max_rank:
            yield Obstacle(Cause.RANK, f"{self.name} does not take rank {len(shape)} ({tensor_name(value)!r})")
        if spec.static_shapes and not type.is_static:
            dims = ", ".join("?" if dim is None else str(dim) for dim in shape)
            yield Obstacle(Cause.DYNAMIC, f"{tensor_name(value)!r} has the dynamic shape [{dims}]")


def _check_names(spec: EngineSpec, model: Model) -> None:
    """Refuses a dtype, an attribute or an input that does not exist, as a condition on it is met always or never."""
    section, known = "target" if isinstance(spec, TargetSpec) else "partition", [*BITS, "string"]
    forms = [(op, form) for op, limits in spec.limits.items() for form in (limits, *limits.one_of)]
    for dtypes in (spec.dtypes, *(form.dtypes for _, form in forms)):
        for dtype in dtypes or ():
            if dtype not in known:
                raise InvalidSpecError(f"{section}: {dtype!r} is not a dtype; they are {', '.join(sorted(known))}")
    for op, limits in forms if model.dialect == ONNX else ():
        names = attribute_names(op) if limits.attributes else None
        for name in limits.attributes:
            if names is not None and name not in names:
                hint = did_you_mean(name, names) or f"; it has {', '.join(names) or 'none'}"
                raise InvalidSpecError(f"{section}: {spec.name} limits {name!r}, but {op} has no such attribute{hint}")
        inputs = input_names(op) if limits.constant_inputs else None
        if inputs is not None and (last := max(limits.constant_inputs)) >= len(inputs):
            listed = ", ".join(f"{port} ({name})" for port, name in enumerate(inputs)) or "none"
            raise InvalidSpecError(f"{section}: {spec.name} limits input {last}, but those of {op} are {listed}")


def name_matcher(patterns: list[str]) -> re.Pattern[str]:
    """Compiles name patterns with the wildcards `*` and `?`. Brackets are common in names, so they match literally."""
    return re.compile("|".join(translate(pattern.replace("[", "[[]")) for pattern in patterns) or "(?!)")
