"""Finds the nodes behind each kernel that ONNX Runtime ran, and shares the kernel's time among them.

The runtime does not say which nodes it fused. But a kernel keeps the name of one of them, or writes the tensor of one.
Such a node is an anchor, and the nodes before it that have no kernel of their own were fused into the same kernel.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from math import fsum
from typing import NamedTuple

from onnx import NodeProto

from graphmill.engine.cost.flops import roofline
from graphmill.engine.ir import Graph, Model, Node, TensorType, Value
from graphmill.engine.ops.effects import is_task, nodes_on_weights
from graphmill.engine.spec.schedule import DeviceSpec

_NAMED_AFTER_TENSOR = re.compile(r"(.+?)(?:_bn|_mul)?_nchwc(?:_token_\d+)?")
_NAMED_AFTER_NODE = re.compile(r"(?:fused )?(.+?)(?:/\w+Fusion/?)*(?:_token_\d+)?")
_ONE_CORE = DeviceSpec(flops=5e10, bandwidth=2e10, launch_us=0.1)
"""Only the proportions between the estimates for this device matter."""


class Kernel(NamedTuple):
    micros: float
    anchors: list[Node]


class Anchors:
    """Looks up the tasks of a graph by the names that the runtime gives to its kernels and their outputs."""

    def __init__(self, graph: Graph) -> None:
        tasks = list(filter(is_task, graph.nodes))
        self._nodes = {node.name: node for node in tasks}
        self._producers = {value.name: node for node in tasks for value in node.outputs if value.name}

    def find(self, kernel: str, outputs: Sequence[str] = ()) -> list[Node]:
        found = [self._nodes.get(kernel), *map(self._producers.get, outputs)]
        if found[0] is None:
            for pattern, known in (_NAMED_AFTER_TENSOR, self._producers), (_NAMED_AFTER_NODE, self._nodes):
                found.append(known.get(match[1]) if (match := pattern.fullmatch(kernel)) else None)
        return [node for node in dict.fromkeys(found) if node is not None]


def anchored_kernels(graph: Graph, as_run: Sequence[NodeProto], durations: Mapping[str, float]) -> list[Kernel]:
    """Returns the kernels of the runtime's own graph, in running order.

    A kernel without an anchor, such as a change of layout, takes the anchors of its first reader.
    """
    anchors, kernels = Anchors(graph), []
    first_readers: dict[str, list[Node]] = {}
    for record, name in reversed(list(zip(as_run, _profile_names(as_run, durations), strict=True))):
        of_readers = (first_readers[output] for output in record.output if first_readers.get(output))
        found = anchors.find(record.name, record.output) or next(of_readers, [])
        first_readers.update(dict.fromkeys(filter(None, record.input), found))
        if found:
            kernels.append(Kernel(durations.get(name, 0.0), found))
    return kernels[::-1]


def _profile_names(as_run: Sequence[NodeProto], durations: Mapping[str, float]) -> Iterator[str]:
    """Yields each node's name in the profile, where a nameless node has its op and a number."""
    named = {record.name for record in as_run}
    numbered: dict[str, list[str]] = {}
    for name in reversed([name for name in durations if name not in named]):
        numbered.setdefault(name.rpartition("_")[0], []).append(name)
    for record in as_run:
        yield record.name or (numbered.get(record.op_type) or [""]).pop()


def share_kernels(
    model: Model, kernels: Sequence[Kernel], types: Mapping[Value, TensorType], known: Collection[Node] = ()
) -> dict[Node, float]:
    """Returns the microseconds of the nodes behind the kernels, shared in proportion to their estimated work.

    No kernel takes in a node whose time is `known` already, or one that the runtime computes once from constants.
    """
    taken = {*known, *nodes_on_weights(model), *(anchor for kernel in kernels for anchor in kernel.anchors)}
    fused: dict[Node, list[Node]] = {}
    micros: dict[Node, float] = {}
    for kernel in kernels:
        for anchor in kernel.anchors:
            if anchor not in fused:
                fused[anchor] = _take_predecessors(anchor, taken)
        work = {node: roofline(node, model, types, _ONE_CORE) for anchor in kernel.anchors for node in fused[anchor]}
        total = fsum(work.values())
        for node, estimate in work.items():
            micros[node] = micros.get(node, 0.0) + kernel.micros * (estimate / total)
    return micros


def _take_predecessors(anchor: Node, taken: set[Node]) -> list[Node]:
    members = [anchor]
    for member in members:
        for node in member.predecessors():
            if node not in taken and is_task(node):
                taken.add(node)
                members.append(node)
    return members
