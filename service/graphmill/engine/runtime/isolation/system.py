"""Asks the operating system about processes, memory and the CPU. psutil is imported late, as short calls need none."""

import ctypes
import os
import platform
import re
import signal
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath
from threading import Thread

_PR_SET_PDEATHSIG = 1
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


def cpu_name() -> str:
    """Returns the CPU's model and, on Linux, those of its features that decide the speed of int8."""
    with suppress(OSError):
        info = Path("/proc/cpuinfo").read_text()
        model = re.search(r"^model name\s*: (.+)", info, re.MULTILINE)
        features = sorted(set(re.findall(r"\b(?:avx2|avx512f|avx512_vnni|avx_vnni|amx_int8|asimddp|i8mm)\b", info)))
        return (model[1] if model else platform.machine()) + (f" ({', '.join(features)})" if features else "")
    return platform.processor() or platform.machine()
