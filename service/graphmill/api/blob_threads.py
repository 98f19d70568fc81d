"""Separate threads for work that calls the blob store, so that a slow store delays no request that needs no blob."""

from collections.abc import Callable
from functools import partial
from typing import ParamSpec, TypeVar

from anyio import CapacityLimiter, to_thread

P = ParamSpec("P")
T = TypeVar("T")
_THREADS = CapacityLimiter(40)


async def run_in_blob_thread(function: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T:
    return await to_thread.run_sync(partial(function, *arguments, **options), limiter=_THREADS)
