"""The commands of the service: those that keep running, and those that work on its database directly."""

import re
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from graphmill.cli.terminal import print_rows

if TYPE_CHECKING:
    from graphmill.settings import ServiceSettings
    from graphmill.store import Store

token = typer.Typer(help="Make, list and revoke API tokens.", no_args_is_help=True)
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
DataDir = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR", show_default="graphmill-data", help="For scratch files, and by default SQLite and blobs."
    ),
]
Tags = Annotated[
    list[str] | None, typer.Option("--tag", metavar="TAG", help="Take the jobs whose --runs-on asks for this tag too.")
]


@token.callback()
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
    tags: Tags = None,
    allow_anonymous: Annotated[
        bool, typer.Option("--allow-anonymous", help="Accept other machines' requests without tokens.")
    ] = False,
) -> None:
    """Run the API, the dashboard and a worker."""
    require_linux()
    from graphmill.api import server

    anonymous = allow_anonymous or None
    server.serve(
        _settings(
            host=host, port=port, data_dir=data_dir, workers=workers, tags=tags or None, allow_anonymous=anonymous
        )
    )


def worker(
    slots: Annotated[int | None, typer.Option(min=1, show_default="cores, up to 4", help="Jobs at once.")] = None,
    data_dir: DataDir = None,
    tags: Tags = None,
    parent: Annotated[int | None, typer.Option(hidden=True)] = None,
) -> None:
    """Run a worker alone, on GRAPHMILL_DATABASE_URL and GRAPHMILL_BLOB_URL."""
    require_linux()
    from graphmill.engine.runtime.isolation.system import end_with_parent
    from graphmill.settings import SettingsError
    from graphmill.worker.main import run_worker

    if parent:
        end_with_parent(parent)
    settings = _settings(workers=slots, tags=tags or None, data_dir=data_dir)
    if not settings.workers:
        raise SettingsError("GRAPHMILL_WORKERS is 0, and a worker needs a slot: pass --slots")
    run_worker(settings)


def _settings(log_level: str | None = None, **given: Any) -> "ServiceSettings":
    from graphmill.logs import log_as_json
    from graphmill.settings import load_settings

    settings = load_settings(**given)
    log_as_json(log_level or settings.log_level)
    return settings


def _open(data_dir: Path | None) -> "Store":
    from graphmill.store import Store

    return Store.open(_settings("warning", data_dir=data_dir))


def _duration(text: str) -> timedelta:
    if not (match := re.fullmatch(r"([0-9]{1,4}(?:\.[0-9]+)?) ?([smhdw])", text.strip())):
        raise typer.BadParameter("write a number under 10000 and one of s, m, h, d or w, as in 30d")
    return timedelta(**{_UNITS[match[2]]: float(match[1])})


def gc(
    older_than: Annotated[str, typer.Option(metavar="AGE", help="Delete jobs older than this.")] = "30d",
    grace: Annotated[str, typer.Option(metavar="AGE", help="Keep blobs newer than this, for running uploads.")] = "1h",
    data_dir: DataDir = None,
) -> None:
    """Delete old jobs, and the graphs and blobs that nothing uses. Safe while the service runs."""
    require_linux()
    from graphmill.store.gc import collect

    ages = _duration(older_than), _duration(grace)
    gone = collect(_open(data_dir), *ages)
    print(f"deleted {gone.jobs} jobs, {gone.graphs} graphs and {gone.blobs} blobs ({gone.bytes:,} bytes)")


@token.command()
def create(
    project: Annotated[str, typer.Option(help="The token sees only this project's graphs and jobs.")] = "default",
    name: Annotated[str, typer.Option(help="A note that says who uses the token.")] = "",
    read_only: Annotated[bool, typer.Option("--read-only", help="Forbid submit, cancel and delete.")] = False,
    data_dir: DataDir = None,
) -> None:
    """Create and print a token. Once a token exists, every request needs one."""
    from graphmill.store import tokens

    store = _open(data_dir)
    id, secret = tokens.create(store, project, name, can_submit=not read_only)
    # Without the service's settings, this command makes a new database, in which the token is of no use.
    print(f"made token {id} for project {project} in {store.db.name}; it is shown only this once", file=sys.stderr)
    print(secret)


@token.command("list")
def list_tokens(data_dir: DataDir = None) -> None:
    """Show the tokens' ids, projects and rights."""
    from graphmill.store import tokens

    rows = [("ID", "PROJECT", "RIGHTS", "CREATED", "NAME")]
    for row in tokens.every(_open(data_dir)):
        rights = "revoked" if row.revoked_at else "submit" if row.can_submit else "read-only"
        rows.append((row.id, row.project, rights, f"{datetime.fromtimestamp(row.created_at, UTC):%F}", row.name))
    print_rows(rows)


@token.command()
def revoke(id: Annotated[str, typer.Argument(help="As shown by `token list`.")], data_dir: DataDir = None) -> None:
    """Revoke a token, so that the service refuses it."""
    from graphmill.store import tokens

    tokens.revoke(_open(data_dir), id)
