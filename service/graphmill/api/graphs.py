"""Storing a graph once, to run many jobs on it."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import ValidationError

from graphmill.api import problems, uploads
from graphmill.api.access import Reader, Submitter
from graphmill.api.context import Context, GraphId, run_in_blob_thread
from graphmill.documents import Digests, GraphDocument
from graphmill.engine.errors import describe_faults
from graphmill.store import graphs
from graphmill.store.errors import InvalidRequestError

router = APIRouter(prefix="/v1/graphs", tags=["graphs"], responses=problems.responses(404))

_FILE = {"type": "string", "format": "binary"}
GRAPH_FORM: dict[str, dict[str, object]] = {
    "model": {**_FILE, "description": "The graph, in any format that graphmill reads."},
    "data": {
        "type": "array",
        "items": _FILE,
        "default": [],
        "description": "External data, named as the model refers to it.",
    },
    "file": {
        "type": "array",
        "items": _FILE,
        "default": [],
        "description": "In place of `model`: the files of a folder, each named by its path in it.",
    },
}
_STORED = {
    "stored": {
        "type": "string",
        "description": "Further files of the folder, which the project has: JSON with each path's SHA-256.",
        "examples": [""],
    }
}
_BODY = uploads.describe_body(GRAPH_FORM | _STORED, [], {"application/octet-stream": {"schema": _FILE}})
_DATA_BODY = uploads.describe_body({"data": GRAPH_FORM["data"]}, ["data"], {})
_DIGESTS = {"application/json": {"schema": {"$ref": "#/components/schemas/Digests"}}}
_DIGESTS_BODY = {"requestBody": {"required": True, "content": _DIGESTS}}
_Name = Annotated[
    str, Query(max_length=1000, description="The name of a raw body or a folder.", examples=["example.onnx"])
]


@router.post("", status_code=201, openapi_extra=_BODY, responses=problems.responses(413))
async def add_graph(
    request: Request, response: Response, service: Context, caller: Submitter, name: _Name = "model"
) -> GraphDocument:
    """Stores the graph under an id that depends only on its content. It is first read when a job or query needs it."""
    if uploads.media_type(request) == uploads.MULTIPART:
        async with uploads.read_form(request, service, GRAPH_FORM, _STORED) as form:
            if (upload := form.graph(name)) is None:
                raise InvalidRequestError("model: the form has no such file")
            graph = await run_in_blob_thread(graphs.add, service.store, caller.project, upload)
    else:
        async with uploads.read_file(request, service) as file:
            upload = graphs.GraphUpload(name, file, {})
            graph = await run_in_blob_thread(graphs.add, service.store, caller.project, upload)
    response.headers["Location"] = f"/v1/graphs/{graph.id}"
    return graph


@router.post("/missing", openapi_extra=_DIGESTS_BODY, responses=problems.responses(413))
async def find_missing_files(request: Request, service: Context, caller: Submitter) -> Digests:
    """Tells which of these files the project lacks. An upload of a folder may list the others as `stored`."""
    try:
        asked = Digests.model_validate_json(await uploads.read_text(request))
    except ValidationError as error:
        raise InvalidRequestError(describe_faults(error.errors())) from None
    return Digests(digests=await run_in_threadpool(graphs.missing, service.store, caller.project, asked.digests))


@router.post("/{graph_id}/data", status_code=201, openapi_extra=_DATA_BODY, responses=problems.responses(413))
async def add_graph_data(request: Request, service: Context, caller: Submitter, graph_id: GraphId) -> GraphDocument:
    """Stores a new graph: this one with more external data. The model need not be uploaded again."""
    await run_in_threadpool(graphs.get, service.store, caller.project, graph_id)
    async with uploads.read_form(request, service, ["data"]) as form:
        if not (data := form.external_data()):
            raise InvalidRequestError("data: the form has no such file")
        return await run_in_blob_thread(graphs.add_data, service.store, caller.project, graph_id, data)


@router.get("/{graph_id}")
def get_graph(service: Context, caller: Reader, graph_id: GraphId) -> GraphDocument:
    """Tells whether the project has this graph, so that a client can skip the upload."""
    return graphs.get(service.store, caller.project, graph_id)


@router.delete("/{graph_id}", status_code=204, responses=problems.responses(409))
def delete_graph(service: Context, caller: Submitter, graph_id: GraphId) -> None:
    """Deletes a graph that no job uses."""
    graphs.delete(service.store, caller.project, graph_id)
