"""Spreads numpy's work over the cores that this process may use."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

import psutil

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_MOST_THREADS = 4
"""Each thread holds a layer's matrices, and further ones would mostly wait for Python's lock."""


def usable_cores() -> int:
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count() or 1


def in_threads(function: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
    """Yields the results in the items' order. If the reader stops early, the remaining items are left undone."""
    pool, context = ThreadPoolExecutor(min(usable_cores(), _MOST_THREADS)), copy_context()
    try:
        yield from pool.map(lambda item: context.copy().run(function, item), items)
    finally:
        pool.shutdown(cancel_futures=True)
