"""Talks to a graphmill server."""

import hashlib
import io
import json
import os
import time
import uuid
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self, TypeVar
from urllib.parse import quote

import httpx

from graphmill.documents import GraphDocument, JobDocument, LiveRuntime, Page, Status, graph_id
from graphmill.engine.errors import GraphmillError
from graphmill.engine.formats.destination import Destination, is_inside
from graphmill.engine.formats.folders import MARKER, all_recording_names, files_of, list_files, pack, recorded_samples
from graphmill.engine.job import JobFiles
from graphmill.engine.report import Report
from graphmill.engine.report.lineage import REWRITES
from graphmill.engine.spec import JobSpec
from graphmill.retrying import backoff

T = TypeVar("T")
AnyPath = str | PathLike[str]
ByteProgress = Callable[[int, int], None]
"""Called with the bytes moved so far, and their total."""

DEFAULT_URL = "http://127.0.0.1:8000"
_RETRIED_STATUSES = (429, 502, 503, 504)


class ServerError(GraphmillError):
    """The server refused a request, or could not be reached. `status` is the HTTP status, if there was one."""

    def __init__(self, message: str, code: str = "failed", status: int | None = None, retry_after: float = 0) -> None:
        super().__init__(message)
        self.code, self.status, self.retry_after = code, status, retry_after


class Client:
    """A client for a graphmill server, which threads may share.

    A request that fails temporarily is retried for up to `retry_s` seconds. `url` and `token` default to
    `GRAPHMILL_URL` and `GRAPHMILL_TOKEN`.
    """

    def __init__(self, url: str | None = None, token: str | None = None, *, retry_s: float = 120) -> None:
        url = url or os.environ.get("GRAPHMILL_URL") or DEFAULT_URL
        token = (token or os.environ.get("GRAPHMILL_TOKEN", "")).strip()
        if not (token.isascii() and token.isprintable()):
            raise ServerError("the token contains invalid characters", "unauthorized")
        try:
            self._http = httpx.Client(
                base_url=url if "://" in url else f"http://{url}",
                headers={"Authorization": f"Bearer {token}"} if token else {},
                # The server may take long to sync a large upload.
                timeout=httpx.Timeout(900, connect=10),
            )
        except httpx.InvalidURL as error:
            raise ServerError(f"the server's URL is not valid: {error}", "unreachable") from None
        self._retry_s = retry_s
        self._inputs: dict[str, JobFiles] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def upload(self, model: AnyPath, progress: ByteProgress | None = None) -> GraphDocument:
        """Stores the model and the external data beside it, or a model's folder, unless the server has them."""
        return self._upload(files_of(Path(model)), progress)

    def _upload(self, files: JobFiles, progress: ByteProgress | None) -> GraphDocument:
        if files.data is None:
            return self._upload_model(files.model, progress)
        digests = {name: _digest(path) for name, path in files.data.items()}
        missing = self._call("POST", "/v1/graphs/missing", json={"digests": list(digests.values())})["digests"]
        stored = {name: digest for name, digest in digests.items() if digest not in missing}
        parts = [("file", name, path) for name, path in files.data.items() if name not in stored]
        path = f"/v1/graphs?name={quote(_name(files.model))}"
        return GraphDocument.model_validate(self._post_form(path, {"stored": json.dumps(stored)}, parts, progress))

    def _upload_model(self, model: Path, progress: ByteProgress | None) -> GraphDocument:
        from graphmill.engine.formats.onnx import external_files

        model_digest, data = _digest(model), external_files(model)
        id = graph_id(model_digest, {name: _digest(path) for name, path in data.items()})
        try:
            return GraphDocument.model_validate(self._call("GET", f"/v1/graphs/{id}"))
        except ServerError as error:
            if error.status != 404:
                raise
        files = [("model", _name(model), model), *(("data", name, path) for name, path in data.items())]
        return GraphDocument.model_validate(self._post_form("/v1/graphs", {}, files, progress))

    def submit(
        self,
        model: AnyPath,
        spec: JobSpec | Mapping[str, Any] | None = None,
        *,
        profile: AnyPath | None = None,
        samples: AnyPath | None = None,
        baseline: AnyPath | None = None,
        baseline_job: str | None = None,
        baseline_label: str | None = None,
        runs_on: Sequence[str] = (),
        name: str | None = None,
        labels: Sequence[str] = (),
        priority: int = 0,
        timeout_s: float | None = None,
        memory_mb: int | None = None,
        cache: bool = True,
        idempotency_key: str | None = None,
        progress: ByteProgress | None = None,
        out_dir: AnyPath | None = None,
    ) -> JobDocument:
        """Uploads the files that the server lacks and starts a job. A retry never starts a second job.

        `model` may be a folder. If the `out_dir` for its result lies within it, that is not uploaded.
        """
        given = spec.model_dump(mode="json", exclude_unset=True) if isinstance(spec, JobSpec) else dict(spec or {})
        fields = {
            "name": name or _name(Path(model)),
            "baseline_job": baseline_job,
            "baseline_label": baseline_label,
            "runs_on": [runs_on] if isinstance(runs_on, str) else list(runs_on),
            "spec": json.dumps(given),
            "label": list(labels),
            "priority": priority,
            "timeout_s": timeout_s,
            "memory_mb": memory_mb,
            "cache": cache,
        }
        inputs = files_of(Path(model), Path(out_dir) if out_dir else None)
        inputs = replace(inputs, profile=Path(profile) if profile else None, samples=Path(samples) if samples else None)
        inputs = replace(inputs, baseline=files_of(Path(baseline)) if baseline else None)
        headers = {"Idempotency-Key": quote(idempotency_key or uuid.uuid4().hex)}

        def post(samples: Path | None) -> JobDocument:
            graph = {"graph_id": self._upload(inputs, progress).id}
            graph |= {"baseline_graph": self._upload(inputs.baseline, progress).id} if inputs.baseline else {}
            files = [(key, key, path) for key, path in (("profile", inputs.profile), ("samples", samples)) if path]
            job = JobDocument.model_validate(self._post_form("/v1/jobs", graph | fields, files, None, headers))
            self._inputs[job.id] = inputs.absolute()
            return job

        with _samples_file(inputs) as packed:
            try:
                return post(packed)
            except ServerError as error:
                if error.code != "not_found":
                    raise
            return post(packed)  # `gc` removed the graph after the server had said that it has it

    def job(self, id: str) -> JobDocument:
        return JobDocument.model_validate(self._call("GET", _job_path(id)))

    def jobs(
        self,
        status: Status | None = None,
        labels: Sequence[str] = (),
        *,
        name: str | None = None,
        exact_name: str | None = None,
    ) -> Iterator[JobDocument]:
        """Yields the project's jobs, newest first. `name` is any part of a job's name."""
        filters = {"status": status, "label": list(labels), "name": name, "exact_name": exact_name}
        query: dict[str, Any] = {key: value for key, value in filters.items() if value}
        while True:
            page = Page[JobDocument].model_validate(self._call("GET", "/v1/jobs", params=query))
            yield from page.items
            if page.next_cursor is None:
                return
            query["cursor"] = page.next_cursor

    def runtimes(self) -> list[LiveRuntime]:
        """Returns the runtimes that the server's live workers have."""
        return Page[LiveRuntime].model_validate(self._call("GET", "/v1/runtimes")).items

    def wait(self, id: str, progress: Callable[[JobDocument], None] | None = None) -> JobDocument:
        """Returns the job once it has succeeded, failed or been cancelled.

        `progress` is called at each change of status or stage.
        """

        def follow() -> JobDocument | None:
            with self._http.stream("GET", f"{_job_path(id)}/events", timeout=60) as response:
                if response.status_code == 503:  # the server may only be out of event streams
                    time.sleep(1)
                    updates: Iterable[JobDocument] = [JobDocument.model_validate(_json(self._http.get(_job_path(id))))]
                else:
                    _raise_for_status(response)
                    updates = _events(response)
                try:
                    for job in updates:
                        if progress:
                            progress(job)
                        if job.ended:
                            return job
                except httpx.TransportError:
                    pass  # The server answered until just now, so retries start afresh.
            return None

        while (job := self._retry(follow)) is None:
            time.sleep(0.2)
        return job

    def cancel(self, id: str) -> JobDocument:
        return JobDocument.model_validate(self._call("POST", f"{_job_path(id)}/cancel"))

    def delete(self, id: str) -> None:
        self._call("DELETE", _job_path(id))

    def report(self, id: str, *, rewrites: bool = False) -> Report:
        """With `rewrites`, the job's long history is fetched too, which `Report.lineage` needs."""
        report = Report.model_validate(self._call("GET", f"{_job_path(id)}/report"))
        if rewrites and REWRITES in report.artifacts:
            return report.with_rewrites(json.dumps(self._call("GET", f"{_job_path(id)}/artifacts/{REWRITES}")))
        return report

    def download(
        self, id: str, out_dir: AnyPath, progress: ByteProgress | None = None, *, keep: Iterable[AnyPath] = ()
    ) -> list[Path]:
        """Saves every artifact of a succeeded job, or none. Each is checked against its digest.

        It replaces neither the job's inputs nor the models in `keep`.
        """
        job, folder = self._succeeded(id), Path(out_dir)
        if outside := [name for name in job.artifacts if not is_inside(name)]:
            raise ServerError(f"the server names an artifact outside the output folder: {outside[0]!r}", "bad_response")
        inputs = [*self._inputs_of(job, folder, job.artifacts), *(files_of(Path(path), folder) for path in keep)]
        with Destination(folder, inputs).writing() as staged:
            for name in job.artifacts:
                (staged / name).parent.mkdir(parents=True, exist_ok=True)
                self._download(f"{_job_path(id)}/artifacts/{quote(name)}", staged / name, progress, is_archive=False)
        return [folder / name for name in job.artifacts]

    def download_archive(self, id: str, path: AnyPath, progress: ByteProgress | None = None) -> Path:
        """Saves every artifact of a succeeded job as one zip file, which appears only when whole."""
        path = Path(path)
        with Destination.file(path, self._inputs_of(self._succeeded(id), path.parent, [])).writing() as staged:
            self._download(f"{_job_path(id)}/archive", staged / path.name, progress, is_archive=True)
        return path

    def _succeeded(self, id: str) -> JobDocument:
        if (job := self.job(id)).status != "succeeded":
            raise ServerError(f"job {id} has no result, because its status is {job.status}", "conflict")
        return job

    def _inputs_of(self, job: JobDocument, folder: Path, names: Sequence[str]) -> list[JobFiles]:
        """Returns a job's input files. If they were sent by another client, or have moved, their content tells."""
        if (known := self._inputs.get(job.id)) and known.model.exists():
            return [known]
        if job.graph_id.startswith(hashlib.sha256(MARKER).hexdigest()):
            return self._folder_if_input(job, folder)
        paths = {folder / name for name in (job.name, *names) if is_inside(name) and not name.endswith(".data")}
        models = [path for path in paths if os.path.isfile(path) and job.graph_id.startswith(_digest(path))]  # noqa: PTH113
        return [JobFiles(model) for model in models]

    def _folder_if_input(self, job: JobDocument, folder: Path) -> list[JobFiles]:
        names = GraphDocument.model_validate(self._call("GET", f"/v1/graphs/{job.graph_id}")).data
        files = {name: folder / name for name in names if is_inside(name) and (folder / name).is_file()}
        digests = {name: _digest(path) for name, path in files.items()} if len(files) == len(names) else {}
        return [JobFiles(folder, files)] if graph_id(job.graph_id.partition("-")[0], digests) == job.graph_id else []

    def _download(self, url: str, target: Path, progress: ByteProgress | None, *, is_archive: bool) -> None:
        def fetch() -> None:
            digest = hashlib.sha256()
            with self._http.stream("GET", url) as response:
                _raise_for_status(response)
                with target.open("wb") as file:
                    for chunk in response.iter_bytes():
                        file.write(chunk)
                        digest.update(chunk)
                        if progress:
                            progress(file.tell(), int(response.headers.get("content-length", file.tell())))
            if is_archive:
                if not zipfile.is_zipfile(target):
                    raise ServerError(f"{target.name} arrived damaged: it is not a whole zip file", "bad_response")
            # A proxy may drop or weaken the tag.
            elif "etag" in response.headers and digest.hexdigest() not in response.headers["etag"]:
                raise ServerError(f"{target.name} arrived damaged: its digest is not the one stored", "bad_response")

        self._retry(fetch)

    def _post_form(
        self,
        path: str,
        fields: Mapping[str, Any],
        files: Sequence[tuple[str, str, Path]],
        progress: ByteProgress | None,
        headers: Mapping[str, str] | None = None,
    ) -> Any:
        def post() -> Any:
            total, sent = sum(source.stat().st_size for _, _, source in files), 0

            def advance(count: int) -> None:
                nonlocal sent
                sent += count
                if progress:
                    progress(sent, total)

            parts: list[tuple[str, Any]] = [
                (field, (None, str(item)))
                for field, value in fields.items()
                for item in (value if isinstance(value, list) else [value])
                if item is not None
            ]
            with ExitStack() as stack:
                parts += [(field, (name, stack.enter_context(_Counted(file, advance)))) for field, name, file in files]
                return _json(self._http.post(path, files=parts, headers=headers))

        return self._retry(post)

    def _call(self, method: str, path: str, **options: Any) -> Any:
        return self._retry(lambda: _json(self._http.request(method, path, **options)))

    def _retry(self, request: Callable[[], T]) -> T:
        pauses = backoff(self._retry_s, first=0.5, longest=15)
        while True:
            try:
                return request()
            except httpx.TransportError as error:
                where = self._http.base_url.netloc.decode()
                failure = ServerError(f"cannot reach {where}: {error or type(error).__name__}", "unreachable")
                if "CERTIFICATE_VERIFY_FAILED" in str(error):  # waiting would not help
                    hint = "For a private certificate authority, set SSL_CERT_FILE to its certificate"
                    raise ServerError(f"{failure}. {hint}", failure.code) from None
            except ServerError as error:
                if error.status not in _RETRIED_STATUSES:
                    raise
                failure = error
            if (pause := next(pauses, None)) is None:
                raise failure
            time.sleep(min(pause + failure.retry_after, self._retry_s))


class _Counted(io.RawIOBase):
    """A file that reports how much is read from it.

    It is open only while it is being read, because a model may have thousands of files.
    """

    def __init__(self, path: Path, advance: Callable[[int], None]) -> None:
        self._path, self._advance, self._position = path, advance, 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._path.stat().st_size)[whence]
        return self._position

    def read(self, _size: int = -1) -> bytes:
        with self._path.open("rb") as file:
            file.seek(self._position)
            chunk = file.read(2**20)
        self._position += len(chunk)
        self._advance(len(chunk))
        return chunk


@contextmanager
def _samples_file(files: JobFiles) -> Iterator[Path | None]:
    """Yields the samples as one file. Those whose names matter go into a zip file, which keeps them."""
    samples = files.samples
    if samples is None or files.data is None:
        yield samples and recorded_samples(samples, files.model)
    elif samples.name not in all_recording_names(files.data) and zipfile.is_zipfile(samples):
        yield samples
    else:
        with TemporaryDirectory() as folder:
            pack(list_files(samples) if samples.is_dir() else {_name(samples): samples}, path := Path(folder, "zip"))
            yield path


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _name(path: Path) -> str:
    return (path.resolve() if path.is_dir() else path).name.encode(errors="replace").decode()


def _job_path(id: str) -> str:
    return f"/v1/jobs/{quote(id, safe='')}"


def _events(response: httpx.Response) -> Iterator[JobDocument]:
    # Not `iter_lines`, which also splits at the Unicode line separators that a job's name may hold.
    pending = b""
    for chunk in response.iter_bytes():
        *lines, pending = (pending + chunk).split(b"\n")
        yield from (JobDocument.model_validate_json(line[5:]) for line in lines if line.startswith(b"data:"))


def _json(response: httpx.Response) -> Any:
    _raise_for_status(response)
    try:
        return response.json() if response.content else None
    except ValueError:
        raise ServerError("the answer is not JSON; is this a graphmill server?", "bad_response") from None


def _raise_for_status(response: httpx.Response) -> None:
    if response.is_success:
        return
    problem = {"detail": f"the server answered {response.status_code} {response.reason_phrase}", "code": "bad_response"}
    if response.headers.get("content-type") == "application/problem+json":
        problem |= json.loads(response.read())
    wait = response.headers.get("retry-after", "")
    raise ServerError(problem["detail"], problem["code"], response.status_code, int(wait) if wait.isdecimal() else 0)
