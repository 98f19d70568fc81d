"""Makes Linux look like SIMULATED_PLATFORM to graphmill, in every process that has this folder on its path.

Only graphmill's modules see the other platform, since the libraries that they use were built for this one.
"""

import builtins
import importlib.metadata
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

import psutil

PLATFORM = os.environ["SIMULATED_PLATFORM"]
MISSING = {
    "darwin": r"os\.(posix_f|sched_[gs]etaff|copy_file_range|pidfd).*|fcntl\.F_SETPIPE_SZ|ctypes\.CDLL",
    "win32": r"os\.(posix_|sched_|fork|killpg|sendfile|copy_file_range|pread|pwrite|getuid|nice|sysconf|wait4).*"
    r"|signal\.(SIG(KILL|ALRM|CHLD|HUP|PIPE|USR.)|alarm|setitimer)|mmap\.(MADV|MAP|PROT)_.*|ctypes\.CDLL"
    r"|resource|fcntl|pwd|termios",
}[PLATFORM]


REPLACED = {"sys.platform": PLATFORM}


class View:
    """A module as the other platform has it."""

    def __init__(self, module):
        self._module = module

    def __getattr__(self, name):
        path = f"{self._module.__name__}.{name}"
        if re.fullmatch(MISSING, path):
            raise AttributeError(f"{PLATFORM} has no {path}")
        return REPLACED[path] if path in REPLACED else getattr(self._module, name)


def simulated_import(name, globals=None, locals=None, fromlist=(), level=0, real=builtins.__import__):
    module = real(name, globals, locals, fromlist, level)
    if not (globals or {}).get("__name__", "").startswith("graphmill"):
        return module
    if re.fullmatch(MISSING, name):
        raise ModuleNotFoundError(f"{PLATFORM} has no module {name}")
    return View(module) if name in ("sys", "os", "signal", "mmap", "ctypes", "fcntl") else module


def held_inodes():
    """The files that this process or one of its children has open or mapped."""
    held = set()
    for process in (psutil.Process(), *psutil.Process().children()):
        with suppress(OSError, psutil.Error):
            held |= {int(line.split()[4]) for line in Path(f"/proc/{process.pid}/maps").read_bytes().splitlines()}
            held |= {os.stat(f"/proc/{process.pid}/fd/{file.fd}").st_ino for file in process.open_files()}  # noqa: PTH116
    return held


def refuse(event, arguments):
    """Windows moves or deletes no file that is held. The macOS here has a file system without hard links."""
    if event == "os.link" and PLATFORM == "darwin":
        raise OSError("this file system has no hard links")
    if event in ("os.remove", "os.rename") and PLATFORM == "win32":
        with suppress(FileNotFoundError):
            folder = arguments[1] if event == "os.remove" and arguments[1] >= 0 else None
            if os.lstat(arguments[0], dir_fd=folder).st_ino in held_inodes():
                print(f"simulation: refused {event}", file=sys.stderr)
                raise PermissionError("the file is being used by another process")


def distribution_named(name, real=importlib.metadata.Distribution.from_name):
    """ONNX Runtime comes from another build, such as onnxruntime-directml."""
    return real(f"{name}-directml" if name == "onnxruntime" else name)


builtins.__import__ = simulated_import
importlib.metadata.Distribution.from_name = distribution_named
sys.addaudithook(refuse)
