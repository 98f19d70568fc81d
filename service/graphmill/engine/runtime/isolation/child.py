"""One subprocess, and the thread that ends it when a call passes its limits."""

import os
import pickle
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from threading import Event, Thread
from typing import IO, Any, cast

from graphmill.engine.runtime.errors import CrashError, OutOfMemoryError, StoppedError, TooSlowError
from graphmill.engine.runtime.isolation import serving
from graphmill.engine.runtime.isolation.system import machine_mb, used_mb, wait_for_process

_WATCH_SECONDS = 0.02
_SHARE_OF_MACHINE = 0.75
_PIPE_BYTES = 2**20
_LAUNCHED_EXIT_SECONDS = 5


class Child:
    """A subprocess that answers one call at a time."""

    def __init__(self) -> None:
        self.pid: int | None = None
        """Set once the subprocess is ready. On Windows, the process that we start may only be a launcher."""
        self.unused: list[int] = []
        """The keys of kept objects that the next message will free."""
        self._owner = os.getpid()
        self._process: subprocess.Popen[bytes] | None = None
        self._current: tuple[serving.Call, float] | None = None
        """The call in progress, and when it started."""
        self._stop: StoppedError | None = None
        self._spawned, self._wake = Event(), Event()
        self._watcher = Thread(target=self._spawn_and_watch, name="graphmill-watch", daemon=True)

    def start(self) -> None:
        """Spawns the subprocess, and does not wait until it is ready."""
        self._watcher.start()
        self._spawned.wait()

    @property
    def is_alive(self) -> bool:
        """False also in a fork of the owner, which must not share the owner's pipes."""
        return self._owner == os.getpid() and not self._stop and not self._has_ended()

    def call(self, call: serving.Call) -> Any:
        """Returns the reply, or a `StoppedError` if the subprocess ends first."""
        try:
            replies = self._wait_until_ready()
            self._current = call, time.monotonic()
            self._wake.set()
            self.send(call)
            return pickle.load(replies)
        except (OSError, EOFError, pickle.UnpicklingError):
            stop = self._stop or self._cause_of_death()
            self.close()
            return stop
        except BaseException:  # a part of a message may be left in a pipe
            self.close()
            raise
        finally:
            self._current = None

    def send(self, call: serving.Call | None) -> None:
        assert self._process is not None
        unused = [self.unused.pop() for _ in range(len(self.unused))]
        serving.send(cast(IO[bytes], self._process.stdin), (unused, call))

    def close(self) -> None:
        if self._watcher.is_alive():  # Ctrl-C may have interrupted `start`
            self._spawned.wait()
        if self._process is None or self._owner != os.getpid():
            return
        self._process.kill()
        with suppress(OSError), self._process:  # closes the pipes, and waits
            pass
        self._process.wait()
        if self.pid and self.pid != self._process.pid:  # a launcher's child ends later, and holds files until then
            wait_for_process(self.pid, _LAUNCHED_EXIT_SECONDS)
        self._wake.set()

    def _has_ended(self) -> bool:
        return self._process is None or self._process.poll() is not None

    def _wait_until_ready(self) -> IO[bytes]:
        if self._process is None:
            raise EOFError
        replies = cast(IO[bytes], self._process.stdout)
        while self.pid is None:
            if not (line := replies.readline()):
                raise EOFError
            if line.startswith(serving.READY):  # Python's start-up hooks may print other lines first
                self.pid = int(line.removeprefix(serving.READY))
        return replies

    def _cause_of_death(self) -> StoppedError:
        status = None
        with suppress(subprocess.TimeoutExpired):
            status = self._process.wait(5) if self._process else None
        if status is not None and -status == getattr(signal, "SIGKILL", None):
            return OutOfMemoryError("was killed, which is how the system ends a process when memory runs out")
        if self.pid is None:
            return CrashError(f"needs a subprocess, but {sys.executable!r} did not start one")
        return CrashError(f"crashed ({signal.strsignal(-status) if status and status < 0 else f'status {status}'})")

    def _spawn_and_watch(self) -> None:
        """Spawns from this thread because it lives as long as the subprocess, as `end_with_parent` requires."""
        try:
            with suppress(OSError):
                self._process = _spawn()
        finally:
            self._spawned.set()
        while not self._has_ended():
            self._wake.wait()
            self._wake.clear()
            self._watch()

    def _watch(self) -> None:
        """Checks the limits for as long as calls keep coming."""
        watched, first_mb = None, 0.0
        while self._process and (current := self._current):
            time.sleep(_WATCH_SECONDS)
            if self._current is not current:
                continue
            memory_mb = used_mb(self.pid or self._process.pid)
            if current is not watched:
                watched, first_mb = current, memory_mb
            call, started = current
            stop = _overrun(call, time.monotonic() - started, memory_mb, first_mb)
            if stop and self._current is current:
                self._stop = stop
                self._process.kill()


def _overrun(call: serving.Call, seconds: float, memory_mb: float, first_mb: float) -> StoppedError | None:
    if seconds > call.seconds:
        return TooSlowError(f"took more than {call.seconds:g} s")
    if call.memory_mb is not None and memory_mb - first_mb > call.memory_mb:
        return OutOfMemoryError(f"took more than {call.memory_mb:,.0f} MiB of memory")
    if memory_mb > _SHARE_OF_MACHINE * machine_mb():
        return OutOfMemoryError(f"took more than {_SHARE_OF_MACHINE:.0%} of the machine's memory")
    return None


def _spawn() -> "subprocess.Popen[bytes]":
    # The subprocess finds modules where this process does. It needs no BLAS threads, which are slow to start.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(_module_folders()), "OPENBLAS_NUM_THREADS": "1"}
    # Page faults are most of the time of a load, so glibc is asked for huge pages. A later setting overrides this one.
    environment["GLIBC_TUNABLES"] = ":".join(filter(None, ["glibc.malloc.hugetlb=1", os.environ.get("GLIBC_TUNABLES")]))
    command = [sys.executable, "-P", "-c", f"from {serving.__name__} import main; main({os.getpid()})"]
    process = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=environment
    )
    if sys.platform == "linux":  # large pipes are faster, but a user may have only so many of them
        import fcntl

        for pipe in (process.stdin, process.stdout):
            with suppress(OSError):
                fcntl.fcntl(cast(IO[bytes], pipe), fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    return process


def _module_folders() -> Iterator[str]:
    for entry in sys.path:
        with suppress(FileNotFoundError):  # the entry is relative to a working directory that was deleted
            yield str(Path(entry).absolute())
