"""Files stored once, under their SHA-256."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from graphmill.store import tables
from graphmill.store.database import Database
from graphmill.store.objects import Bucket, Folder, reaching_storage


@dataclass(frozen=True)
class HashedFile:
    """A finished file in a scratch folder."""

    path: Path
    digest: str
    bytes: int

    @classmethod
    def of(cls, path: Path) -> Self:
        with path.open("rb") as file:
            return cls(path, hashlib.file_digest(file, "sha256").hexdigest(), path.stat().st_size)


class Blobs:
    def __init__(self, db: Database, objects: Folder | Bucket) -> None:
        self._db = db
        self._touch = db.upsert(tables.blobs, "used_at").values(used_at=tables.Now())
        self.objects = objects

    def add(self, files: Iterable[HashedFile]) -> None:
        """Stores the files durably. Rows may then refer to their digests.

        Each blob's row is written before its bytes. Writing the row waits for any `gc` that is deleting the same blob,
        and the row's new timestamp protects the blob from `gc` until the caller has referred to it.
        """
        distinct = sorted({file.digest: file for file in files}.values(), key=lambda file: file.digest)
        if not distinct:
            return
        rows = [{"digest": file.digest, "bytes": file.bytes} for file in distinct]
        self._db.write(lambda connection: connection.execute(self._touch, rows), announce=False)
        with reaching_storage():
            for file in distinct:
                if not self.objects.has(file.digest):
                    self.objects.put(file.digest, file.path)

    def fetch(self, digest: str, folder: Path) -> Path:
        """Returns the path of a blob for reading. A remote blob is first downloaded into `folder`."""
        with reaching_storage():
            return self.objects.fetch(digest, folder)
