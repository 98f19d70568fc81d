"""Estimates the time of a node from its FLOPs and the bytes that it moves."""

from collections.abc import Mapping

from graphmill.engine.cost.flops import expanded_flops
from graphmill.engine.ir import Model, Node, TensorType, Value
from graphmill.engine.ops import Trait, has_trait, ops_with
from graphmill.engine.spec.schedule import DeviceSpec

_TOUCH_NO_ELEMENTS = ops_with(Trait.VIEW, Trait.IDENTITY, Trait.READS_SHAPE_ONLY)
_WORK_THAT_FILLS = 0.8
"""A task fills the device if at least this part of its time is work, which is four times its launch."""


def roofline(node: Node, model: Model, types: Mapping[Value, TensorType], device: DeviceSpec) -> float:
    """Returns the microseconds of a launch, plus those of computing or of moving data, whichever takes longer.

    A tensor of unknown size counts as empty.
    """
    return device.launch_us + _work_us(node, model, types, device)


def device_share(node: Node, model: Model, types: Mapping[Value, TensorType], device: DeviceSpec) -> float:
    """Estimates the share of the device that a node fills while it runs, from 0 to 1.

    Only a launch leaves the device to other tasks, so the share grows with the part of the time that is work.
    """
    work = _work_us(node, model, types, device)
    return min(work / (work + device.launch_us) / _WORK_THAT_FILLS, 1.0) if work else 0.0


def _work_us(node: Node, model: Model, types: Mapping[Value, TensorType], device: DeviceSpec) -> float:
    counts = sum(filter(None, expanded_flops(node, model, types))), _bytes_moved(node, types)
    flops, moved = (min(count, 10**100) for count in counts)
    return max(flops / device.flops, moved / device.bandwidth) * 1e6


def _bytes_moved(node: Node, types: Mapping[Value, TensorType]) -> int:
    if node.domain == "" and node.op in _TOUCH_NO_ELEMENTS:
        return 0
    written = sum(types.get(value, value.type).nbytes or 0 for value in node.outputs)
    if node.domain == "" and has_trait(node, Trait.INDEXING):  # it reads only the elements that it writes
        return 2 * written
    return written + sum(types.get(value, value.type).nbytes or 0 for value in dict.fromkeys(node.inputs))
