"""Finds the external data files of a model. They must be inside the model's folder, or part of its upload."""

from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath, PureWindowsPath

from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto

from graphmill.engine.errors import InvalidGraphError
from graphmill.engine.formats.onnx.framing import LARGE_BYTES, Payload, make_token
from graphmill.engine.formats.onnx.tensors import declared_bytes
from graphmill.engine.ir.tensor import FileSpan
from graphmill.engine.job import JobFiles


def locate_external_data(model: ModelProto, files: JobFiles) -> dict[str, Path]:
    """Returns the file for each external data location that the model names."""
    locations = dict.fromkeys(_entries(tensor).get("location", "") for tensor in _external_tensors(model))
    found = {location: _locate(location, files) for location in locations}
    claimed: dict[Path, str] = {}
    for location, path in found.items():
        earlier = claimed.setdefault(path, location)
        if files.data is not None and _are_ambiguous(location, earlier, files.data):
            raise InvalidGraphError(
                f"external data {earlier!r} and {location!r} have one file name: upload each under its whole path"
            )
    return found


def attach_external_data(model: ModelProto, files: JobFiles, payloads: list[Payload]) -> None:
    """Replaces each reference to external data with a token for its bytes, or with the bytes if they are few."""
    paths = locate_external_data(model, files)
    sizes = {location: path.stat().st_size for location, path in paths.items()}
    for tensor in _external_tensors(model):
        entries = _entries(tensor)
        location = entries["location"]
        try:
            offset = int(entries.get("offset") or 0)
            length = int(entries.get("length") or 0) or declared_bytes(tensor, tensor.name)
        except ValueError:
            raise InvalidGraphError(f"tensor {tensor.name!r} has an offset or length that is not a number") from None
        if offset < 0 or length < 0 or offset + length > sizes[location]:
            raise InvalidGraphError(
                f"external data {location!r} is truncated or the wrong file: it has {sizes[location]:,} bytes, "
                f"but tensor {tensor.name!r} lies at bytes {offset:,} to {offset + length:,}"
            )
        span = FileSpan(paths[location], offset, length)
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
        tensor.raw_data = span.read() if length < LARGE_BYTES else make_token(payloads, span)


def _locate(location: str, files: JobFiles) -> Path:
    relative = _relative(location)
    if not relative.parts or "\0" in location:
        raise InvalidGraphError(f"a tensor's external data has the invalid location {location!r}")
    if PureWindowsPath(location).anchor or ".." in relative.parts:
        raise InvalidGraphError(f"external data {location!r} lies outside the model's folder")
    if files.data is not None:
        # curl and browsers send a file's name without its folder.
        path = files.data.get(location) or files.data.get(str(relative)) or files.data.get(relative.name)
        if path is None:
            raise InvalidGraphError(f"external data {location!r} is missing: upload that file together with the model")
        return path
    path = files.model.parent / relative
    if len(location) > 4096 or max(len(part.encode()) for part in relative.parts) > 255 or not path.is_file():
        raise InvalidGraphError(f"external data {location!r} is missing: it must lie beside the model")
    # In a model hub's cache, the model and its data are both links to files in another folder.
    folders = (files.model.parent.resolve(), files.model.resolve().parent)
    if not any(path.resolve().is_relative_to(folder) for folder in folders):
        raise InvalidGraphError(f"external data {location!r} is a link that leads outside the model's folder")
    return path


def _relative(location: str) -> PurePosixPath:
    return PurePosixPath(location.replace("\\", "/"))


def _are_ambiguous(first: str, second: str, uploaded: Iterable[str]) -> bool:
    """Returns whether two different locations were matched to one upload only because their file names are equal."""
    paths = _relative(first), _relative(second)
    named_in_full = all(name in uploaded or str(_relative(name)) in uploaded for name in (first, second))
    return paths[0] != paths[1] and paths[0].name == paths[1].name and not named_in_full


def _entries(tensor: TensorProto) -> dict[str, str]:
    return {entry.key: str(entry.value) for entry in tensor.external_data}


def _external_tensors(model: ModelProto) -> Iterator[TensorProto]:
    graphs = [model.graph, *(graph for info in model.training_info for graph in (info.initialization, info.algorithm))]
    tensors = [tensor for graph in graphs for tensor in _graph_tensors(graph)]
    for function in model.functions:
        tensors += [*_node_tensors(function.node), *_attribute_tensors(function.attribute_proto)]
    return (tensor for tensor in tensors if tensor.data_location == TensorProto.EXTERNAL)


def _graph_tensors(graph: GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)
    yield from _node_tensors(graph.node)


def _node_tensors(nodes: Iterable[NodeProto]) -> Iterator[TensorProto]:
    return _attribute_tensors(attribute for node in nodes for attribute in node.attribute)


def _attribute_tensors(attributes: Iterable[AttributeProto]) -> Iterator[TensorProto]:
    for attribute in attributes:
        if attribute.type in (AttributeProto.TENSOR, AttributeProto.TENSORS):
            yield from (attribute.t, *attribute.tensors)
        elif attribute.type in (AttributeProto.SPARSE_TENSOR, AttributeProto.SPARSE_TENSORS):
            for sparse in (attribute.sparse_tensor, *attribute.sparse_tensors):
                yield from (sparse.values, sparse.indices)
        elif attribute.type in (AttributeProto.GRAPH, AttributeProto.GRAPHS):
            for graph in (attribute.g, *attribute.graphs):
                yield from _graph_tensors(graph)
