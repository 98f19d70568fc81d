"""Moves and deletes files that ONNX Runtime may still hold. Windows refuses both while a file is open or mapped."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from graphmill.engine.formats.work_folders import WorkFolder, cleaning_up_on_signals
from graphmill.engine.runtime.isolation.process import current_process

T = TypeVar("T")


def move(source: Path, target: Path) -> Path:
    """Moves a file, in place of any that is already there, and returns its new path."""
    return _despite_sessions(lambda: source.replace(target))


def delete(path: Path) -> None:
    _despite_sessions(path.unlink)


@contextmanager
def work_folder(parent: Path | None = None) -> Iterator[Path]:
    """Yields a new folder for a job's temporary files, and deletes it afterwards. Ctrl-C also ends the subprocess."""
    with cleaning_up_on_signals(), WorkFolder(parent) as outer:
        (folder := outer / "work").mkdir()
        try:
            yield folder
        except (KeyboardInterrupt, SystemExit):
            current_process().stop()
            raise
        finally:
            with suppress(OSError):  # a file that some other program holds must not fail a finished job
                _despite_sessions(lambda: shutil.rmtree(folder))


def scratch_folder(parent: Path | None) -> TemporaryDirectory[str]:
    """Returns a temporary folder within a `work_folder`. Files that are still held are deleted with the outer one."""
    return TemporaryDirectory(dir=parent, ignore_cleanup_errors=True)


def _despite_sessions(action: Callable[[], T]) -> T:
    """Does an action. If it is refused, ends this thread's subprocess and tries again."""
    try:
        return action()
    except PermissionError:
        current_process().stop()
        return action()
