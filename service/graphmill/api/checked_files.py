"""The blobs that the API reads again and again, such as indexes. Each is fetched and checked only once."""

import threading
from pathlib import Path

from graphmill.store import Store

_KEPT = 64


class CheckedFiles:
    def __init__(self, store: Store, folder: Path) -> None:
        self._store, self._folder = store, folder
        self._paths: dict[str, Path] = {}
        """By digest, with the most recently used last."""
        self._lock = threading.Lock()

    def path(self, digest: str) -> Path:
        path = self._paths.get(digest)
        if path is None or not path.exists():
            path = self._store.blobs.fetch(digest, self._folder)
        with self._lock:
            self._paths.pop(digest, None)
            self._paths[digest] = path
            if len(self._paths) > _KEPT:
                oldest = self._paths.pop(next(iter(self._paths)))
                if oldest.parent == self._folder:  # a download, not the stored file itself
                    oldest.unlink(missing_ok=True)
        return path
