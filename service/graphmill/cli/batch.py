"""Submits many models to a server at once, and shows the progress of each."""

import json
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

from graphmill.cli import exits
from graphmill.cli.summaries import Summaries
from graphmill.cli.terminal import print_summary
from graphmill.client import Client, ServerError
from graphmill.documents import JobDocument, JobError
from graphmill.engine.errors import GraphmillError
from graphmill.engine.formats.destination import Destination
from graphmill.engine.formats.detect import detect_format
from graphmill.engine.formats.folders import FOLDER_FORMAT, files_of
from graphmill.engine.formats.work_folders import cleaning_up_on_signals
from graphmill.engine.report import Report
from graphmill.engine.report.for_ci import Outcome
from graphmill.engine.report.text import printable

_AT_ONCE = 8


@dataclass
class _Entry:
    model: Path
    out: Path | None
    bar: TaskID
    job: JobDocument | None = None
    report: Report | None = None
    error: JobError | None = None
    waiting: str | None = None
    """What the user was last told that the job waits for."""

    @property
    def outcome(self) -> Outcome:
        error = self.error.message if self.error and self.error.code != exits.GateError.code else None
        return Outcome(str(self.model), self.report, error)


@dataclass
class Batch:
    """`options` are those of `Client.submit`. Without `out`, nothing is downloaded."""

    client: Client
    models: Sequence[Path]
    options: Mapping[str, Any]
    out: Path | None
    wait: bool
    archive: bool
    strict: bool
    as_json: bool
    summaries: Summaries

    def __post_init__(self) -> None:
        self._server_error: ServerError | None = None
        self._bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TextColumn("{task.fields[doing]}", markup=False),
            TimeElapsedColumn(),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=sys.stdout.isatty(),
            disable=not sys.stderr.isatty(),
        )

    def run(self) -> int:
        """Returns the exit status: the highest of any model."""
        entries = [
            _Entry(model, out, self._bars.add_task(printable(str(model)), visible=False, doing=""))
            for model, out in zip(self.models, _folders(self.models, self.out), strict=True)
        ]
        with cleaning_up_on_signals(), self._bars:
            # All are queued before any is waited for, so that a large farm is kept busy.
            list(self._each(self._submit, entries))
            for entry in self._each(self._collect, entries):
                self._print(entry)
        self.summaries.write([entry.outcome for entry in entries])
        return max(exits.status_for(entry.error.code) if entry.error else 0 for entry in entries)

    def _each(self, step: Callable[[_Entry], None], entries: Sequence[_Entry]) -> Iterator[_Entry]:
        """Yields the entries as they are done. Daemon threads, unlike a pool's, let Ctrl-C end the command at once."""
        todo, done = iter(entries), SimpleQueue[_Entry | Exception]()

        def work() -> None:
            for entry in todo:
                try:
                    done.put(self._attempt(step, entry))
                except Exception as error:
                    done.put(error)

        for _ in range(min(_AT_ONCE, len(entries))):
            threading.Thread(target=work, daemon=True).start()
        for _ in entries:
            if isinstance(outcome := done.get(), Exception):
                raise outcome
            yield outcome

    def _attempt(self, step: Callable[[_Entry], None], entry: _Entry) -> _Entry:
        if entry.error:
            return entry
        try:
            # After one model has found the server unreachable, the others do not wait for it again.
            if self._server_error:
                raise self._server_error
            step(entry)
        except (GraphmillError, OSError) as error:
            entry.error = JobError(code=exits.code_of(error), message=exits.describe(error))
            if isinstance(error, ServerError) and error.code == "unreachable":
                self._server_error = error
        self._bars.update(entry.bar, visible=False)
        return entry

    def _show(self, entry: _Entry, doing: str, done: int = 0, total: int | None = None) -> None:
        self._bars.update(entry.bar, visible=True, doing=doing, completed=done, total=total)

    def _submit(self, entry: _Entry) -> None:
        if entry.out and self.wait and not self.archive:
            files = files_of(entry.model, self.out)
            format = FOLDER_FORMAT if files.data else self.options["spec"].get("format") or detect_format(entry.model)
            baseline = self.options["baseline"]
            Destination(entry.out, [replace(files, baseline=baseline and files_of(baseline))]).check_early(format)
        self._show(entry, "hashing")
        entry.job = self.client.submit(
            entry.model, **self.options, out_dir=self.out, progress=partial(self._show, entry, "uploading")
        )
        self._follow(entry, entry.job)

    def _follow(self, entry: _Entry, job: JobDocument) -> None:
        """A build's log has no progress bars, and must show why a job may never start."""
        self._show(entry, job.stage or job.status)
        if job.status == "queued" and job.stage and job.stage != entry.waiting:
            print(printable(f"{entry.model}: job {job.id} is {job.stage}"), file=sys.stderr)
            entry.waiting = job.stage

    def _collect(self, entry: _Entry) -> None:
        if not (self.wait and entry.job):
            return
        job = entry.job = self.client.wait(entry.job.id, partial(self._follow, entry))
        if job.status != "succeeded":
            entry.error = job.error or JobError(code=job.status, message=f"the job was {job.status}")
            return
        if entry.out:
            progress = partial(self._show, entry, "downloading")
            if self.archive:
                self.client.download_archive(job.id, entry.out / "artifacts.zip", progress)
            else:
                self.client.download(job.id, entry.out, progress, keep=self.models)
        if self.strict or not self.as_json or job.gate_passed is False or self.summaries.are_wanted:
            entry.report = self.client.report(job.id)
            exits.require_accepted(entry.report, strict=self.strict)

    def _print(self, entry: _Entry) -> None:
        job, error = entry.job, entry.error
        succeeded = job is not None and job.status == "succeeded" and (error is None or entry.report is not None)
        if self.as_json:
            line = {
                **(job.model_dump(mode="json") if job else {"status": "failed"}),
                "model": str(entry.model),
                "out_dir": str(entry.out) if entry.out and self.wait and succeeded else None,
                "error": error and error.model_dump(),
            }
            print(json.dumps(line), flush=True)
        elif error:
            message = self.options["spec"].naming_flags(error.message)
            which = f" (job {job.id})" if job else ""
            if entry.report and error.code == exits.GateError.code:
                print_summary(entry.report, entry.out)
            print(printable(f"error: {entry.model}: {message}{which}"), file=sys.stderr)
        elif job:
            print(printable(f"{entry.model}: job {job.id} {job.status}{', cached' if job.cached else ''}"))
            if entry.report:
                print_summary(entry.report, entry.out)


def _folders(models: Sequence[Path], out: Path | None) -> list[Path | None]:
    """A folder for each model, named after it. Later models of the same name get a number."""
    if out is None or len(models) == 1:
        return [out] * len(models)
    taken: Counter[str] = Counter()
    folders: list[Path | None] = []
    for model in models:
        name = stem = (model.resolve().name if model.is_dir() else model.stem).strip(".") or "model"
        while taken[name.casefold()]:
            taken[stem.casefold()] += 1
            name = f"{stem}-{taken[stem.casefold()]}"
        taken[name.casefold()] += 1
        folders.append(out / name)
    return folders
