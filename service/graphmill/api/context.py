"""What one API process holds, and the parameters that many routes share."""

import threading
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, ParamSpec, TypeVar

from anyio import CapacityLimiter, to_thread
from fastapi import Depends, Query, Request
from fastapi import Path as InPath

from graphmill.api.requestlog import PROJECT
from graphmill.api.watcher import Watcher
from graphmill.store import Store, tokens
from graphmill.store.scratch import Scratch

_FILES_KEPT = 64
P = ParamSpec("P")
T = TypeVar("T")
_BLOB_THREADS = CapacityLimiter(40)


class CheckedFiles:
    """The blobs that the API reads again and again, such as indexes. Each is fetched and checked only once."""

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
            if len(self._paths) > _FILES_KEPT:
                oldest = self._paths.pop(next(iter(self._paths)))
                if oldest.parent == self._folder:  # a download, not the stored file itself
                    oldest.unlink(missing_ok=True)
        return path


class Service:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.scratch = Scratch(store.settings, "api")
        self.scratch.sweep()
        self.watcher = Watcher(store)
        self.derived_files = CheckedFiles(store, self.scratch.root)
        self.draining = False
        self._has_tokens = False

    @cached_property
    def engine_version(self) -> str:
        from graphmill.engine.pipeline import engine_version

        return self.store.settings.result_version(engine_version())

    def requires_tokens(self) -> bool:
        """Returns whether a token has ever been created. Once this is true, it stays true."""
        self._has_tokens = self._has_tokens or tokens.exist(self.store)
        return self._has_tokens

    def close(self) -> None:
        self.watcher.close()
        self.scratch.close()


async def run_in_blob_thread(function: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T:
    """Calls to the blob store have their own threads, so that a slow store delays no request that needs no blob."""
    return await to_thread.run_sync(partial(function, *arguments, **options), limiter=_BLOB_THREADS)


def is_from_operator(request: Request) -> bool:
    """Returns whether the request has shown a valid token of the operator's project."""
    project: str | None = request.scope.get(PROJECT)
    return project is not None and project == request.app.state.service.store.settings.operator_project


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


Context = Annotated[Service, Depends(_service)]
JobId = Annotated[str, InPath(examples=["0f8e6d1c5b7a4e39a2c4d6e8f0a1b3c5"])]
GraphId = Annotated[str, InPath(description="The id from `POST /v1/graphs`.", examples=["9f86d081" * 8])]
Limit = Annotated[int, Query(ge=1, le=10_000, description="The maximum number of items on the page.", examples=[100])]
Cursor = Annotated[str | None, Query(pattern=r"^[0-9]{1,18}$", description="The previous page's `next_cursor`.")]
