"""`POST /v1/jobs`."""

import json
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import Annotated, Any

from fastapi import APIRouter, Header, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import ValidationError
from pydantic_core import from_json

from graphmill.api import problems, uploads
from graphmill.api.access import Submitter
from graphmill.api.context import Context, Service, run_in_blob_thread
from graphmill.api.graphs import GRAPH_FORM
from graphmill.api.jobs import Wait
from graphmill.api.problems import ApiError
from graphmill.api.watcher import TooManyWaitingError
from graphmill.documents import JobDocument, JobRequest
from graphmill.engine.errors import describe_faults
from graphmill.store.errors import InvalidRequestError
from graphmill.store.submit import Submission, submit

log = logging.getLogger(__name__)
router = APIRouter(prefix="/v1/jobs", tags=["jobs"])

_FILES: dict[str, Any] = {
    **GRAPH_FORM,
    "baseline": {**GRAPH_FORM["model"], "description": "An ONNX model for the gate to compare with."},
    "baseline_data": {**GRAPH_FORM["data"], "description": "The baseline's external data."},
    "profile": {"type": "string", "format": "binary", "description": "Measured costs of the nodes."},
    "samples": {
        "type": "string",
        "format": "binary",
        "description": "Your inputs: an .npz file or, for a folder, texts or a zip file of images or recordings.",
    },
}
_OPTIONS = JobRequest.model_json_schema()["properties"]
_TEXTS = {
    "spec": {"type": "string", "description": "The job spec, as JSON text.", "examples": ['{"verify": true}']},
    "label": {**_OPTIONS["labels"], "examples": [["branch=main"]]},
    **{name: {**schema, "examples": [""]} for name, schema in _OPTIONS.items() if name not in ("spec", "labels")},
    "runs_on": {**_OPTIONS["runs_on"]["anyOf"][0], "description": _OPTIONS["runs_on"]["description"], "default": []},
}
_JSON = {
    "schema": {"$ref": "#/components/schemas/JobRequest"},
    "examples": {
        "A stored graph": {"value": {"graph_id": "9f86d081" * 8, "spec": {"input_shapes": {"x": [1, 3, 32, 32]}}}},
        "An earlier job again": {"value": {"from_job": "0f8e6d1c" * 4, "spec": {"verify": False}}},
    },
}
_IdempotencyKey = Annotated[
    str | None, Header(max_length=255, description="A retry with the same key gets the same job, not a second one.")
]


@router.post(
    "",
    status_code=202,
    openapi_extra=uploads.describe_body(_FILES | _TEXTS, [], {"application/json": _JSON}),
    responses={
        200: {"model": JobDocument, "description": "Ended within `wait`"},
        **problems.responses(404, 413, 415, 429),
    },
)
async def submit_job(
    request: Request,
    response: Response,
    service: Context,
    caller: Submitter,
    wait: Wait = 0,
    idempotency_key: _IdempotencyKey = None,
) -> JobDocument:
    """Starts a job on an uploaded `model` or folder, a stored `graph_id`, or the inputs of the job `from_job`."""
    async with _read(request, service) as submission:
        keyed = replace(submission, idempotency_key=idempotency_key or None)
        run = (
            run_in_blob_thread if keyed.graph or keyed.profile or keyed.samples or keyed.baseline else run_in_threadpool
        )
        job = await run(lambda: submit(service.store, caller.project, keyed, service.engine_version))
    log.info("job accepted", extra={"job_id": job.id, "project": caller.project, "cached": job.cached})
    with suppress(TooManyWaitingError):  # the job is accepted, so the answer must not be an error
        job = await service.watcher.wait(caller.project, job, wait, request)
    response.headers["Location"] = f"/v1/jobs/{job.id}"
    response.status_code = 200 if wait and job.ended else 202
    return job


@asynccontextmanager
async def _read(request: Request, service: Service) -> AsyncIterator[Submission]:
    match uploads.media_type(request):
        case uploads.MULTIPART:
            async with uploads.read_form(request, service, _FILES, _TEXTS) as form:
                fields: dict[str, Any] = {name: texts[0] for name, texts in form.texts.items() if texts[0].strip()}
                fields.pop("label", None)
                fields["labels"] = list(filter(None, form.texts.get("label", [])))
                fields["runs_on"] = list(filter(None, form.texts.get("runs_on", []))) or None
                if "spec" in fields:
                    fields["spec"] = _parse_json("spec", fields["spec"])
                files = form.graph(), form.file("profile"), form.file("samples")
                yield Submission(_validate(fields), *files, baseline=form.model_with_data("baseline", "baseline_data"))
        # `curl -d` sends the form content type with any body, including JSON.
        case "application/json" | "application/x-www-form-urlencoded":
            yield Submission(_validate(_parse_json("body", await uploads.read_text(request))))
        case other:
            raise ApiError("unsupported_media_type", f"send {uploads.MULTIPART} or application/json, not {other!r}")


def _parse_json(name: str, text: str) -> Any:
    try:
        value = from_json(text, allow_inf_nan=False)
        # A number such as 1e999 is read as infinity, which no database takes.
        json.dumps(value, allow_nan=False)
    except ValueError as error:
        raise InvalidRequestError(f"{name}: not valid JSON: {error}") from None
    return value


def _validate(fields: object) -> JobRequest:
    try:
        return JobRequest.model_validate(fields)
    except ValidationError as error:
        raise InvalidRequestError(describe_faults(error.errors())) from None
