"""Makes one attempt at one job: fetches its files, watches the child process and stores the outcome."""

import json
import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from graphmill.documents import Abilities
from graphmill.engine.job import JobFiles
from graphmill.retrying import retry
from graphmill.store import Store, attempts
from graphmill.store.attempts import MAX_ATTEMPTS, Attempt
from graphmill.store.blobs import HashedFile
from graphmill.store.errors import DamagedBlobError, UnavailableError
from graphmill.store.objects import reaching_storage
from graphmill.store.placement import Needs
from graphmill.store.results import Result
from graphmill.store.scratch import Scratch
from graphmill.worker.child import JobProcess, MemoryBudget
from graphmill.worker.messages import Crashed, Done, Failed, JobTask, StageStarted

log = logging.getLogger(__name__)
T = TypeVar("T")

_WATCH_S = 0.05
_CHECK_S = 0.2
_SHORTEST_PAUSE_S, _LONGEST_PAUSE_S = 0.5, 10
_DAMAGE_RETRY_S = 5
"""A blob that seems missing or corrupt rarely returns, but a store or a shared folder may lag for a moment."""
_LONGEST_SAVE_S = 60


class _NotCurrentError(Exception):
    """The job was cancelled, deleted or given to another worker."""


class AttemptRunner:
    def __init__(
        self,
        store: Store,
        scratch: Scratch,
        child: JobProcess,
        memory: MemoryBudget,
        abilities: Abilities,
        attempt: Attempt,
    ) -> None:
        self._store, self._scratch, self._child, self._attempt = store, scratch, child, attempt
        self._job, self._abilities, self._needs = attempt.job, abilities, Needs.parse(attempt.job.needs)
        self._timeout_s = min(filter(None, (self._job.timeout_s, store.settings.job_timeout_s)))
        self._memory, self._memory_mb = memory, min(self._job.memory_mb or memory.job_mb, memory.job_mb)
        self._stage: str | None = None
        self._stored_stage: str | None = None
        self._started = time.monotonic()
        self._next_check = self._next_measurement = self._started + _WATCH_S

    def run(self) -> bool:
        """Returns whether this try ended or postponed the job."""
        with suppress(_NotCurrentError):
            try:
                with self._scratch.folder() as folder:
                    return self._run_in(folder)
            except (UnavailableError, DamagedBlobError) as error:
                return self._retry_later(error)
        return False

    @property
    def _where(self) -> str:
        return f" in the {self._stage} stage" if self._stage else ""

    def _run_in(self, folder: Path) -> bool:
        if crash := self._await_child():
            return self._crashed(crash)
        version = self._store.settings.result_version(str(self._child.engine_version))
        engine_version = self._needs.result_version(version, self._abilities)
        if self._job.use_cache and attempts.identical_job_is_running(self._store, self._attempt):
            self._log("job waits for an identical job")
            return attempts.postpone_for_identical_job(self._store, self._attempt)
        if self._job.use_cache and attempts.succeed_from_cache(self._store, self._attempt, engine_version):
            self._log("job succeeded", cached=True)
            return True
        task = self._task(folder)
        match self._execute(task):
            case Done() as done:
                return self._succeed(task, done, engine_version)
            case Crashed() as crash:
                return self._crashed(crash)
            case Failed("unavailable", reason):
                raise UnavailableError("the worker's disk is full", reason)
            case failure:
                return self._fail(failure)

    def _await_child(self) -> Crashed | None:
        self._child.restart_if_dead()
        while self._child.engine_version is None:
            if isinstance(message := self._child.receive(_WATCH_S), Crashed):
                return message
            self._update_job()
        return None

    def _task(self, folder: Path) -> JobTask:
        def fetch(digest: str) -> Path:
            return self._store.blobs.fetch(digest, folder)

        def graph(model: str, data: Mapping[str, str]) -> JobFiles:
            return JobFiles(fetch(model), {name: fetch(digest) for name, digest in data.items()})

        job, out_dir = self._job, folder / "out"
        with reaching_storage():
            out_dir.mkdir()
        files = replace(
            graph(self._attempt.model, self._attempt.data),
            baseline=graph(*self._attempt.baseline) if self._attempt.baseline else None,
            profile=fetch(job.profile) if job.profile else None,
            samples=fetch(job.samples) if job.samples else None,
        )
        limits, lock = self._store.settings.limits, self._scratch.timing_lock
        return JobTask(files, job.spec, job.function, out_dir, limits, self._memory_mb, lock)

    def _execute(self, task: JobTask) -> Done | Failed | Crashed:
        deadline = time.monotonic() + self._timeout_s
        self._child.send(task)
        try:
            while True:
                message = self._child.receive(_WATCH_S)
                if isinstance(message, Done | Failed | Crashed):
                    return message
                if isinstance(message, StageStarted):
                    self._stage = message.name
                if failure := self._past_limit(deadline):
                    self._child.restart()
                    return failure
                self._update_job()
        except BaseException:
            self._child.restart()
            raise
        finally:
            self._memory.release(self._child)

    def _past_limit(self, deadline: float) -> Failed | None:
        if time.monotonic() > deadline:
            return Failed("timeout", f"the job passed its time limit of {self._timeout_s:g} s{self._where}")
        if time.monotonic() < self._next_measurement:
            return None
        self._next_measurement, used_mb = time.monotonic() + _WATCH_S / 2, self._child.memory_mb()
        if used_mb > self._memory_mb:
            return Failed("out_of_memory", f"the job passed its memory limit of {self._memory_mb} MiB{self._where}")
        if self._memory.must_stop(self._child, used_mb):
            cause = f"the worker's jobs together passed {self._memory.total_mb} MiB, and this one was the largest"
            return Failed("out_of_memory", f"{cause}, with {used_mb:.0f} MiB{self._where}")
        return None

    def _update_job(self) -> None:
        """Stores the current stage and checks that the job is still wanted.

        The work goes on if the database is unavailable.
        """
        if time.monotonic() < self._next_check:
            return
        with suppress(UnavailableError):
            if not attempts.is_current(self._store, self._attempt):
                self._log("job stopped")
                raise _NotCurrentError
            if self._stage and self._stage != self._stored_stage:
                attempts.set_stage(self._store, self._attempt, self._stage)
                self._stored_stage = self._stage
        self._next_check = time.monotonic() + _CHECK_S

    def _retry_later(self, error: UnavailableError | DamagedBlobError) -> bool:
        """Postpones a job that storage has failed, or fails it if that has gone on for too long."""
        self._log_wait(error)
        limit_s = self._store.settings.storage_retry_s
        if isinstance(error, DamagedBlobError):
            limit_s = min(limit_s, _DAMAGE_RETRY_S)
        if (stalled := self._job.stalled_s) >= limit_s:
            summary = error.summary if isinstance(error, UnavailableError) else error
            return self._fail(Failed(error.code, f"{summary} (tried for {stalled:.0f} s)"))
        pause = min(max(stalled / 2, _SHORTEST_PAUSE_S), _LONGEST_PAUSE_S)
        # The lost try counts too, but only so far that a long job still gets a few more.
        stalled += pause + min(time.monotonic() - self._started, limit_s / 3)
        return self._save(lambda: attempts.postpone_for_storage(self._store, self._attempt, pause, stalled))

    def _save(self, write: Callable[[], T], seconds: float = math.inf) -> T:
        """Retries a write for `seconds`, and for longer while the database is down, as no job can start then."""
        deadline = time.monotonic() + seconds

        def pauses() -> Iterator[float]:
            self._stage, is_late = "waiting for storage", False
            while not (is_late and self._database_answers()):
                self._update_job()
                is_late = time.monotonic() > deadline
                yield _SHORTEST_PAUSE_S

        return retry(write, UnavailableError, pauses(), self._log_wait)

    def _database_answers(self) -> bool:
        with suppress(UnavailableError):
            attempts.is_current(self._store, self._attempt)
            return True
        return False

    def _succeed(self, task: JobTask, done: Done, engine_version: str) -> bool:
        with reaching_storage():
            artifacts = {name: HashedFile.of(task.out_dir / name) for name in done.artifacts}
            report = {} if task.derivation else json.loads((task.out_dir / "report.json").read_bytes())
        result = Result(engine_version, artifacts, report, done.reusable and self._checked_as_announced(report))
        # Holding the slot for longer than the work took would cost more than doing the work again.
        worth_s = min(time.monotonic() - self._started, _LONGEST_SAVE_S)
        if self._save(lambda: attempts.succeed(self._store, self._attempt, result), worth_s):
            self._log("job succeeded", cached=False)
        return True

    def _checked_as_announced(self, report: Mapping[str, Any]) -> bool:
        """A runtime may fail to start, or be upgraded while the worker runs. The cache's key would then be wrong."""
        runtime, reports = self._needs.installed(self._abilities), [report, *report.get("models", {}).values()]
        versions = {(one["target"].get("checked_by") or "").partition(" ")[2] for one in reports if one.get("target")}
        return not self._needs.runtime or versions <= {runtime.version if runtime else ""}

    def _crashed(self, crash: Crashed) -> bool:
        self._log(f"the job's process {crash.cause}", logging.WARNING)
        if not self._attempt.is_last:
            return False
        message = f"the job was tried {MAX_ATTEMPTS} times; the last time,{self._where} its process {crash.cause}"
        return self._fail(Failed("crashed", message))

    def _fail(self, failure: Failed) -> bool:
        ended = self._save(lambda: attempts.fail(self._store, self._attempt, failure.code, failure.message))
        if ended:
            level = logging.ERROR if failure.traceback else logging.INFO
            self._log("job failed", level, code=failure.code, detail=failure.message, traceback=failure.traceback)
        return ended

    def _log_wait(self, error: Exception) -> None:
        self._log(f"job waits: {error}", logging.WARNING)

    def _log(self, message: str, level: int = logging.INFO, **fields: Any) -> None:
        log.log(level, message, extra={"job_id": self._job.id, "attempt": self._job.attempts, **fields})
