"""A worker's child processes. Each runs one job at a time, so that a crash, a timeout or a cancel touches no other."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing import Pipe
from pathlib import Path

import psutil

from graphmill.engine.runtime.isolation.system import machine_mb, used_mb
from graphmill.settings import ServiceSettings
from graphmill.worker.messages import Crashed, JobTask, Message, Ready, Survey

# A child that has kept more than this from its jobs is replaced.
_LEFTOVER_MB = 128
_SHARE_FOR_ONE_JOB = 0.5
_SHARE_FOR_ALL_JOBS = 0.8


class JobProcess:
    def __init__(self) -> None:
        self._start()

    def _start(self) -> None:
        self._pipe, theirs = Pipe()
        command = [sys.executable, "-P", "-m", "graphmill.worker.child_main", str(theirs.fileno()), str(os.getpid())]
        with theirs:
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()], start_new_session=True
            )
        self.engine_version: str | None = None
        """None until the child has loaded the engine."""
        self._fresh_mb = 0.0

    def send(self, task: JobTask | Survey) -> None:
        with suppress(ConnectionError):
            self._pipe.send(task)

    def receive(self, timeout: float | None) -> Message | None:
        try:
            if self._pipe.poll(timeout):
                message: Message = self._pipe.recv()
                if isinstance(message, Ready):
                    self.engine_version, self._fresh_mb = message.engine_version, self.memory_mb()
                return message
            if self._process.poll() is None:
                return None
        except (EOFError, OSError):
            pass
        return Crashed(_describe_exit(self._process.wait()))

    def memory_mb(self) -> float:
        """Returns the memory of the child and of the subprocess in which it runs ONNX Runtime."""
        return sum(map(used_mb, [self._process.pid, *_children(self._process.pid)]))

    def refresh(self) -> None:
        """Replaces an idle child that has died or has grown."""
        if self.engine_version is not None and self.memory_mb() > self._fresh_mb + _LEFTOVER_MB:
            self.restart()
        self.restart_if_dead()

    def restart_if_dead(self) -> None:
        if self._process.poll() is not None:
            self.restart()

    def restart(self) -> None:
        self.close()
        self._start()

    def close(self) -> None:
        """Kills the child and every process that it started."""
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._pipe.close()


class ChildPool:
    def __init__(self, warm: list[JobProcess], most_idle: int) -> None:
        """Children beyond those in `warm` are started when they are needed."""
        self._idle, self._most_idle = list(warm), most_idle
        self._lock = threading.Lock()

    @contextmanager
    def borrow(self) -> Iterator[JobProcess]:
        """Yields a child. A new one dies with the calling thread, so that thread must last."""
        with self._lock:
            child = self._idle.pop() if self._idle else JobProcess()
        try:
            yield child
        finally:
            with self._lock:
                if len(self._idle) < self._most_idle:
                    self._idle.append(child)
                else:
                    child.close()


class MemoryBudget:
    """Keeps one job, and all of a worker's jobs together, from using up the machine's memory."""

    def __init__(self, settings: ServiceSettings) -> None:
        self.job_mb = settings.job_memory_mb or int(machine_mb() * _SHARE_FOR_ONE_JOB)
        self.total_mb = settings.worker_memory_mb or max(self.job_mb, int(machine_mb() * _SHARE_FOR_ALL_JOBS))
        self._used_mb: dict[JobProcess, float] = {}

    def must_stop(self, child: JobProcess, used_mb: float) -> bool:
        """Records a busy child's memory. Returns whether it is the largest, and the total is over the budget."""
        self._used_mb[child] = used_mb
        sizes = self._used_mb.copy().values()
        return sum(sizes) > self.total_mb and used_mb == max(sizes)

    def release(self, child: JobProcess) -> None:
        self._used_mb.pop(child, None)


def _children(pid: int) -> list[int]:
    """Returns the direct children of a process. Linux lists them for each thread; psutil reads every process."""
    with suppress(OSError, psutil.Error):
        if lists := list(Path(f"/proc/{pid}/task").glob("*/children")):
            return [int(child) for path in lists for child in path.read_text().split()]
        return [child.pid for child in psutil.Process(pid).children()]
    return []


def _describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    hint = ", which is how the system ends a process when memory runs out" if -status == signal.SIGKILL else ""
    return f"was ended by signal {-status} ({signal.strsignal(-status)}){hint}"
