"""Measures the memory of a process and of the machine. psutil is imported late, since short calls never need it."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}
"""The file that holds a limit, by controller. Version 2 of cgroups names no controller."""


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
    """Returns the memory of the machine, or the limit of the container or the systemd unit if that is less."""
    import psutil

    sizes = [psutil.virtual_memory().total]
    for path in _limit_files():
        with suppress(OSError, ValueError):
            sizes.append(int(path.read_text()))
    return float(min(sizes)) / 2**20


def _limit_files() -> Iterator[Path]:
    """Yields the limit file of this process's cgroup and of each one above it, since all of their limits apply."""
    try:
        lines = _OWN_CGROUPS.read_text().splitlines()
    except OSError:  # only Linux has the file
        return
    for line in lines:
        _, controller, name = line.split(":", 2)
        if controller in _LIMIT_FILES:
            group = PurePosixPath(name.lstrip("/"))
            yield from (_CGROUP_ROOT / controller / each / _LIMIT_FILES[controller] for each in (group, *group.parents))


def release_freed_memory() -> None:
    """Gives freed memory back to the system. glibc keeps it, but mapped weights cannot reuse it."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
