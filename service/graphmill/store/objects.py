"""Where the bytes of blobs lie: a folder, or an S3 bucket."""

import errno
import os
import shutil
import threading
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import TypeVar
from urllib.parse import unquote, urlsplit

from obstore.exceptions import BaseError as ObjectStoreError
from obstore.exceptions import GenericError
from obstore.store import S3Store

from graphmill.retrying import backoff, retry
from graphmill.settings import ServiceSettings, SettingsError
from graphmill.store.errors import UnavailableError

T = TypeVar("T")
CHUNK_BYTES = 2**20
_MOST_WAITING = 24
"""The API has 40 threads for the blob store. In an outage the others refuse requests, so that these do not pile up."""


@contextmanager
def reaching_storage() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UnavailableError("storage is unavailable", error.strerror or type(error).__name__) from error
    except ObjectStoreError as error:
        raise UnavailableError("storage is unavailable", str(error).splitlines()[0]) from error


class _Objects(ABC):
    @abstractmethod
    def size(self, name: str) -> int: ...

    @abstractmethod
    def stream(self, name: str, part: range) -> Iterator[bytes | memoryview]: ...

    def exists(self, name: str) -> bool:
        with suppress(FileNotFoundError):
            return self.size(name) >= 0
        return False

    def holds(self, name: str, file: Path) -> bool:
        """Returns whether the object exists and has the file's content."""
        with suppress(FileNotFoundError), file.open("rb") as given:
            size = self.size(name)
            if size == file.stat().st_size:
                return all(bytes(chunk) == given.read(len(chunk)) for chunk in self.stream(name, range(size)))
        return False


class Folder(_Objects):
    """Files that are synced before they count as stored, and are read in place."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._incoming = root / "incoming"
        with reaching_storage():
            self._incoming.mkdir(parents=True, exist_ok=True)

    def path(self, name: str) -> Path:
        return self._root / name[:2] / name

    def address(self, name: str) -> str:
        return str(self.path(name))

    def put(self, name: str, file: Path) -> None:
        target = self.path(name)
        if not target.parent.is_dir():
            target.parent.mkdir(exist_ok=True)
            _sync(self._root)
        staged = self._incoming / uuid.uuid4().hex
        try:
            _link_or_copy(file, staged)
            _sync(staged)
            staged.rename(target)
        finally:
            staged.unlink(missing_ok=True)
        _sync(target.parent)

    def size(self, name: str) -> int:
        return self.path(name).stat().st_size

    def stream(self, name: str, part: range) -> Iterator[bytes]:
        with self.path(name).open("rb") as file:
            file.seek(part.start)
            while chunk := file.read(min(CHUNK_BYTES, part.stop - file.tell())):
                yield chunk

    def fetch(self, name: str, folder: Path) -> Path:
        self.path(name).stat()
        return self.path(name)

    def delete(self, names: list[str]) -> None:
        for name in names:
            self.path(name).unlink(missing_ok=True)

    def check(self) -> None:
        self._incoming.stat()

    def sweep(self, age: timedelta) -> None:
        """Removes what killed processes left half copied."""
        for staged in self._incoming.iterdir():
            with suppress(FileNotFoundError):
                if staged.stat().st_ctime < time.time() - age.total_seconds():
                    staged.unlink()


class Bucket(_Objects):
    """S3, with credentials, region and endpoint from the usual `AWS_*` variables."""

    def __init__(self, url: str, retry_s: float) -> None:
        self._url, self._retry_s, self._waiting = url, retry_s, threading.Semaphore(_MOST_WAITING)
        profile = {}
        if os.getenv("AWS_PROFILE"):
            from graphmill.store.aws_profile import profile_options  # botocore is slow to load

            profile = profile_options()
        try:
            self._store = S3Store.from_url(
                url,
                client_options={
                    "timeout": timedelta(hours=1),
                    "read_timeout": timedelta(minutes=1),
                    "allow_http": True,
                },
                retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=10)},
                **profile,
            )
        except ObjectStoreError as error:
            raise SettingsError(f"GRAPHMILL_BLOB_URL: {str(error).splitlines()[0]}") from None

    def _retried(self, request: Callable[[], T]) -> T:
        """Repeats a request while the store cannot be reached or answers with a server error.

        obstore's own retries do not limit how many threads wait, and cannot redo a multipart upload that was lost.
        """
        with closing(self._pauses()) as pauses:
            return retry(request, GenericError, pauses)

    def _pauses(self) -> Generator[float]:
        if self._waiting.acquire(blocking=False):
            try:
                yield from backoff(self._retry_s)
            finally:
                self._waiting.release()

    def address(self, name: str) -> str:
        return f"{self._url.rstrip('/')}/{name}"

    def put(self, name: str, file: Path) -> None:
        # S3 takes 10,000 parts at most.
        part_bytes = max(8 * 2**20, file.stat().st_size // 9_000)
        self._retried(lambda: self._store.put(name, file, chunk_size=part_bytes, max_concurrency=4))

    def size(self, name: str) -> int:
        return self._retried(lambda: self._store.head(name))["size"]

    def stream(self, name: str, part: range) -> Iterator[memoryview]:
        """Yields these bytes of the object. After an outage, it goes on where it stopped."""
        position, chunks = part.start, None

        def read() -> memoryview:
            nonlocal chunks
            if chunks is None:
                chunks = self._store.get(name, options={"range": (position, part.stop)}).stream(CHUNK_BYTES)
            try:
                return memoryview(next(chunks, b""))
            except GenericError:
                chunks = None
                raise

        while position < part.stop and (chunk := self._retried(read)):
            position += len(chunk)
            yield chunk

    def fetch(self, name: str, folder: Path) -> Path:
        target = folder / name
        if not target.exists():
            partial = folder / uuid.uuid4().hex
            try:
                with partial.open("wb") as file:
                    file.writelines(self.stream(name, range(self.size(name))))
                partial.rename(target)
            finally:
                partial.unlink(missing_ok=True)
        return target

    def delete(self, names: list[str]) -> None:
        self._retried(lambda: self._store.delete(names))

    def check(self) -> None:
        """Does not wait, so that a readiness probe learns of an outage at once."""
        self._store.list_with_delimiter("none")

    def sweep(self, age: timedelta) -> None:
        """Unfinished multipart uploads are for the bucket's lifecycle rule to remove."""


def open_objects(settings: ServiceSettings) -> Folder | Bucket:
    if settings.blob_url is None:
        return Folder(settings.data_dir.resolve() / "blobs")
    url = urlsplit(settings.blob_url)
    if url.scheme == "s3":
        return Bucket(settings.blob_url, settings.s3_retry_s)
    if url.scheme == "file" and url.netloc in ("", "localhost"):
        return Folder(Path(unquote(url.path)).resolve())
    if not url.scheme:
        return Folder(Path(settings.blob_url).resolve())
    raise SettingsError("GRAPHMILL_BLOB_URL must be a folder, file:///FOLDER or s3://BUCKET/PREFIX")


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        target.hardlink_to(source)
    except OSError as error:
        if error.errno not in (errno.EXDEV, errno.EPERM, errno.ENOTSUP):
            raise
        shutil.copyfile(source, target)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
