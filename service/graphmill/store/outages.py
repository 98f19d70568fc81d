"""Lets a call to S3 wait for a store that is restarting."""

import random
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from obstore.exceptions import GenericError

T = TypeVar("T")
_LONGEST_PAUSE_S = 2
_MOST_WAITING = 24
"""The API has 40 threads for the blob store. The others refuse requests, so that these do not pile up."""


class Patience:
    """Repeats a call while the store cannot be reached or answers with a server error, for up to `seconds`.

    obstore's own retries cannot do this. They do not limit how many threads wait, and they repeat one request, while a
    restart can also lose a multipart upload.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._waiting = threading.Semaphore(_MOST_WAITING)

    def call(self, request: Callable[[], T]) -> T:
        try:
            return request()
        except GenericError:
            if not (self._seconds and self._waiting.acquire(blocking=False)):
                raise
        try:
            return self._repeat(request)
        finally:
            self._waiting.release()

    def _repeat(self, request: Callable[[], T]) -> T:
        deadline, pause = time.monotonic() + self._seconds, 0.1
        while True:
            time.sleep(pause * random.uniform(0.5, 1))
            try:
                return request()
            except GenericError:
                if time.monotonic() >= deadline:
                    raise
            pause = min(2 * pause, _LONGEST_PAUSE_S)
