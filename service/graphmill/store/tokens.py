"""API tokens. They are long and random, so one round of SHA-256 is enough to store them by."""

import hashlib
import re
import secrets
from typing import Any

import sqlalchemy as sa

from graphmill.store import Store
from graphmill.store.errors import InvalidRequestError, NotFoundError
from graphmill.store.tables import Now, tokens

DEFAULT_PROJECT = "default"

# Every request runs one of these, and building a statement costs more than running it.
_VALID = sa.select(tokens).where(tokens.c.digest == sa.bindparam("digest"), tokens.c.revoked_at.is_(None))
_ANY = sa.select(sa.select(tokens.c.id).exists())


def create(store: Store, project: str, name: str, can_submit: bool) -> tuple[str, str]:
    """Creates a token and returns its id and its secret. The secret cannot be retrieved later."""
    if not re.fullmatch(r"[\w.-]{1,64}", project):
        raise InvalidRequestError(f"a project's name must be 1 to 64 letters, digits, dots or dashes: {project!r}")
    id, secret = secrets.token_hex(6), f"gm_{secrets.token_urlsafe(32)}"
    store.db.execute(
        tokens.insert().values(
            id=id, digest=_digest(secret), project=project, name=name, can_submit=can_submit, created_at=Now()
        )
    )
    return id, secret


def revoke(store: Store, id: str) -> None:
    revoked = tokens.update().where(tokens.c.id == id).values(revoked_at=sa.func.coalesce(tokens.c.revoked_at, Now()))
    if not store.db.execute(revoked):
        raise NotFoundError("there is no token with that id")


def find(store: Store, secret: str) -> sa.Row[Any] | None:
    with store.db.read() as connection:
        return connection.execute(_VALID, {"digest": _digest(secret)}).first()


def every(store: Store) -> list[sa.Row[Any]]:
    with store.db.read() as connection:
        return list(connection.execute(sa.select(tokens).order_by(tokens.c.created_at)))


def exist(store: Store) -> bool:
    with store.db.read() as connection:
        return bool(connection.scalar(_ANY))


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
