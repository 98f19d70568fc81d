"""Measures the memory of a process and of the machine. psutil is imported late, since short calls never need it."""

import ctypes
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def used_mb(pid: int) -> float:
    """Returns the resident memory of a process, or 0 if it has ended. On Linux, mapped files do not count."""
    import psutil

    try:
        memory = psutil.Process(pid).memory_info()
    except psutil.Error:
        return 0
    return float(memory.rss - getattr(memory, "shared", 0)) / 2**20


@cache
def machine_mb() -> float:
    """Returns the memory of the machine, or of the container if that is less."""
    import psutil

    sizes = [psutil.virtual_memory().total]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            sizes.append(int(Path(path).read_text()))
    return float(min(sizes)) / 2**20


def release_freed_memory() -> None:
    """Gives freed memory back to the system. glibc keeps it, but mapped weights cannot reuse it."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
