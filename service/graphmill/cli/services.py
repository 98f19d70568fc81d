"""The commands that keep running."""

import sys
from pathlib import Path
from typing import Annotated

import typer

DataDir = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR", show_default="graphmill-data", help="For scratch files, and by default SQLite and blobs."
    ),
]


def require_linux() -> None:
    """Refuses to start the service elsewhere, since it depends on Linux's signals, file locks and memory limits."""
    if sys.platform != "linux":
        from graphmill.settings import SettingsError

        raise SettingsError(
            "the service runs only on Linux: use Docker or WSL for it. `run`, `submit` and the library work here"
        )


def serve(
    host: Annotated[str | None, typer.Option(show_default="127.0.0.1")] = None,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, show_default="8000", help="0 picks a free port.")
    ] = None,
    data_dir: DataDir = None,
    workers: Annotated[
        int | None, typer.Option(min=0, show_default="cores, up to 4", help="Job slots. 0 runs the API alone.")
    ] = None,
    allow_anonymous: Annotated[
        bool, typer.Option("--allow-anonymous", help="Accept other machines' requests without tokens.")
    ] = False,
) -> None:
    """Run the API, the dashboard and a worker."""
    require_linux()
    from graphmill.api import server
    from graphmill.logs import log_as_json
    from graphmill.settings import load_settings

    settings = load_settings(
        host=host, port=port, data_dir=data_dir, workers=workers, allow_anonymous=allow_anonymous or None
    )
    log_as_json(settings.log_level)
    server.serve(settings)


def worker(
    slots: Annotated[int | None, typer.Option(min=1, show_default="cores, up to 4", help="Jobs at once.")] = None,
    data_dir: DataDir = None,
    parent: Annotated[int | None, typer.Option(hidden=True)] = None,
) -> None:
    """Run a worker alone, on GRAPHMILL_DATABASE_URL and GRAPHMILL_BLOB_URL."""
    require_linux()
    from graphmill.engine.runtime.isolation.system import end_with_parent
    from graphmill.logs import log_as_json
    from graphmill.settings import SettingsError, load_settings
    from graphmill.worker.main import run_worker

    if parent:
        end_with_parent(parent)
    settings = load_settings(workers=slots, data_dir=data_dir)
    if not settings.workers:
        raise SettingsError("GRAPHMILL_WORKERS is 0, and a worker needs a slot: pass --slots")
    log_as_json(settings.log_level)
    run_worker(settings)
