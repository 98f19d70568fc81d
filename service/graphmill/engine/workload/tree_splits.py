"""Finds the values at which tree ensembles split, in terms of the graph inputs that feed them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from graphmill.engine.ir import Array, Model, Node, Value

_ENSEMBLES = ("TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor")
_INVERSES = {"Add": np.subtract, "Sub": np.add, "Mul": np.divide, "Div": np.multiply}
_SHARE_ON_THRESHOLD = 0.1


@dataclass(frozen=True)
class Splits:
    """Thresholds, and for each the feature that is compared with it. A feature is a position on the last axis."""

    features: Array
    thresholds: Array

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        """Returns values on and to both sides of the thresholds. A feature that has none borrows those of others."""
        width = shape[-1] if shape else 1
        order = np.argsort(self.features, kind="stable")
        bounds = np.searchsorted(self.features[order], np.arange(width + 1))
        # If there are more features than positions, ops on the way have rearranged them.
        own = (np.diff(bounds) > 0) & (self.features.max() < width)
        low, high = np.where(own, bounds[:-1], 0), np.where(own, bounds[1:], len(order))
        centres = self.thresholds[order][rng.integers(low, high, shape or (1,))].reshape(shape)
        steps = rng.normal(size=shape) * (np.abs(centres) + 1) * 10 ** rng.uniform(-3, 0, shape)
        return np.asarray(centres + steps * (rng.random(shape) > _SHARE_ON_THRESHOLD))


def tree_splits(model: Model) -> dict[Value, Splits]:
    """Returns the splits that each input reaches. Scaling by constants is undone, and other ops are looked through."""
    found: dict[Value, list[Splits]] = {}
    for node in model.graph.all_nodes():
        if node.op in _ENSEMBLES and node.inputs and (splits := _splits_of(node)):
            for source, reached in _trace_back(node.inputs[0], splits):
                found.setdefault(source, []).append(reached)
    return {
        source: Splits(np.concatenate([s.features for s in parts]), np.concatenate([s.thresholds for s in parts]))
        for source, parts in found.items()
    }


def _splits_of(node: Node) -> Splits | None:
    attrs = node.attrs
    tensor = attrs.get("nodes_splits") or attrs.get("nodes_values_as_tensor")
    thresholds = np.asarray(tensor.numpy() if tensor else attrs.get("nodes_values", ()), "float64").ravel()
    features, modes = np.asarray(attrs.get("nodes_featureids", ()), "int64"), attrs.get("nodes_modes", ())
    if len(features) != len(thresholds):
        return None
    used = np.isfinite(thresholds)
    if node.op != "TreeEnsemble" and len(modes) == len(used):  # the older ops list their leaves among the nodes
        used &= np.asarray(modes) != "LEAF"
    return Splits(features[used], thresholds[used]) if used.any() else None


def _trace_back(start: Value, splits: Splits) -> Iterator[tuple[Value, Splits]]:
    seen, pending = {start}, [(start, splits)]
    while pending:
        value, splits = pending.pop()
        if value.producer is None:
            yield value, splits
            continue
        fresh = [source for source in value.producer.inputs if source.const is None and source not in seen]
        seen.update(fresh)
        before = _before(value.producer, splits)
        pending += [(source, before) for source in fresh]


def _before(node: Node, splits: Splits) -> Splits:
    """Returns the splits in terms of the node's input, if the node only scales or shifts it."""

    def by_feature(numbers: object) -> Array:
        flat = np.asarray(numbers, "float64").ravel()
        return flat[splits.features % flat.size] if flat.size else np.asarray(np.nan)

    thresholds = splits.thresholds
    with np.errstate(all="ignore"):
        if node.op == "Scaler":
            thresholds = thresholds / by_feature(node.attrs.get("scale", 1)) + by_feature(node.attrs.get("offset", 0))
        elif node.is_op(*_INVERSES):
            operands = node.inputs[::-1] if node.is_op("Add", "Mul") else node.inputs[1:]
            if constant := next((value.const for value in operands if value.const is not None), None):
                thresholds = _INVERSES[node.op](thresholds, by_feature(constant.numpy()))
    return Splits(splits.features, np.where(np.isfinite(thresholds), thresholds, splits.thresholds))
