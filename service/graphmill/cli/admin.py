"""Commands that work on the database directly, with the same settings as the server."""

import re
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from graphmill.cli.services import DataDir, require_linux

if TYPE_CHECKING:
    from graphmill.store import Store

token = typer.Typer(help="Make, list and revoke API tokens.", no_args_is_help=True)
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


@token.callback()
def _before_token_command() -> None:
    require_linux()


def _open(data_dir: Path | None) -> "Store":
    from graphmill.logs import log_as_json
    from graphmill.settings import load_settings
    from graphmill.store import Store

    log_as_json("warning")
    return Store.open(load_settings(data_dir=data_dir))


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
    from graphmill.cli.summary import print_rows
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
