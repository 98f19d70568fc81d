"""Supplies the interpreter with values for inputs and variables, from samples or from a seeded generator."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from math import prod
from pathlib import Path

import numpy as np

from graphmill.engine.errors import InvalidSpecError, LimitExceededError
from graphmill.engine.formats.graph_json.values import admits
from graphmill.engine.ir import Array, Graph, Node, Value
from graphmill.engine.ir.dtypes import NATIVE
from graphmill.engine.job import Limits
from graphmill.engine.ops import STATEFUL, Trait, has_trait, ops_with
from graphmill.engine.ops import stateful as ops
from graphmill.engine.verify.stateful.interpreter import generator_for
from graphmill.engine.workload.samples import MAX_SAMPLES, read_arrays, split_key

_COMMON_SIZES = 3


@dataclass
class Feed:
    """Supplies a node's value when called. A node of the same name gets the same value in every version of a graph."""

    sizes: Mapping[str, tuple[int, ...]]
    """The shapes that the spec gives, by value name."""
    dim: int
    """The size used for every unknown dim."""
    shape: tuple[int, ...]
    """The shape used for every value of unknown rank."""
    max_bytes: int
    seed: int = 0
    """An odd seed generates only positive numbers, so that roots and logarithms give finite results."""
    given: Mapping[str, Array] = field(default_factory=dict)

    def __call__(self, node: Node) -> Array:
        if node.name in self.given:
            return self.given[node.name]
        shape, dtype = self.shape_of(node.output), node.output.type.dtype or "float32"
        if dtype not in NATIVE or prod(shape) * 8 > self.max_bytes:
            raise ValueError(f"no {dtype} tensor of shape {list(shape)} can be generated")
        generator = generator_for(ops.variable_key(node), self.seed)
        if dtype == "bool":
            return np.full(shape, self.seed % 2 == 0) if prod(shape) == 1 else np.asarray(generator.random(shape) < 0.5)
        if "int" in dtype:
            return np.asarray(generator.integers(1, 5, shape), dtype)
        return np.asarray(generator.uniform(0.1 if self.seed % 2 else -1, 1, shape), dtype)

    def shape_of(self, value: Value) -> tuple[int, ...]:
        if value.producer is not None and value.producer.name in self.given:
            return self.given[value.producer.name].shape
        if value.name in self.sizes or value.type.shape is None:
            return self.sizes.get(value.name, self.shape)
        return tuple(dim if isinstance(dim, int) else self.dim for dim in value.type.shape)


def candidate_feeds(root: Graph, sizes: Mapping[str, tuple[int, ...]], max_bytes: int) -> Iterator[Feed]:
    """Yields feeds to try in turn. Unknown dims and ranks are taken from shapes that the graph declares elsewhere."""
    values = [value for node in root.all_nodes() for value in node.outputs if value.const is None]
    static = Counter(tuple(d for d in v.type.shape or () if isinstance(d, int)) for v in values if v.type.is_static)
    shapes = [shape for shape, _ in static.most_common(_COMMON_SIZES)]
    dims = dict.fromkeys([2, *(shape[0] for shape in shapes if shape), 1])
    supplied = [v for v in values if v.producer and has_trait(v.producer, Trait.TASKLESS) and v.name not in sizes]
    for dim in dims if any(not v.type.is_static for v in supplied) else [2]:
        for shape in [*shapes, (dim, dim), ()] if any(v.type.shape is None for v in supplied) else [()]:
            yield Feed(sizes, dim, shape, max_bytes)


def read_samples(path: Path, root: Graph, limits: Limits) -> list[dict[str, Array]]:
    """Returns the uploaded samples, each as arrays by node name.

    An array is named after an input or variable node. For several samples, the name is `<sample>/<node>`.
    """
    fed_ops = ops_with(Trait.INPUT, Trait.VARIABLE, domain=STATEFUL)
    nodes = {node.name: node for node in root.nodes if node.op in fed_ops and node.outputs}
    samples: dict[str, dict[str, Array]] = {}
    for key, array in read_arrays(path, limits).items():
        sample, name = split_key(key.removesuffix(":0") if key not in nodes else key, list(nodes))
        declared = nodes[name].output.type
        if not admits(declared, array.shape) or array.dtype.kind not in "biuf":
            raise InvalidSpecError(f"samples: {array.dtype.name}{list(array.shape)} does not fit {name!r}")
        samples.setdefault(sample, {})[name] = array.astype(declared.dtype) if declared.dtype in NATIVE else array
    if len(samples) > MAX_SAMPLES:
        raise LimitExceededError(f"samples: {len(samples):,} samples are past the limit of {MAX_SAMPLES}")
    return list(samples.values())
