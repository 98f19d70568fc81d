"""Builds the ONNX results of a partition: a standalone model for each part, and one model that calls all the parts."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from onnx import FunctionProto, GraphProto, ModelProto, TensorProto, TypeProto, ValueInfoProto, helper

from graphmill.engine.formats import save_model
from graphmill.engine.formats.onnx.framing import LARGE_BYTES
from graphmill.engine.formats.onnx.metadata import merge_notes
from graphmill.engine.formats.onnx.types import read_type
from graphmill.engine.formats.onnx.writer import write_function
from graphmill.engine.ir import Graph, Model, Node, Value
from graphmill.engine.ir.copying import ValueMap, copy_nodes, copy_value
from graphmill.engine.ir.model import body_records, called_functions
from graphmill.engine.ir.naming import Names
from graphmill.engine.job import Job
from graphmill.engine.ops.schemas import schema_at
from graphmill.engine.plan.partition.boundaries import BoundaryTypes
from graphmill.engine.plan.partition.partition_plan import Part
from graphmill.engine.runtime.errors import CrashError, StoppedError
from graphmill.engine.runtime.isolation.held_files import scratch_folder
from graphmill.engine.runtime.job_runtime import job_runtime

DOMAIN = "graphmill.parts"
_IR_WITH_FUNCTIONS = 8
_IR_WITH_PLAIN_CONSTANTS = 4
"""Older IR versions require every initializer to be listed as an input too."""
_READ_STASH_TYPE = ("LayerNormalization", "SimplifiedLayerNormalization")
_WHOLE_MODEL_FIELDS = {"graph", "functions", "training_info"}


def standalone_model(model: Model, part: Part, number: int, types: BoundaryTypes) -> Model:
    """Returns one part as a model, with only the weights, functions and opsets that it needs."""
    graph, mapping = Graph(f"part_{number:03}"), ValueMap()
    for value in part.inputs:
        mapping[value] = graph.add_input(copy_value(value) if value.producer is None else _typed(value, types))
    _copy_into(graph, part.constants, part.nodes, mapping)
    graph.set_outputs([mapping[value] for value in part.outputs], [_typed(value, types) for value in part.outputs])
    if (whole := model.graph.source) is not None:
        graph.source = GraphProto(doc_string=whole.doc_string or None, metadata_props=whole.metadata_props)
    fields = (model.source or ModelProto()).ListFields()
    source = ModelProto(**{field.name: content for field, content in fields if field.name not in _WHOLE_MODEL_FIELDS})
    return replace(_with_graph(model, graph), ir_version=max(model.ir_version, _IR_WITH_PLAIN_CONSTANTS), source=source)


def calling_model(model: Model, parts: Sequence[Part], types: BoundaryTypes, called: Container[int]) -> Model:
    """Returns a model that calls one local function for each part whose number is in `called`.

    The main graph keeps the nodes of the other parts. It also keeps the weights and passes them to the calls, so no
    weight is stored twice.
    """
    result = replace(
        model,
        graph=Graph(model.graph.name),
        opsets={**model.opsets, DOMAIN: 1},
        ir_version=max(model.ir_version, _IR_WITH_FUNCTIONS),
        functions=dict(model.functions),
        payloads=list(model.payloads),
    )
    root, names = result.graph, Names([*(key[1] for key in model.functions), *(n.name for n in model.graph.nodes)])
    root.source = model.graph.source
    mapping = {value: root.add_input(copy_value(value)) for value in model.graph.inputs}
    for value in model.graph.values():
        if value.home is not None and value not in mapping:
            mapping[value] = root.add_constant(copy_value(value))
        elif (node := value.produced_by("Constant")) and value.const and (_is_large(value) or value.is_output):
            mapping[value] = root.add_constant(copy_value(value))
            mapping[value].metadata = node.metadata
    for number, part in enumerate(parts):
        part.call = names.fresh(f"part_{number:03}") if part.nodes and number in called else ""
        if part.call:
            _add_call(result, part, mapping, types)
        else:
            _copy_into(root, [value for value in part.constants if value not in mapping], part.nodes, mapping)
    missing = [value for value in dict.fromkeys(model.graph.outputs) if value not in mapping]
    _copy_into(root, missing, [], mapping)
    root.set_outputs([mapping[value] for value in model.graph.outputs], list(map(copy_value, model.graph.output_slots)))
    return result


def _add_call(result: Model, part: Part, outer: ValueMap, types: BoundaryTypes) -> None:
    body, inner, members = Graph(part.call), ValueMap(), set(part.nodes)
    read = {value for node in part.nodes for value in node.reads()}
    passed = [value for value in (*part.inputs, *part.constants) if value in outer and value in read]
    produced = [value for value in part.outputs if value.producer in members]
    produced = produced or [value for value in part.nodes[-1].outputs if value.name]
    inner.update((value, body.add_input(Value(value.name))) for value in passed)
    _copy_into(body, [value for value in part.constants if value not in outer and value in read], part.nodes, inner)
    body.set_outputs([inner[value] for value in produced])
    function = write_function(_with_graph(result, body), DOMAIN, part.call)
    _spell_out_defaults(function)
    result.functions[DOMAIN, part.call, ""] = function
    outer.update((value, _typed(value, types)) for value in produced)
    result.graph.add(
        Node(part.call, part.call, map(outer.__getitem__, passed), map(outer.__getitem__, produced), {}, DOMAIN)
    )


def _spell_out_defaults(function: FunctionProto) -> None:
    """Writes the `stash_type` that a normalization leaves out.

    ONNX Runtime does not fill in defaults before it infers a function's types. Its own versions of these ops then read
    the missing attribute, which ends the process.
    """
    for (domain, op, _), record in body_records(function):
        if not domain and op in _READ_STASH_TYPE and all(given.name != "stash_type" for given in record.attribute):
            record.attribute.append(helper.make_attribute("stash_type", TensorProto.FLOAT))


def _copy_into(graph: Graph, constants: Sequence[Value], nodes: Iterable[Node], mapping: ValueMap) -> None:
    mapping.update((value, graph.add_constant(copy_value(value))) for value in constants if value.producer is None)
    for copy in copy_nodes([*(value.producer for value in constants if value.producer), *nodes], mapping):
        graph.add(copy)


def _with_graph(model: Model, graph: Graph) -> Model:
    """Returns the model with another graph, and with only the functions and opsets that this graph uses.

    The standard opset always stays, because runtimes expect it.
    """
    functions = {key: model.functions[key] for key in called_functions(model, graph.all_nodes())}
    domains = {"", *(node.domain for node in graph.all_nodes())}
    domains.update(key[0] for function in functions.values() for key, _ in body_records(function))
    opsets = {domain: version for domain, version in model.opsets.items() if domain in domains}
    return replace(model, graph=graph, functions=functions, opsets=opsets)


def _typed(value: Value, types: BoundaryTypes) -> Value:
    """Returns a detached copy of a value, with the type that it has on a part's boundary.

    If inference found no type, as may happen for a graph input or output, the declared type is used.
    """
    record = types.on_boundary(value)
    if record is None or not record.ByteSize():
        record = TypeProto() if value.source is None else value.source.type
    copy = Value(value.name, read_type(record))
    copy.source, copy.quantization = ValueInfoProto(type=record), value.quantization
    if value.source is not None:
        merge_notes(value.source, copy.source)
        _copy_denotations(value.source.type, copy.source.type)
    return copy


def _copy_denotations(declared: TypeProto, target: TypeProto) -> None:
    """Copies what a type and its dims stand for, such as `IMAGE` and `DATA_BATCH`."""
    dims = declared.tensor_type.shape.dim, target.tensor_type.shape.dim
    for source, copy in [(declared, target), *(zip(*dims, strict=True) if len(dims[0]) == len(dims[1]) else ())]:
        if source.denotation:
            copy.denotation = source.denotation


def _is_large(value: Value) -> bool:
    return value.const is not None and value.const.nbytes >= LARGE_BYTES


def refused_calls(job: Job, model: Model, parts: Sequence[Part], types: BoundaryTypes) -> dict[int, str]:
    """Returns ONNX Runtime's error for each part that it refuses as a function, by the part's number.

    It infers types more strictly there, and refuses some of its own ops, such as QEmbedLayerNormalization. If it does
    not load the model even without any function, the parts are not to blame, and none is returned.
    """

    def load_error(called: Container[int]) -> str | None:
        with scratch_folder(job.scratch) as folder:
            path = save_model(calling_model(model, parts, types, called), Path(folder), "partitioned")[0]
            try:
                return next((refusal.reason for refusal in job_runtime(job).refusals(path)), None)
            except StoppedError as error:  # running out of time or memory says nothing about the model
                return str(error) if isinstance(error, CrashError) else None

    refused: dict[int, str] = {}
    pending = [range(len(parts))] if job.spec.verify or _has_nonstandard_ops(model) else []
    while pending:
        numbers = pending.pop()
        if (error := load_error(numbers)) is None:
            continue
        if len(numbers) == len(parts) and load_error(()) is not None:
            break
        if len(numbers) == 1:
            refused[numbers[0]] = error
        else:
            pending += [numbers[len(numbers) // 2 :], numbers[: len(numbers) // 2]]
    return refused


def _has_nonstandard_ops(model: Model) -> bool:
    keys = {(node.domain, node.op, node.overload) for node in model.graph.all_nodes()}
    keys.update(key for function in model.functions.values() for key, _ in body_records(function))
    return any(
        schema_at(op, model.opsets.get(domain, 0), domain) is None for domain, op, _ in keys - model.functions.keys()
    )
