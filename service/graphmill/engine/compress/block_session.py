"""Runs the blocks of a model, and after a disturbance only those that it reaches. This runs in the subprocess."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from graphmill.engine.accuracy.measuring import Check, measure
from graphmill.engine.accuracy.metrics import Array, SampleLoss
from graphmill.engine.runtime.protocol import Description, Runtime, Session, Settings, Values


class Ports(NamedTuple):
    inputs: frozenset[str]
    outputs: Sequence[str]


class BlockSession(Session):
    def __init__(self, sessions: Sequence[Session], ports: Sequence[Ports]) -> None:
        self._blocks = list(zip(sessions, ports, strict=True))
        self._passed = frozenset().union(*(one.inputs for one in ports))
        self._feed: Values = {}
        self._held: Values = {}
        self._disturbances: Values = {}
        self._weights: dict[str, Array] = {}

    def run(self, feed: Mapping[str, Any], outputs: Sequence[str] | None = None) -> Values:
        return self.hold(dict(feed), outputs or (), ())

    def hold(self, feed: Values, returned: Sequence[str], kept: Sequence[str]) -> Values:
        """Runs a sample, and stores the tensors between the blocks and the `kept` outputs for the next experiments."""
        self._held, self._weights = {}, {}
        found = self._after(feed, [*kept, *returned])
        self._feed, self._held = feed, {name: found[name] for name in found.keys() & {*self._passed, *kept}}
        return {name: found[name] for name in returned}

    def disturb(self, name: str, array: Array, exits: Sequence[str]) -> float:
        """Adds an input to the next `measure`. Returns how far it alone moves the tensors that leave its block."""
        self._disturbances[name] = array
        if not exits:
            return 1
        session, ports = next(block for block in self._blocks if name in block[1].inputs)
        found = session.run(_chosen(self._held, ports.inputs) | {name: array}, exits)
        return sum(self._change(exit, found[exit]) for exit in exits)

    def measure(self, checks: Sequence[Check]) -> dict[str, SampleLoss]:
        """Measures what all disturbances since the last call do together to the outputs on the held sample."""
        changed, self._disturbances = self._disturbances, {}
        outputs = self._after(changed, [check.part.output for check in checks])
        return measure(self._feed, self._held, outputs, None, checks)

    def _after(self, changed: Values, outputs: Collection[str]) -> Values:
        """Runs the blocks that changed values reach. If nothing is held, that is all of them."""
        values, stale, wanted = self._held | changed, set(changed), {*self._passed, *outputs}
        for session, ports in self._blocks:
            names = [name for name in ports.outputs if name in wanted]
            if names and not (stale.isdisjoint(ports.inputs) and all(name in values for name in names)):
                values |= session.run(_chosen(values, ports.inputs), names)
                stale.update(names)
        return values

    def _change(self, name: str, after: Array) -> float:
        if (before := self._held[name]).shape != after.shape:
            return 1
        with np.errstate(all="ignore"):
            if name not in self._weights:
                self._weights[name] = _weights_of_errors(before)
            errors = np.square((after - before).astype("float32", copy=False)) * self._weights[name]
            total = errors.sum()
            return float(total if np.isfinite(total) else errors[np.isfinite(errors)].sum())


@dataclass(frozen=True)
class BlockRuntime(Runtime):
    """Opens the files of the `earlier` blocks and the last one's in another runtime, as one session."""

    runtime: Runtime
    earlier: Sequence[Path]
    ports: Sequence[Ports]

    def describe(self) -> Description:
        return self.runtime.describe()

    def open(self, model: Path, settings: Settings) -> Session:
        return BlockSession([self.runtime.open(path, settings) for path in (*self.earlier, model)], self.ports)


def _chosen(values: Values, names: Collection[str]) -> Values:
    return {name: values[name] for name in names if name in values}


def _weights_of_errors(tensor: Array) -> Array:
    """Returns the factors that make squared errors a share of the tensor's energy.

    A few tokens or channels may be far louder than the others, and later layers scale them down. So do these factors.
    """
    energy = np.nan_to_num(np.square(tensor, dtype="float32"), posinf=0)
    weights = np.ones((1,) * tensor.ndim, "float32")
    for axis in (axis for axis, size in enumerate(tensor.shape) if size > 1 and tensor.size):
        means = (energy * weights).mean(tuple(other for other in range(tensor.ndim) if other != axis), keepdims=True)
        typical = np.median(means) or means.mean() or 1
        weights = weights * (typical / means.clip(typical))
    return np.asarray(weights / ((energy * weights).sum() or 1))
