"""The JSON documents that the server and the client exchange."""

import hashlib
import json
from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints

from graphmill.engine.spec import JobSpec
from graphmill.engine.spec.target import InstalledRuntime, Tag

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
UNFINISHED: tuple[Status, ...] = ("queued", "running")
MAX_PRIORITY = 100
Label = Annotated[str, StringConstraints(min_length=1, max_length=200)]
Digest = Annotated[str, StringConstraints(pattern="^[0-9a-f]{64}$")]
Item = TypeVar("Item")


def graph_id(model: str, data: Mapping[str, str]) -> str:
    """A graph's id, from the SHA-256 of its model and of each external-data file by name."""
    if not data:
        return model
    return f"{model}-{hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()}"


class Document(BaseModel):
    """Unknown fields are ignored, so that an older client can talk to a newer server."""

    model_config = ConfigDict(use_attribute_docstrings=True)


class JobRequest(Document):
    """A job on a graph that the server already has."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    graph_id: str | None = None
    """A stored graph."""
    from_job: str | None = None
    """An earlier job, whose graph, profile, samples, baseline, name, tags and spec are used unless given here."""
    profile_from: str | None = None
    """An earlier job whose profile is used, unless one is uploaded."""
    samples_from: str | None = None
    """An earlier job whose samples are used, unless some are uploaded."""
    baseline_graph: str | None = None
    """A stored graph or folder for the gate to compare with."""
    baseline_job: str | None = None
    """An earlier job whose result the gate compares with."""
    baseline_label: Label | None = None
    """Takes as `baseline_job` the newest job with this label and this job's name, of those without a failed gate."""
    runs_on: list[Tag] | None = Field(default=None, max_length=8)
    """The job runs only on a worker that has all of these tags."""
    spec: Annotated[
        dict[str, Any] | None, BeforeValidator(lambda spec: spec, json_schema_input_type=JobSpec | None)
    ] = None
    name: Annotated[str, StringConstraints(max_length=1000)] | None = None
    """Shown in lists. The model's file name by default."""
    labels: list[Label] = Field(default=[], max_length=32)
    """Text to find the job by, such as `branch=main`."""
    priority: int = Field(default=0, ge=-MAX_PRIORITY, le=MAX_PRIORITY)
    """Higher runs sooner than the project's other jobs."""
    timeout_s: float | None = Field(default=None, gt=0, le=1e7)
    """Seconds for each try. The worker's own limit also holds."""
    memory_mb: int | None = Field(default=None, gt=0, le=2**30)
    """MiB of memory, without mapped files. The worker's own limit also holds."""
    cache: bool = True
    """False does the work even if the result is known."""


class JobError(Document):
    """Why a job failed."""

    code: str
    message: str


class Headline(Document):
    """The main figures of a job's result. Those that the job did not measure are null."""

    fits: bool | None = None
    """Whether the result fits its target."""
    result_bytes: int | None = None
    """The size of the resulting model with its external data, or of the resulting folder."""
    time_ms: float | None = None
    """The time of one run, from the gate, the benchmark or compression."""
    time_ratio: float | None = None
    """That time divided by the baseline's or, without a gate, the original's."""
    runtime: str | None = None
    """The runtime that was timed, with its version."""
    device: str | None = None
    """The CPU or other device that was timed."""
    accuracy: float | None = None
    accuracy_metric: str | None = None
    """What `accuracy` is: the user's metric by its name, or else `top1`, `kl` or `cosine` against the original."""


class JobDocument(Headline):
    """A job and how far it has come."""

    id: str
    status: Status
    stage: str | None
    """What a running job is doing, or what a queued job is waiting for besides a slot."""
    error: JobError | None
    artifacts: list[str]
    """Names of the result files."""
    name: str
    graph_id: str
    spec: dict[str, Any]
    """As it was submitted."""
    has_profile: bool
    has_samples: bool
    labels: list[str]
    priority: int
    runs_on: list[str] = []
    worker: str | None = None
    """The id of the last worker that took the job."""
    baseline_graph: str | None = None
    """The stored graph that the gate compares with. Null if that is the job's input."""
    baseline_job: str | None = None
    """The job whose result that graph is."""
    gate_passed: bool | None = None
    """Null without a gate. A job whose gate failed has still succeeded."""
    cached: bool
    """The result is that of an earlier job with the same inputs."""
    attempts: int
    verdict: str | None
    """The report's `verification.status`."""
    warnings: int | None = None
    """The number of `warnings` in the report. Null if there is no report, or it has no such list."""
    nodes_before: int | None
    nodes_after: int | None
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None

    @property
    def ended(self) -> bool:
        return self.status not in UNFINISHED


class GraphDocument(Document):
    """A stored model with its external data, or a stored folder."""

    id: str
    """The model's SHA-256, with a suffix if it has external data."""
    name: str
    bytes: int
    data: list[str]
    """Names of the external-data files, or the paths of all files of a folder."""
    created_at: datetime


class Digests(Document):
    """Files, each by the SHA-256 of its content."""

    digests: list[Digest] = Field(max_length=10_000)


class Page(Document, Generic[Item]):
    """Part of a list."""

    items: list[Item]
    next_cursor: str | None
    """Pass as `cursor` for the next page. Null on the last."""


class Abilities(Document):
    """What a worker announces."""

    tags: list[str] = []
    cpu: str | None = None
    runtimes: list[InstalledRuntime] = []


class LiveRuntime(InstalledRuntime):
    """A runtime, in one version and on one kind of device, that live workers have."""

    workers: int
    tags: list[str]
    """The tags of any of these workers."""


class Worker(Abilities):
    """A live worker process."""

    id: str
    host: str
    """Empty except for the operator's token."""
    pid: int
    slots: int
    running: int
    draining: bool
    engine_version: str
    started_at: datetime
    seen_at: datetime


class Problem(Document):
    """An error, as in RFC 9457."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    code: str
    """Stable, for programs."""
