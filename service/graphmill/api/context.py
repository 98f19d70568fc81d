"""What one API process holds, and the parameters that many routes share."""

from functools import cached_property
from typing import Annotated

from fastapi import Depends, Path, Query, Request

from graphmill.api.checked_files import CheckedFiles
from graphmill.api.requestlog import PROJECT
from graphmill.api.watcher import Watcher
from graphmill.store import Store, tokens
from graphmill.store.scratch import Scratch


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


def is_from_operator(request: Request) -> bool:
    """Returns whether the request has shown a valid token of the operator's project."""
    project: str | None = request.scope.get(PROJECT)
    return project is not None and project == request.app.state.service.store.settings.operator_project


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


Context = Annotated[Service, Depends(_service)]
JobId = Annotated[str, Path(examples=["0f8e6d1c5b7a4e39a2c4d6e8f0a1b3c5"])]
GraphId = Annotated[str, Path(description="The id returned by `POST /v1/graphs`.", examples=["9f86d081" * 8])]
Limit = Annotated[int, Query(ge=1, le=10_000, description="The maximum number of items on the page.", examples=[100])]
Cursor = Annotated[str | None, Query(pattern=r"^[0-9]{1,18}$", description="The previous page's `next_cursor`.")]
