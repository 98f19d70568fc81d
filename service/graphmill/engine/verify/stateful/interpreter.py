"""Runs a stateful graph one node at a time. Buffers are shared and overwritten as in a real runtime."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from random import Random
from zlib import crc32

import numpy as np

from graphmill.engine.formats.graph_json.values import admits
from graphmill.engine.ir import Array, Graph, Node, Value
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.ops import STATEFUL, Trait, has_trait, op_info, ops_with
from graphmill.engine.ops import stateful as ops
from graphmill.engine.ops.aliases import variable_keys
from graphmill.engine.ops.entries import Kernel
from graphmill.engine.runtime.errors import RunError

InputValues = Callable[[Node], Array]
"""Returns the elements of an input, of a variable before the run, or of a Const that has no value."""
Order = Callable[[Graph], list[Node]]

_BRANCHES = ("If", "StatelessIf")
_BUILT_IN = ops_with(Trait.TASKLESS, Trait.IDENTITY, domain=STATEFUL) - {"ReadVariableOp"}
_BUILT_IN |= {"NoOp", "Switch", "RefSwitch", "Merge", "RefMerge"}
"""The ops that the interpreter runs itself. Every other op needs a kernel in the op table."""
_WIDEST_ELEMENT = 8


@dataclass(slots=True, eq=False)
class _Storage:
    elements: Array
    variable: str | None = None


@dataclass(slots=True, eq=False)
class _TensorReference:
    buffer: _Storage
    shape: tuple[int, ...] | None = None
    """None if it has the shape of the buffer."""

    def read(self) -> Array:
        return self.buffer.elements if self.shape is None else self.buffer.elements.reshape(self.shape)


_MaybeDead = _TensorReference | None
"""None means a dead value: the untaken output of a Switch, or an output of any node that depends on it."""


@dataclass
class FinalValues:
    outputs: list[Array | None]
    variables: dict[str, Array]
    """The final values of the variables that were written."""


def unknown_ops(root: Graph) -> list[str]:
    """Returns the ops of a graph that the interpreter cannot run."""

    def is_known(node: Node) -> bool:
        if node.subgraphs:
            return len(node.subgraphs) == (1 if has_trait(node, Trait.CALL) else 2 if node.op in _BRANCHES else 0)
        return node.op in _BUILT_IN or op_info(node.op, node.domain).kernel is not None

    return sorted({node.op for node in root.all_nodes() if not is_known(node)})


def stored_order(graph: Graph) -> list[Node]:
    return graph.nodes


def random_order(seed: int) -> Order:
    """Returns a function that picks random topological orders. The same seed gives the same orders."""
    random = Random(seed)

    def order(graph: Graph) -> list[Node]:
        waiting = {node: len(node.predecessors()) for node in graph.nodes}
        ready, done = [node for node, count in waiting.items() if not count], []
        while ready:
            place = random.randrange(len(ready))
            ready[place], ready[-1] = ready[-1], ready[place]
            done.append(node := ready.pop())
            for successor in node.successors():
                waiting[successor] -= 1
                if not waiting[successor]:
                    ready.append(successor)
        return done

    return order


def generator_for(name: str, seed: int = 0) -> np.random.Generator:
    """Returns a random generator seeded by name, so that a node draws the same numbers in every version of a graph."""
    return np.random.default_rng([crc32(name.encode()), seed])


def interpret(
    root: Graph,
    input_values: InputValues,
    order: Order = stored_order,
    *,
    reuses: Callable[[Value], bool] = lambda value: True,
    max_bytes: int = 2**31,
) -> FinalValues:
    """Runs a graph, and returns its outputs and the final values of its variables.

    `reuses` says which in-place marks to follow. An output that is a reference is read after all nodes have run.
    """
    run = _Interpreter(variable_keys(root), input_values, order, reuses, max_bytes)
    with np.errstate(all="ignore"):
        run.graph(root, None)
    returned = [value for node in root.nodes if node.op == "NetOutput" for value in node.reads()]
    outputs = [None if (found := run.values[value]) is None else found.read() for value in (*root.outputs, *returned)]
    return FinalValues(outputs, {key: run.variables[key].elements for key in sorted(run.written)})


class _Interpreter:
    def __init__(
        self,
        keys: dict[str, str],
        input_values: InputValues,
        order: Order,
        reuses: Callable[[Value], bool],
        max_bytes: int,
    ) -> None:
        self.keys, self.input_values, self.order, self.reuses, self.max_bytes = (
            keys,
            input_values,
            order,
            reuses,
            max_bytes,
        )
        self.values: dict[Value, _MaybeDead] = {}
        self.reads: Counter[Value] = Counter()
        self.variables: dict[str, _Storage] = {}
        self.written: set[str] = set()
        self.dead: set[Node] = set()

    def graph(self, graph: Graph, arguments: list[_MaybeDead] | None) -> None:
        ports = {} if arguments is None else {value.producer: port for port, value in ops.parameters(graph)}
        for node in self.order(graph):
            try:
                given = [arguments[ports[node]]] if arguments is not None and node in ports else None
                self.values.update(zip(node.outputs, given or self.step(node), strict=False))
            except (ValueError, TypeError, LookupError, ArithmeticError) as error:
                raise RunError(f"node {node.name!r} ({node.op}): {error}") from None

    def step(self, node: Node) -> list[_MaybeDead]:
        inputs = [self.take(value, keep=node.op == "NetOutput") for value in node.inputs if value is not ABSENT]
        live = [reference for reference in inputs if reference is not None]
        if has_trait(node, Trait.MERGE) and live:
            return [live[0], _TensorReference(_Storage(np.array(inputs.index(live[0]), "int32")))]
        if len(live) < len(inputs) or not self.dead.isdisjoint(node.control_predecessors):
            self.dead.add(node)
            return [None] * len(node.outputs)
        results = self.evaluate(node, live)
        if len(results) < len(node.outputs) and any(value.uses for value in node.outputs[len(results) :]):
            raise ValueError(f"it has only {len(results)} outputs")
        return [
            result and self.place(value, result, live) for value, result in zip(node.outputs, results, strict=False)
        ]

    def take(self, value: Value, *, keep: bool) -> _MaybeDead:
        """Returns a value for one reader, and frees it after its last reader."""
        self.reads[value] += not keep
        return self.values.pop(value) if self.reads[value] == len(value.uses) else self.values[value]

    def evaluate(self, node: Node, inputs: list[_TensorReference]) -> list[_MaybeDead]:
        op, traits = node.op, op_info(node.op, node.domain).traits
        if Trait.VARIABLE in traits:
            return [self.variable(node, inputs)]
        if op in ("NoOp", "NetOutput"):
            return []
        if node.subgraphs:
            return self.call(node, inputs)
        if Trait.SWITCH in traits:
            return [None, inputs[0]] if inputs[1].read().all() else [inputs[0], None]
        arrays = [reference.read() for reference in inputs]
        if Trait.UPDATE in traits:
            self.write(inputs[0], np.asarray(_kernel(node)(node.attrs, *arrays)))
            return [inputs[0]]
        if op == "Reshape" and len(arrays) == 1 and node.outputs and (shape := node.output.type.shape) is not None:
            arrays.append(np.array([dim if isinstance(dim, int) else -1 for dim in shape], "int64"))
        if Trait.VIEW in traits:  # only the kernel's shape is used, and the elements stay in the input's buffer
            return [_TensorReference(inputs[0].buffer, _kernel(node)(node.attrs, *arrays).shape)]
        return [_TensorReference(_Storage(np.asarray(self.compute(node, arrays))))]

    def compute(self, node: Node, arrays: list[Array]) -> object:
        traits = op_info(node.op, node.domain).traits
        if Trait.TASKLESS in traits:
            if (constant := node.output.const) is None:
                return self.input_values(node)
            self.check_size(constant.shape)
            return constant.numpy()
        if Trait.IDENTITY in traits:
            (only,) = arrays
            return only
        if Trait.BROADCASTING in traits:
            left, right = arrays
            if left.shape != right.shape:
                self.check_size(np.broadcast_shapes(left.shape, right.shape))
        if Trait.RANDOM in traits:
            shape = tuple(int(dim) for dim in arrays[0]) if arrays else self.input_values(node).shape
            self.check_size(shape)
            return _kernel(node)(generator_for(node.name), shape).astype(node.output.type.dtype or "float32")
        if node.op == "Fill":
            self.check_size(tuple(int(dim) for dim in arrays[0]))
        return _kernel(node)(node.attrs, *arrays)

    def check_size(self, shape: tuple[int, ...]) -> None:
        if prod(shape) * _WIDEST_ELEMENT > self.max_bytes:
            raise ValueError(f"a tensor of shape {list(shape)} is too large to compute")

    def variable(self, node: Node, inputs: list[_TensorReference]) -> _TensorReference:
        key = ops.variable_key(node)
        if key not in self.variables:
            self.variables[key] = _Storage(self.input_values(node), key)
        reference = _TensorReference(self.variables[key])
        if inputs and inputs[0].buffer is not reference.buffer:
            self.write(reference, inputs[0].read())
        return reference

    def call(self, node: Node, inputs: list[_TensorReference]) -> list[_MaybeDead]:
        bodies = sorted(node.subgraphs.items(), key=lambda named: "else" in named[0].lower())
        body = bodies[node.op in _BRANCHES and not inputs[0].read().all()][1]
        self.graph(body, list(inputs))
        return [self.values[value] for value in ops.results(body)]

    def place(self, value: Value, result: _TensorReference, inputs: list[_TensorReference]) -> _TensorReference:
        """Stores an output in the buffer that its marks name, and returns a reference to it."""
        if result.buffer.variable is None:
            _check_type(value, result.read())
        if name := value.marks.assign_var_name:
            key = self.keys.get(name, name)
            target = _TensorReference(self.variables.setdefault(key, _Storage(result.read(), key)))
        elif value.marks.inplace_input is not None and self.reuses(value):
            target = inputs[value.marks.inplace_input]
        else:
            return result
        self.write(target, result.read())
        return target

    def write(self, target: _TensorReference, elements: Array) -> None:
        buffer = target.buffer
        buffer.elements = elements if target.shape is None else elements.reshape(buffer.elements.shape)
        if buffer.variable is not None:
            self.written.add(buffer.variable)


def _kernel(node: Node) -> Kernel:
    if (kernel := op_info(node.op, node.domain).kernel) is None:
        raise ValueError("the interpreter does not know this op")
    return kernel


def _check_type(value: Value, elements: Array) -> None:
    """Raises ValueError if a result contradicts its declared shape.

    The rules trust declared shapes, so such a run says nothing about them.
    """
    if value.type.shape != elements.shape and not admits(value.type, elements.shape):
        raise ValueError(f"it produces shape {list(elements.shape)}, but declares {list(value.type.shape or ())}")
