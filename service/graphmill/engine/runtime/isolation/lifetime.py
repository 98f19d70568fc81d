"""Ties a process to its parent, so that `kill -9` leaves no orphan."""

import ctypes
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from threading import Thread

_PR_SET_PDEATHSIG = 1


def end_with_parent(parent: int) -> None:
    """Ends this process when its parent ends. Linux watches the spawning thread, so spawn from a thread that lasts."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
        if os.getppid() != parent:
            sys.exit("the parent process has ended")
    else:
        Thread(target=_exit_after, args=(parent,), daemon=True).start()


def end_first_without_memory() -> None:
    """Asks Linux to end this process, rather than its parent, when the machine runs out of memory."""
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def wait_for_process(pid: int, seconds: float | None = None) -> None:
    """Waits until any process has ended, or until the time is up."""
    import psutil

    with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
        psutil.Process(pid).wait(seconds)


def _exit_after(parent: int) -> None:
    wait_for_process(parent)
    os._exit(1)
