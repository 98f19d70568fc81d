"""A session of the float model in which any weight can be replaced, and any activation read or disturbed.

It shows what each layer's error does to the outputs, without loading a model for each layer.
"""

import weakref
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp

import numpy as np

from graphmill.engine.accuracy.measuring import Check
from graphmill.engine.accuracy.metrics import SampleLoss
from graphmill.engine.compress.block_session import BlockRuntime, BlockSession, Ports
from graphmill.engine.compress.blocks import Blocks
from graphmill.engine.compress.editing import Editor, graph_of
from graphmill.engine.ir import Array, Model, Node, Tensor, TensorType, Value
from graphmill.engine.ir.naming import Names
from graphmill.engine.rules.widening import cast_to
from graphmill.engine.runtime.cores import usable_cores
from graphmill.engine.runtime.errors import RunError, StoppedError
from graphmill.engine.runtime.isolation.held_files import scratch_folder
from graphmill.engine.runtime.job_runtime import JobRuntime
from graphmill.engine.runtime.linked_file import save_linked
from graphmill.engine.runtime.protocol import Settings, Values
from graphmill.engine.runtime.runner import Runner

_ANY_FLOATS = TensorType("float32")
_FIRST_IR_WITH_DEFAULTS = 4
_MOST_THREADS = 4
"""Each block has threads of its own, and a deep model has hundreds of blocks."""
_NAME = "the model that measures each layer"


def can_observe(value: Value) -> bool:
    """Checks whether a value can be made an output of the model. One inside a Loop or a Scan cannot."""
    graph = graph_of(value)
    while graph.parent is not None and graph.parent.is_op("If"):
        graph = graph_of(graph.parent)
    return graph.parent is None


class Observer:
    def __init__(
        self,
        model: Model,
        weights: Collection[Value],
        read: Iterable[Value],
        disturbed: Iterable[Value],
        on: JobRuntime,
    ) -> None:
        self._editor = editor = Editor(model)
        self._names, self._disturbed = Names.of(editor.model.graph), dict[Value, Value]()
        editor.model.ir_version = max(model.ir_version, _FIRST_IR_WITH_DEFAULTS)
        readers = {value: list(editor.values[value].uses) for value in disturbed if can_observe(value)}
        blocks = Blocks(editor.model.graph, map(editor.values.__getitem__, weights))
        self.exits = {value: blocks.exits(editor.values[value]) for value in (*weights, *readers)}
        """The tensors by which a change of each weight or activation leaves its block."""
        self._passed_on = {exit for exits in self.exits.values() for exit in exits if blocks.is_passed_on(exit)}
        self.block_count = blocks.count
        self._outputs = {value: self._expose(editor.values[value]) for value in read if can_observe(value)}
        self._inputs = {value: self._make_replaceable(editor.values[value]) for value in weights}
        """The name of the optional input that replaces each weight, or that is added to each activation."""
        self._inputs |= {value: self._make_disturbable(editor.values[value], uses) for value, uses in readers.items()}
        whole = editor.finish()
        try:
            self._session = _open(blocks.models(whole), on)
        except StoppedError:
            raise
        except RunError:  # a runtime may not take external data everywhere, or an input of unknown rank
            self._session, self.exits = _open([whole], on), dict.fromkeys(self.exits, frozenset())

    def observe(
        self, feed: Values, values: Sequence[Value] | None = None, checks: Sequence[Check] = ()
    ) -> dict[Value, Array]:
        """Returns the values, by default all that can be read, that this feed computes and that are not empty.

        The next experiments are on this feed, and can `measure` these checks.
        """
        names = {value: self._outputs[value] for value in (self._outputs if values is None else values)}
        found = self._session.apply(BlockSession.hold, feed, [*names.values()], [one.part.output for one in checks])
        return {value: found[name] for value, name in names.items() if found[name].size}

    def disturb(self, value: Value, array: Array, *, is_alone: bool) -> float:
        """Replaces a weight, or adds to an activation, for the next `measure`. Returns how far its block then errs."""
        exits = [] if is_alone else sorted(self._exit_name(exit) for exit in self.exits[value] & self._passed_on)
        return self._session.apply(BlockSession.disturb, self._inputs[value], array, exits)

    def measure(self, checks: Sequence[Check]) -> dict[str, SampleLoss]:
        return self._session.apply(BlockSession.measure, checks)

    def _exit_name(self, exit: Value) -> str:
        return self._disturbed.get(exit, exit).name

    def _add_input(self, default: Tensor, type: TensorType) -> Value:
        added = self._editor.model.graph.add_input(Value(self._names.fresh("experiment"), type))
        added.default = default
        return added

    def _make_replaceable(self, weight: Value) -> str:
        assert weight.const is not None
        replacement = self._add_input(weight.const, weight.const.type)
        graph_of(weight).replace_uses(weight, replacement)
        if weight.home is not None:
            weight.home.remove_constant(weight)
        return replacement.name

    def _make_disturbable(self, value: Value, readers: list[tuple[Node, int]]) -> str:
        noise, graph = self._add_input(Tensor.of(np.zeros((), "float32")), _ANY_FLOATS), graph_of(value)
        self._editor.rewrite.begin(graph, None)
        self._disturbed[value] = disturbed = self._editor.rewrite.op("Add", value, noise)
        for reader, port in readers:
            graph.set_input(reader, port, disturbed)
        return noise.name

    def _expose(self, value: Value) -> str:
        """Adds an output for the value, and returns its name. The other branch of an If gives an empty tensor."""
        graph = graph_of(value)
        while (parent := graph.parent) is not None:
            for branch in parent.subgraphs.values():
                self._add_output(branch.sink, value if branch is graph else None)
            value, graph = Value(self._names.fresh("exposed")), graph_of(parent)
            value.producer, value.port = parent, len(parent.outputs)
            parent.outputs.append(value)
        return self._add_output(graph.sink, value)

    def _add_output(self, sink: Node, value: Value | None) -> str:
        graph, rewrite = graph_of(sink), self._editor.rewrite
        rewrite.begin(graph, None)
        output = rewrite.op(
            "Identity", cast_to(rewrite, value, "float32") if value else rewrite.constant([], "float32")
        )
        graph.set_outputs([*graph.outputs, output], [*graph.output_slots, Value(output.name, _ANY_FLOATS)])
        return output.name


def _open(blocks: Sequence[Model], on: JobRuntime) -> Runner:
    folder = scratch_folder(on.scratch)
    earlier = [save_linked(block, Path(mkdtemp(dir=folder.name))).absolute() for block in blocks[:-1]]
    ports = [
        Ports(frozenset(value.name for value in one.graph.inputs), [slot.name for slot in one.graph.output_slots])
        for one in blocks
    ]
    settings = Settings(threads=min(usable_cores(), _MOST_THREADS) if earlier else 0)
    session = replace(on, runtime=BlockRuntime(on.runtime, earlier, ports)).open(blocks[-1], _NAME, settings)
    weakref.finalize(session, folder.cleanup)
    return session
