"""Keeps an even draw of the feeds that a program passes to ONNX Runtime.

`graphmill record` loads a copy of this file into the user's own Python, as `sitecustomize`. That Python may be older,
and may lack graphmill. So this imports nothing of ours, and no library before the program does.
"""

from __future__ import annotations

import hashlib
import heapq
import os
import random
import sys
import threading
import zipfile
from collections.abc import Callable, Mapping
from functools import wraps
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

SPOOL_VARIABLE, COUNT_VARIABLE = "GRAPHMILL_RECORD_SPOOL", "GRAPHMILL_RECORD_COUNT"
MOST_BYTES = 2**29


class Recorder:
    """Gives each feed a random key, and keeps those with the lowest keys as `<model>/<kind>/<key>-<process>.npz`.

    So the draws of several processes can be merged evenly, and none is lost if a process is killed. Feeds with an
    empty input are a kind of their own, or a decoder's prompts would be lost among its steps.
    """

    def __init__(self, spool: Path, count: int) -> None:
        self._spool, self._count = spool, count
        self._randoms: dict[int, random.Random] = {}
        self._locks: dict[int, threading.Lock] = {}
        """By process, since a fork may inherit a lock that is held."""
        self._kept: dict[Path, list[tuple[float, Path, int]]] = {}
        self._bounds: dict[Path, float] = {}
        self._names: dict[int, tuple[bytes, str]] = {}
        self._told: set[str] = set()

    def attach(self, onnxruntime: Any) -> Callable[[], None]:
        """Starts to record all sessions, also those that exist already. Returns the function that stops it."""
        kind = onnxruntime.InferenceSession.__mro__[-2]
        before = {name: vars(kind)[name] for name in ("run", "run_with_ort_values", "run_with_iobinding")}
        for name, run in before.items():
            setattr(kind, name, self._recording(run))

        def detach() -> None:
            for name, run in before.items():
                setattr(kind, name, run)

        return detach

    def _recording(self, run: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(run)
        def recorded(session: Any, *arguments: Any, **named: Any) -> Any:
            outputs = run(session, *arguments, **named)
            try:
                feeds = [one for one in (*arguments, *named.values()) if isinstance(one, Mapping)]
                if not feeds:
                    raise TypeError("an I/O binding hides its inputs")
                with self._locks.setdefault(os.getpid(), threading.Lock()):
                    self._offer(self._model_of(session), feeds[0])
            except Exception as error:  # whatever goes wrong here, the program must go on
                if str(error) not in self._told:
                    self._told.add(str(error))
                    print(f"graphmill record: a run was not recorded: {error}", file=sys.stderr)
            return outputs

        return recorded

    def _model_of(self, session: Any) -> str:
        if session._model_path:
            return os.path.abspath(os.fsdecode(session._model_path))  # noqa: PTH100 - a link keeps its own name
        content = session._model_bytes
        if id(content) not in self._names:
            self._names[id(content)] = content, f"model-{hashlib.sha256(content).hexdigest()[:8]}.onnx"
        return self._names[id(content)][1]

    def _next_key(self) -> float:
        """Each process has a seed of its own, or only the same few runs of each would be kept."""
        if os.getpid() not in self._randoms:
            with (self._spool / "processes").open("ab", buffering=0) as tally:
                tally.write(b".")
                self._randoms[os.getpid()] = random.Random(tally.tell() - 1)
        return self._randoms[os.getpid()].random()

    def _offer(self, model: str, feed: Mapping[str, Any]) -> None:
        is_start = any(getattr(value, "size", None) == 0 for value in feed.values())
        folder = (
            self._spool / hashlib.sha256(os.fsencode(model)).hexdigest()[:16] / ("starts" if is_start else "others")
        )
        if (key := self._next_key()) >= self._bounds.get(folder, 1):
            return
        if folder not in self._kept:
            folder.mkdir(parents=True, exist_ok=True)
            (folder.parent / "model").write_bytes(os.fsencode(model))
        kept, path = self._kept.setdefault(folder, []), folder / f"{key:.17f}-{os.getpid()}.npz"
        _write(feed, path)
        heapq.heappush(kept, (-key, path, path.stat().st_size))
        while len(kept) > self._count or (len(kept) > 1 and sum(size for _, _, size in kept) > MOST_BYTES):
            highest, dropped, _ = heapq.heappop(kept)
            self._bounds[folder] = -highest
            dropped.unlink(missing_ok=True)


def _write(feed: Mapping[str, Any], path: Path) -> None:
    import numpy as np

    with zipfile.ZipFile(partial := path.with_name(f"{os.getpid()}.partial"), "w") as archive:
        for name, value in feed.items():
            if value is not None:
                array = np.asarray(value.numpy() if hasattr(value, "numpy") else value)
                is_text = array.dtype.kind == "O" and all(isinstance(item, str) for item in array.flat)
                with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                    np.save(file, array.astype(str) if is_text else array, allow_pickle=False)
    partial.replace(path)


class _AttachOnImport:
    """Waits until the program imports ONNX Runtime, since it may set variables for the library first."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._is_searching = recorder, False

    def find_spec(self, name: str, *_: object) -> Any:
        if name != "onnxruntime" or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec: Any = find_spec(name)
        finally:
            self._is_searching = False
        if spec is not None and spec.loader is not None:
            load = spec.loader.exec_module

            def load_and_attach(module: Any) -> None:
                load(module)
                if module.__name__ == name:
                    self._recorder.attach(module)

            spec.loader.exec_module = load_and_attach
        return spec


def attach_here(recorder: Recorder) -> Callable[[], None]:
    import onnxruntime

    return recorder.attach(onnxruntime)


if __name__ == "sitecustomize":
    sys.meta_path.insert(
        0, _AttachOnImport(Recorder(Path(os.environ[SPOOL_VARIABLE]), int(os.environ[COUNT_VARIABLE])))
    )
    # The program's own `sitecustomize`, which this file has hidden, must run too.
    sys.path[:] = [folder for folder in sys.path if Path(folder) != Path(__file__).parent]
    _this = sys.modules.pop(__name__)
    if find_spec(__name__):
        import_module(__name__)
    sys.modules.setdefault(__name__, _this)
