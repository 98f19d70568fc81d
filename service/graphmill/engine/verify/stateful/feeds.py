"""Supplies the interpreter with values for inputs and variables, from samples or from a seeded generator."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from math import prod

import numpy as np

from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.formats.graph_json.values import admits
from graphmill.engine.ir import Array, Graph, Node, Value
from graphmill.engine.ir.dtypes import NATIVE
from graphmill.engine.job import Job
from graphmill.engine.ops import STATEFUL, Trait, has_trait, ops_with
from graphmill.engine.ops import stateful as ops
from graphmill.engine.verify.stateful.interpreter import generator_for
from graphmill.engine.workload.npz import read_npz
from graphmill.engine.workload.samples import Samples
from graphmill.engine.workload.workload import VERIFIED_SAMPLES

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


def read_samples(job: Job, root: Graph) -> list[dict[str, Array]]:
    """Returns the uploaded samples to verify on, each as arrays by the name of an input or variable node."""
    fed_ops = ops_with(Trait.INPUT, Trait.VARIABLE, domain=STATEFUL)
    types = {node.name: node.output.type for node in root.nodes if node.op in fed_ops and node.outputs}
    stored = read_npz(job, {name + port: name for port in (":0", "") for name in types})
    feeds = Samples(lambda index: stored[index].read(), range(len(stored))).draw(VERIFIED_SAMPLES).feeds()
    for feed in feeds:
        for name, array in feed.items():
            if not admits(types[name], array.shape) or array.dtype.kind not in "biuf":
                raise InvalidSpecError(f"samples: {array.dtype.name}{list(array.shape)} does not fit {name!r}")
            feed[name] = array.astype(types[name].dtype) if types[name].dtype in NATIVE else array
    return feeds
