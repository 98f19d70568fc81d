"""Files stored once, under their SHA-256. No call to the blob store is made inside a transaction."""

import hashlib
import uuid
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar

import sqlalchemy as sa

from graphmill.retrying import retry
from graphmill.settings import SettingsError
from graphmill.store.database import Database
from graphmill.store.errors import DamagedBlobError, UnavailableError, WrongBlobStoreError
from graphmill.store.marker import verify_blob_store
from graphmill.store.objects import Bucket, Folder, reaching_storage
from graphmill.store.tables import OBJECT_NAME, Now, artifacts, blobs, discarded_objects, results

T = TypeVar("T")

_STATES = sa.select(
    blobs.c.digest,
    OBJECT_NAME.label("name"),
    blobs.c.damaged,
    sa.exists().where(discarded_objects.c.name == OBJECT_NAME).label("discarded"),
)
_LOOK_UP = _STATES.where(blobs.c.digest.in_(sa.bindparam("digests", expanding=True)))
_BY_DIGEST = _STATES.where(blobs.c.digest == sa.bindparam("digest"))
_HOLD = _LOOK_UP.with_for_update(read=True, key_share=True, of=blobs)
_CORRUPT = "is corrupt, since its content has another SHA-256"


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


class _CollectedEarlyError(UnavailableError):
    """`gc` took a blob before any row referred to it."""


class Blobs:
    def __init__(self, db: Database, objects: Folder | Bucket) -> None:
        self._db = db
        self._touch = db.upsert(blobs, "used_at").values(used_at=Now())
        self.objects = objects
        self._is_verified = False

    def probe(self) -> None:
        """Raises unless the blob store answers. Unlike other calls, this one does not wait for an outage to end."""
        with reaching_storage():
            self.objects.check()

    def verify(self, *, may_choose: bool) -> bool:
        """Raises unless the blob store is the farm's. Returns False if the farm has none yet. See marker.py."""
        self._is_verified = verify_blob_store(self._db, self.objects, may_choose=may_choose)
        return self._is_verified

    def verify_at_start(self, *, may_choose: bool) -> bool:
        """In a process that is starting, the wrong store is a fault of the settings, and not an outage."""
        try:
            return self.verify(may_choose=may_choose)
        except WrongBlobStoreError as error:
            raise SettingsError(str(error.cause)) from None

    def add(self, files: Iterable[HashedFile], refer: Callable[[sa.Connection], T]) -> T:
        """Stores or repairs the files durably, then runs `refer`, the transaction that makes rows refer to them."""
        distinct = sorted({file.digest: file for file in files}.values(), key=lambda file: file.digest)
        if not distinct:
            return self._db.write(refer)
        if not self._is_verified:
            self.verify(may_choose=True)
        return retry(lambda: self._add(distinct, refer), _CollectedEarlyError, pauses=[0, 0])

    def _add(self, files: list[HashedFile], refer: Callable[[sa.Connection], T]) -> T:
        names, damaged = self._db.write(lambda connection: self._reserve(connection, files), announce=False)
        with reaching_storage():
            for file in files:
                if file.digest in damaged or not self.objects.holds(names[file.digest], file.path):
                    self.objects.put(names[file.digest], file.path)

        def commit(connection: sa.Connection) -> T:
            if {row.digest: row.name for row in connection.execute(_HOLD, {"digests": list(names)})} != names:
                raise _CollectedEarlyError("gc removed the files before they were used; give it a longer --grace")
            if damaged:
                connection.execute(blobs.update().where(blobs.c.digest.in_(damaged)).values(damaged=False))
            return refer(connection)

        try:
            return self._db.write(commit)
        except _CollectedEarlyError:
            # The bytes may have arrived after `gc` deleted them, so its next run must delete them again.
            discarded = discarded_objects.update().where(discarded_objects.c.name.in_(names.values()))
            self._db.execute(discarded.values(deleted_at=None))
            raise

    def _reserve(self, connection: sa.Connection, files: list[HashedFile]) -> tuple[dict[str, str], set[str]]:
        """Writes the blobs' rows. Returns the object name for each digest, and the digests that need repair.

        A name that `gc` has discarded is not used again, so a late deletion cannot hit the new bytes.
        """
        connection.execute(self._touch, [{"digest": file.digest, "bytes": file.bytes} for file in files])
        rows = connection.execute(_LOOK_UP, {"digests": [file.digest for file in files]}).all()
        names = {row.digest: row.name for row in rows}
        for digest in (row.digest for row in rows if row.discarded):
            names[digest] = f"{digest}-{uuid.uuid4().hex}"
            connection.execute(blobs.update().where(blobs.c.digest == digest).values(alias=names[digest]))
        return names, {row.digest for row in rows if row.damaged}

    def are_whole(self, files: Iterable[HashedFile]) -> bool:
        """Returns whether each file is stored with the right content. Unlike `add`, this writes nothing."""
        paths = {file.digest: file.path for file in files}
        with self._db.read() as connection:
            rows = connection.execute(_LOOK_UP, {"digests": list(paths)}).all()
        with reaching_storage():
            whole = [row for row in rows if not row.damaged and self.objects.holds(row.name, paths[row.digest])]
        return len(whole) == len(paths)

    @contextmanager
    def reading(self, digest: str) -> Iterator[tuple[str, bool]]:
        """Yields the name of the blob's object, and whether it is marked as damaged. A missing one gets that mark."""
        with self._db.read() as connection:
            row = connection.execute(_BY_DIGEST, {"digest": digest}).first()
        with reaching_storage():
            try:
                yield (row.name, row.damaged) if row else (digest, False)
            except FileNotFoundError:
                # A lost mount or bucket is an outage, and says nothing about this blob.
                self.verify(may_choose=False)
                raise self._damaged(digest, "is missing from the blob store") from None

    def fetch(self, digest: str, folder: Path) -> Path:
        """Returns the path of a blob whose content has been checked. A remote blob is downloaded into `folder`."""
        with self.reading(digest) as (name, _):
            path = self.objects.fetch(name, folder)
            if HashedFile.of(path).digest != digest:
                if path.parent == folder:
                    path.unlink()
                raise self._damaged(digest, _CORRUPT)
        return path

    def require(self, digest: str, size: int) -> None:
        """Raises unless the blob can be served. One marked as damaged is read, in case it was restored."""
        with self.reading(digest) as (name, is_suspect):
            if (stored := self.objects.size(name)) != size:
                raise self._damaged(digest, f"is corrupt, since it has {stored} bytes and not {size}")
        if is_suspect:
            for _ in self.stream(digest, size, range(size)):
                pass
            self._db.execute(blobs.update().where(blobs.c.digest == digest).values(damaged=False))

    def stream(self, digest: str, size: int, part: range) -> Generator[bytes | memoryview]:
        """Yields these bytes of the blob. A whole blob is checked before its last chunk is given out."""
        content = hashlib.sha256() if len(part) == size else None
        left = len(part)
        with self.reading(digest) as (name, _):
            for chunk in self.objects.stream(name, part):
                left -= len(chunk)
                if content:
                    content.update(chunk)
                    if not left and content.hexdigest() != digest:
                        raise self._damaged(digest, _CORRUPT)
                yield chunk
        if left:
            raise UnavailableError("storage is unavailable", f"the blob {digest} was cut off")

    def _damaged(self, digest: str, fault: str) -> DamagedBlobError:
        """Makes the next upload replace the blob, and takes the results that contain it out of the cache."""

        def mark(connection: sa.Connection) -> None:
            connection.execute(blobs.update().where(blobs.c.digest == digest).values(damaged=True))
            containing = sa.select(artifacts.c.result).where(artifacts.c.blob == digest)
            connection.execute(results.update().where(results.c.seq.in_(containing)).values(reusable=False))

        self._db.write(mark, announce=False)
        return DamagedBlobError(f"the blob {digest} {fault}. Upload the same files and run the job again to repair it")
