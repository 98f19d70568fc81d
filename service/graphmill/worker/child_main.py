"""The child process: the only part of the service that opens a model."""

import errno
import os
import resource
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection

from graphmill.documents import Abilities
from graphmill.engine.errors import GraphmillError
from graphmill.engine.runtime.errors import OutOfMemoryError, RunError
from graphmill.engine.runtime.isolation.process import current_process, isolated
from graphmill.engine.runtime.isolation.system import cpu_name, end_first_without_memory, end_with_parent
from graphmill.worker.messages import Done, Failed, JobTask, Message, Ready, StageStarted, Survey, Surveyed

_FULL_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def serve(pipe: Connection) -> None:
    current_process().start()
    from graphmill.engine.pipeline import engine_version
    from graphmill.engine.stages import verify  # noqa: F401  (nearly every job needs it, so the first need not wait)

    with suppress(RunError):  # the first job need not wait for ONNX Runtime's subprocess
        isolated(os.getpid, doing="starting ONNX Runtime")
    pipe.send(Ready(engine_version()))
    usual_limits = resource.getrlimit(resource.RLIMIT_DATA)
    while True:
        if isinstance(task := pipe.recv(), Survey):
            pipe.send(Surveyed(_abilities()))
            continue
        # This limit only stops one huge allocation. The worker itself watches the memory in use.
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_DATA, ((2 * task.memory_mb + 4096) * 2**20, usual_limits[1]))
        outcome = _outcome(task, pipe)
        resource.setrlimit(resource.RLIMIT_DATA, usual_limits)
        pipe.send(outcome)


def _abilities() -> Abilities:
    from graphmill.engine.runtime.registry import announced_runtimes

    runtimes = announced_runtimes()
    if len(runtimes) > 1:  # the libraries that the subprocess has loaded would count against every job's memory
        current_process().stop()
        current_process().start()
    return Abilities(cpu=cpu_name(), runtimes=runtimes)


def _outcome(task: JobTask, pipe: Connection) -> Message:
    try:
        return _run(task, pipe)
    except GraphmillError as error:
        return Failed(error.code, str(error))
    except MemoryError:
        return Failed("out_of_memory", "the job asked for more memory than it may have")
    except Exception as error:
        if isinstance(error, OSError) and error.errno in _FULL_DISK:
            return Failed("unavailable", str(error.strerror))
        message = f"a fault in graphmill ({type(error).__name__}); the worker's log has the cause"
        return Failed("internal_error", message, traceback.format_exc())


def _run(task: JobTask, pipe: Connection) -> Done:
    from graphmill.engine.pipeline import rare_collections, run_job
    from graphmill.engine.runtime.speed import DEVICE
    from graphmill.engine.spec import parse_spec

    if task.derivation:
        with rare_collections():
            _writer(task.derivation)(task.files, task.out_dir / "output", task.limits, **task.spec)
        return Done(["output"])
    spec, DEVICE.lock_file = parse_spec(task.spec), task.timing_lock
    report = run_job(task.files, spec, task.out_dir, lambda stage: pipe.send(StageStarted(stage)), task.limits)
    lacked_memory = any(warning.code == OutOfMemoryError.code for warning in report.warnings)
    if lacked_memory and spec.verify and report.verification.status != "passed":
        raise MemoryError  # a job's memory limit never weakens its verdict
    return Done(report.artifacts, reusable=not report.depends_on_machine)


def _writer(derivation: str) -> Callable[..., None]:
    """Returns the function that writes the one file of a hidden job."""
    from graphmill.engine.inspect.describing import write_description
    from graphmill.engine.inspect.drawing.layout import write_layout
    from graphmill.engine.inspect.index.from_model import write_index
    from graphmill.engine.inspect.reading_constants import write_constants

    writers: dict[str, Callable[..., None]] = {
        "index": write_index,
        "layout": write_layout,
        "description": write_description,
        "constants": write_constants,
    }
    return writers[derivation]


if __name__ == "__main__":
    end_with_parent(int(sys.argv[2]))
    # An init system may signal every process of the service. Only the worker decides when a job stops.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    end_first_without_memory()
    with suppress(EOFError, BrokenPipeError):
        serve(Connection(int(sys.argv[1])))
