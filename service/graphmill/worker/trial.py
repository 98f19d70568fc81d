"""Makes one attempt at one job: fetches its files, watches the child process and stores the outcome."""

import json
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from graphmill.engine.job import JobFiles
from graphmill.store import Store, attempts
from graphmill.store.attempts import Attempt
from graphmill.store.blobs import HashedFile
from graphmill.store.errors import UnavailableError
from graphmill.store.objects import reaching_storage
from graphmill.store.results import Result
from graphmill.store.scratch import Scratch
from graphmill.worker.child import Child
from graphmill.worker.messages import Crashed, DiskFull, Done, Failed, Stage, Task

log = logging.getLogger(__name__)
T = TypeVar("T")

_WATCH_S = 0.05
_CHECK_S = 0.2
_LONGEST_PAUSE_S = 10


class _Overtaken(Exception):
    """The job was cancelled, deleted or given to another worker."""


class Trial:
    def __init__(self, store: Store, scratch: Scratch, child: Child, attempt: Attempt) -> None:
        self._store, self._scratch, self._child, self._attempt = store, scratch, child, attempt
        self._job = attempt.job
        self._timeout_s = min(filter(None, (self._job.timeout_s, store.settings.job_timeout_s)))
        self._memory_mb = min(filter(None, (self._job.memory_mb, store.settings.job_memory_mb)), default=None)
        self._stage: str | None = None
        self._stored_stage: str | None = None
        self._next_check = time.monotonic() + _WATCH_S

    def run(self) -> bool:
        """Returns whether this try ended the job. While storage is unavailable it waits, and the job is not lost."""
        pause = 0.5
        with suppress(_Overtaken):
            while True:
                try:
                    with self._scratch.folder() as folder:
                        return self._run_in(folder)
                except UnavailableError as error:
                    self._wait_for_storage(error, pause)
                    pause = min(2 * pause, _LONGEST_PAUSE_S)
        return False

    def _run_in(self, folder: Path) -> bool:
        if crash := self._await_child():
            return self._crashed(crash)
        engine_version = str(self._child.engine_version)
        if self._job.use_cache and self._shares_result(engine_version):
            self._log("job succeeded", cached=True)
            return True
        task = self._task(folder)
        match self._execute(task):
            case Done(artifacts):
                return self._succeed(task, artifacts, engine_version)
            case Crashed() as crash:
                return self._crashed(crash)
            case DiskFull(reason):
                raise UnavailableError(f"storage is unavailable: {reason}")
            case failure:
                return self._fail(failure)

    def _await_child(self) -> Crashed | None:
        self._child.refresh()
        while self._child.engine_version is None:
            if isinstance(message := self._child.receive(_WATCH_S), Crashed):
                return message
            self._check_in()
        return None

    def _shares_result(self, engine_version: str) -> bool:
        while attempts.identical_job_is_running(self._store, self._attempt):
            self._pause("waiting for an identical job", _WATCH_S)
        return attempts.succeed_from_cache(self._store, self._attempt, engine_version)

    def _task(self, folder: Path) -> Task:
        def fetch(digest: str) -> Path:
            return self._store.blobs.fetch(digest, folder)

        job, out_dir = self._job, folder / "out"
        with reaching_storage():
            out_dir.mkdir()
        files = JobFiles(
            model=fetch(self._attempt.model),
            data={name: fetch(digest) for name, digest in self._attempt.data.items()},
            profile=fetch(job.profile) if job.profile else None,
            samples=fetch(job.samples) if job.samples else None,
        )
        return Task(files, job.spec, job.function, out_dir, self._store.settings.limits, self._memory_mb)

    def _execute(self, task: Task) -> Done | Failed | DiskFull | Crashed:
        deadline = time.monotonic() + self._timeout_s
        self._child.send(task)
        try:
            while True:
                message = self._child.receive(_WATCH_S)
                if isinstance(message, Done | Failed | DiskFull | Crashed):
                    return message
                if isinstance(message, Stage):
                    self._stage = message.name
                if failure := self._past_limit(deadline):
                    self._child.restart()
                    return failure
                self._check_in()
        except BaseException:
            self._child.restart()
            raise

    def _past_limit(self, deadline: float) -> Failed | None:
        where = f" in the {self._stage} stage" if self._stage else ""
        if time.monotonic() > deadline:
            return Failed("timeout", f"the job passed its time limit of {self._timeout_s:g} s{where}")
        if self._memory_mb and self._child.memory_mb() > self._memory_mb:
            return Failed("out_of_memory", f"the job passed its memory limit of {self._memory_mb} MiB{where}")
        return None

    def _check_in(self) -> None:
        """Stores the current stage and checks that the job is still wanted.

        The work goes on if the database is unavailable.
        """
        if time.monotonic() < self._next_check:
            return
        with suppress(UnavailableError):
            if not attempts.is_current(self._store, self._attempt):
                self._log("job stopped")
                raise _Overtaken
            if self._stage and self._stage != self._stored_stage:
                attempts.set_stage(self._store, self._attempt, self._stage)
                self._stored_stage = self._stage
        self._next_check = time.monotonic() + _CHECK_S

    def _pause(self, stage: str, seconds: float) -> None:
        self._stage, until = stage, time.monotonic() + seconds
        while time.monotonic() < until:
            time.sleep(_WATCH_S)
            self._check_in()

    def _wait_for_storage(self, error: UnavailableError, seconds: float) -> None:
        self._log(f"job waits: {error}", logging.WARNING)
        self._pause("waiting for storage", seconds)

    def _persist(self, operation: Callable[[], T]) -> T:
        """Retries a write until the store is available, so that finished work is not lost."""
        while True:
            try:
                return operation()
            except UnavailableError as error:
                self._wait_for_storage(error, 1)

    def _succeed(self, task: Task, names: list[str], engine_version: str) -> bool:
        artifacts = {name: HashedFile.of(task.out_dir / name) for name in names}
        report = {} if task.derivation else json.loads((task.out_dir / "report.json").read_bytes())
        result = Result(engine_version, artifacts, report)
        if self._persist(lambda: attempts.succeed(self._store, self._attempt, result)):
            self._log("job succeeded", cached=False)
        return True

    def _crashed(self, crash: Crashed) -> bool:
        self._log(f"the job's process {crash.cause}", logging.WARNING)
        if not self._attempt.is_last:
            return False
        where = f" in the {self._stage} stage" if self._stage else ""
        message = f"the job was tried {attempts.MAX_ATTEMPTS} times; the last time,{where} its process {crash.cause}"
        return self._fail(Failed("crashed", message))

    def _fail(self, failure: Failed) -> bool:
        ended = self._persist(lambda: attempts.fail(self._store, self._attempt, failure.code, failure.message))
        if ended:
            level = logging.ERROR if failure.traceback else logging.INFO
            self._log("job failed", level, code=failure.code, detail=failure.message, traceback=failure.traceback)
        return ended

    def _log(self, message: str, level: int = logging.INFO, **fields: Any) -> None:
        log.log(level, message, extra={"job_id": self._job.id, "attempt": self._job.attempts, **fields})
