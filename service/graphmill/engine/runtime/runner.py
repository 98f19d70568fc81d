"""Runs a model in ONNX Runtime, in a subprocess that is stopped if it takes too much time or memory."""

import os
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar, cast

from graphmill.engine.runtime.errors import RunError, StoppedError
from graphmill.engine.runtime.isolation.child import Bounds
from graphmill.engine.runtime.isolation.process import DEFAULT_MEMORY_MB, DEFAULT_SECONDS, Kept, current_process
from graphmill.engine.runtime.isolation.serving import Call
from graphmill.engine.runtime.sessions import Session, SessionSettings, Values

__all__ = ["RunError", "Runner", "SessionSettings", "Values"]

T = TypeVar("T")

_MIN_LOAD_SECONDS = 300


class Runner:
    """One session, with limits for each run. By default the runtime's own optimizations are off.

    If the subprocess ends, the next run loads the model again, so its file must stay. `keep` may be the
    `TemporaryDirectory` that holds it, which is then deleted with the runner. `name` is used in messages.
    """

    def __init__(
        self,
        model: Path | bytes,
        seconds: float = DEFAULT_SECONDS,
        options: SessionSettings | None = None,
        *,
        memory_mb: float = DEFAULT_MEMORY_MB,
        name: str = "a model",
        keep: TemporaryDirectory[str] | None = None,
    ) -> None:
        self.seconds, self.memory_mb = seconds, memory_mb
        self._model, self._settings, self._name = model, options or SessionSettings(few_runs=True), name
        if keep is not None:
            weakref.finalize(self, keep.cleanup)
        self._process = current_process()
        self._session = self._load()

    def run(self, feed: Mapping[str, Any], outputs: Sequence[str] | None = None) -> Values:
        """Returns the named outputs, or all of them."""
        return self.apply(Session.run, feed, outputs)

    def time(self, feed: Mapping[str, Any], runs: int) -> list[float]:
        """Returns the seconds that each of several runs takes, without the time to pass its inputs and outputs."""
        return [self.apply(Session.time, feed) for _ in range(runs)]

    def apply(self, function: Callable[..., T], *args: Any) -> T:
        """Returns `function(session, *args)`, which is computed in the subprocess within the limits of one run."""
        if not self._session.child.is_alive:
            self._session = self._load()
        call, bounds = Call(function, args, self._session.key), Bounds(self.seconds, self.memory_mb)
        return cast(T, self._process.call(call, bounds, f"running {self._name}"))

    @contextmanager
    def memory_limit(self, memory_mb: float) -> Iterator[None]:
        """Lowers the memory limit of the runs within the block."""
        usual, self.memory_mb = self.memory_mb, min(self.memory_mb, memory_mb)
        try:
            yield
        finally:
            self.memory_mb = usual

    def _load(self) -> Kept:
        model = self._model.absolute() if isinstance(self._model, Path) else self._model
        bounds = Bounds(max(self.seconds, _MIN_LOAD_SECONDS))
        try:
            return self._process.keep(Call(Session, (model, self._settings)), bounds, f"loading {self._name}")
        except RunError as error:
            if isinstance(error, StoppedError) or isinstance(model, bytes):
                raise
            raise RunError(str(error).replace(f"{model.parent}{os.sep}", "")) from None  # no paths of this machine
