"""Temporary folders that do not outlast their process for long, however it ends.

A folder is in use while some process has its lock file open. One that a killed process left is removed when the next
folder is made beside it.
"""

import os
import shutil
import signal
import sys
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp

_PREFIX, _LOCK = ".graphmill-", ".in-use"
_ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_LONGEST_WAIT_S = 5
_live: weakref.WeakSet["WorkFolder"] = weakref.WeakSet()


class WorkFolder:
    """A hidden folder in `parent`, or among the system's temporary files.

    Unless it is closed earlier, it lasts until this process and all its forks have dropped this object.
    """

    def __init__(self, parent: Path | None = None) -> None:
        self.path = Path(mkdtemp(prefix=_PREFIX, dir=parent))
        self._process, self._busy = os.getpid(), threading.RLock()
        # Locked under another name first, so that no other process takes the folder for abandoned.
        descriptor = os.open(self.path / (_LOCK if sys.platform == "win32" else "new"), os.O_RDWR | os.O_CREAT, 0o600)
        self._release = weakref.finalize(self, _release, self.path, descriptor, self._busy, self._process)
        _live.add(self)
        with suppress(OSError):  # on a file system without locks, no folder is ever taken for abandoned
            if sys.platform != "win32":
                _lock(descriptor)
                (self.path / "new").rename(self.path / _LOCK)
            owner = self.path.stat().st_uid
            for other in self.path.parent.glob(f"{_PREFIX}*"):
                if other != self.path and other.lstat().st_uid == owner and not other.is_symlink():
                    _remove_if_abandoned(other)

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Removes the folder now. In a fork, it is left to the process that made it."""
        self._release()
        if self._process == os.getpid():
            shutil.rmtree(self.path, ignore_errors=True)

    @contextmanager
    def taking_turn(self) -> Iterator[None]:
        """Waits for other writers to the parent folder. The process does not exit in the midst of this block."""
        with self._busy, _folder_lock(self.path.parent):
            yield


@contextmanager
def cleaning_up_on_signals() -> Iterator[None]:
    """Lets SIGTERM and SIGHUP end the process only once its folders are gone. A program's own handlers are kept."""
    is_main = threading.current_thread() is threading.main_thread()
    taken = [number for number in _ENDING_SIGNALS if is_main and signal.getsignal(number) == signal.SIG_DFL]
    process, received = os.getpid(), list[int]()

    def unwind(number: int, _: object) -> None:
        if os.getpid() != process:  # a fork inherits the handler, but never leaves this block
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        elif not received:
            received.append(number)
            raise SystemExit(128 + number)

    try:
        for number in taken:
            signal.signal(number, unwind)
        yield
    finally:
        for folder in list(_live) if received else ():
            folder._release()
        for number in taken:
            if signal.getsignal(number) is unwind:
                signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])


def _release(path: Path, descriptor: int, busy: threading.RLock, maker: int) -> None:
    if busy.acquire(timeout=_LONGEST_WAIT_S):  # in a fork, the thread that holds it no longer exists
        busy.release()
    os.close(descriptor)
    _remove_if_abandoned(path)
    if maker == os.getpid() and (path / "new").exists():  # it was never locked
        shutil.rmtree(path, ignore_errors=True)


def _remove_if_abandoned(path: Path) -> None:
    with suppress(OSError):
        if sys.platform == "win32":  # which deletes no open file
            (path / _LOCK).unlink()
        else:
            with (path / _LOCK).open("r+b") as file:
                _lock(file.fileno())
        shutil.rmtree(path, ignore_errors=True)
        if path.exists():  # a file is still held, so a later job tries again
            (path / _LOCK).touch()


def _lock(descriptor: int) -> None:
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


@contextmanager
def _folder_lock(folder: Path) -> Iterator[None]:
    """Locks a folder if the system can. The wait is limited, since the user's own `flock` may hold the lock."""
    descriptor, deadline = None, time.monotonic() + _LONGEST_WAIT_S
    try:
        with suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY)
            while time.monotonic() < deadline:
                with suppress(BlockingIOError):
                    _lock(descriptor)
                    break
                time.sleep(0.005)
        yield
    finally:
        if descriptor is not None:
            os.close(descriptor)
