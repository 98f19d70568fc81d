"""Keeps a session of any runtime in a subprocess, which is stopped if a call takes too much time or memory."""

import os
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from operator import methodcaller
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar, cast

from graphmill.engine.runtime.backends.onnxruntime import OnnxRuntime
from graphmill.engine.runtime.errors import RunError, StoppedError
from graphmill.engine.runtime.isolation.process import DEFAULT_MEMORY_MB, DEFAULT_SECONDS, current_process
from graphmill.engine.runtime.isolation.serving import Call
from graphmill.engine.runtime.protocol import DEFAULT, Runtime, Settings, Values

T = TypeVar("T")

REFERENCE = OnnxRuntime()
MIN_LOAD_SECONDS = 300
_keys = count()


class Runner:
    """One isolated session, with limits for each run. A job gets it from `JobRuntime.open`.

    If the subprocess ends, the next run loads the model again, so its file must stay. `keep` may be the
    `TemporaryDirectory` that holds it, which is then deleted with the runner. Only the reference takes bytes.
    """

    def __init__(
        self,
        model: Path | bytes,
        settings: Settings = DEFAULT,
        *,
        runtime: Runtime = REFERENCE,
        seconds: float = DEFAULT_SECONDS,
        memory_mb: float = DEFAULT_MEMORY_MB,
        name: str = "a model",
        keep: TemporaryDirectory[str] | None = None,
    ) -> None:
        self.seconds, self.memory_mb = seconds, memory_mb
        self._model, self._name, self._key = model.absolute() if isinstance(model, Path) else model, name, next(_keys)
        self._loading = Call(runtime.open, (self._model, settings), f"loading {name}", max(seconds, MIN_LOAD_SECONDS))
        if keep is not None:
            weakref.finalize(self, keep.cleanup)
        self._process = current_process()
        self._load()

    def run(self, feed: Mapping[str, Any], outputs: Sequence[str] | None = None) -> Values:
        """Returns the named outputs, or all of them."""
        return cast(Values, self.apply(methodcaller("run", feed, outputs)))

    def time(self, feed: Mapping[str, Any], runs: int = 1) -> float:
        """Returns the mean seconds of some runs in a row, without the time to pass their inputs and outputs."""
        return cast(float, self.apply(methodcaller("time", feed, runs)))

    def apply(self, function: Callable[..., T], *args: Any) -> T:
        """Returns `function(session, *args)`, which is computed in the subprocess within the limits of one run."""
        if not self._child.is_alive:
            self._load()
        call = Call(function, args, f"running {self._name}", self.seconds, self.memory_mb, subject=self._key)
        return cast(T, self._process.call(call))

    def reload(self) -> None:
        """Closes the session and then opens a new one, whose random ops draw from the start."""
        self._child.unused.append(self._key)
        self._load()

    @contextmanager
    def memory_limit(self, memory_mb: float) -> Iterator[None]:
        """Lowers the memory limit of the runs within the block."""
        usual, self.memory_mb = self.memory_mb, min(self.memory_mb, memory_mb)
        try:
            yield
        finally:
            self.memory_mb = usual

    def _load(self) -> None:
        child = self._process.start()
        try:
            self._process.call(self._loading._replace(keep_as=self._key))
        except RunError as error:
            if isinstance(error, StoppedError) or isinstance(self._model, bytes):
                raise
            raise RunError(without_folder(error, self._model)) from None
        self._child = child
        weakref.finalize(self, child.unused.append, self._key)


def without_folder(error: RunError, model: Path) -> str:
    """Returns a message about a model for its user, who has no use for the paths of this machine."""
    return str(error).replace(f"{model.absolute().parent}{os.sep}", "")
