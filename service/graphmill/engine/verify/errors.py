"""The ways in which a check can end early."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from graphmill.engine.runtime.errors import RunError, StoppedError
from graphmill.engine.workload.feeds import feed_shapes


class MismatchError(Exception):
    """The result does not compute what the original does."""

    def __init__(self, what: str, feed: Mapping[str, Any] | None = None) -> None:
        shapes = [f"{name} {shape}" for name, shape in feed_shapes(dict(feed or {})).items()]
        super().__init__(f"{what} (inputs: {', '.join(shapes[:6])})" if shapes else what)


class UnverifiableError(Exception):
    """A model could not be run, so nothing was compared."""


@contextmanager
def suppress_unless_stopped() -> Iterator[None]:
    """Ignores a model that fails to load or run. A crash or a limit says nothing about the model, so it is raised."""
    try:
        yield
    except StoppedError:
        raise
    except RunError:
        pass
