"""A process's own folder for temporary files. Its lock is released when the process ends for any reason."""

import fcntl
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from graphmill.settings import ServiceSettings
from graphmill.store.objects import reaching_storage


class Scratch:
    def __init__(self, settings: ServiceSettings, role: str) -> None:
        self.id = uuid.uuid4().hex
        self.root = settings.data_dir.resolve() / "scratch" / role / self.id
        # Containers on one machine have the same boot id, while machines that share the folder do not.
        machine = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        self.timing_lock = self.root.parent / f".timing-{machine}"
        # Locked under a hidden name first, so that no other process removes it as abandoned.
        hidden = self.root.with_name(f".{self.id}")
        with reaching_storage():
            hidden.mkdir(parents=True)
            self._lock = os.open(hidden, os.O_RDONLY)
            fcntl.flock(self._lock, fcntl.LOCK_EX)
            hidden.rename(self.root)

    @contextmanager
    def folder(self) -> Iterator[Path]:
        path = self.root / uuid.uuid4().hex
        with reaching_storage():
            path.mkdir()
        try:
            yield path
        finally:
            shutil.rmtree(path, ignore_errors=True)

    def sweep(self) -> list[str]:
        """Removes the folders of dead processes with the same role, and returns their ids."""
        dead = [path for path in self.root.parent.glob("[!.]*") if _is_abandoned(path)]
        for path in dead:
            shutil.rmtree(path, ignore_errors=True)
        return [path.name for path in dead]

    def close(self) -> None:
        shutil.rmtree(self.root, ignore_errors=True)
        os.close(self._lock)


def _is_abandoned(path: Path) -> bool:
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        finally:
            os.close(descriptor)
    except OSError:
        return False
    return True
