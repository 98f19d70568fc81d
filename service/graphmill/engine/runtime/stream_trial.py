"""Runs a model with its `ort_streams.json`, to find out whether ONNX Runtime still gives the right outputs.

On several streams the runtime can give one buffer to two live tensors, which makes outputs wrong. The trial runs in its
own process, because the runtime then also prints to standard output, and may hang or crash.
"""

import json
import pickle
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from graphmill.engine.runtime.compare import differences
from graphmill.engine.runtime.runner import RunError, Runner, Values
from graphmill.engine.runtime.sessions import session_options
from graphmill.engine.spec.verify import VerifySpec

_FEEDS, _REPEATS = 2, 2
_AGREES, _DIFFERS = 0, 3


class UntriedError(Exception):
    """The trial could not be run, so nothing is known about the stream file."""


def stream_options(file: Path, threads: int = 0) -> Any:
    """Returns session options that make the runtime use a stream file.

    It does so only in parallel mode, and with more inter-op threads than streams.
    """
    import onnxruntime

    options = session_options(threads)
    options.execution_mode = onnxruntime.ExecutionMode.ORT_PARALLEL
    options.inter_op_num_threads = len(json.loads(file.read_bytes())["streams"]) + 1
    options.add_session_config_entry("session.inter_op.allow_spinning", "0")
    options.add_session_config_entry("session.node_partition_config_file", str(file))
    return options


def find_stream_fault(file: Path, model: Path, feeds: Sequence[Values], spec: VerifySpec, scratch: Path) -> str | None:
    """Returns a description of what goes wrong only when the stream file is used, or None if nothing does."""
    (request := scratch / "trial.pickle").write_bytes(pickle.dumps((file, model, feeds[:_FEEDS], spec)))
    command = [sys.executable, "-P", "-m", __name__, str(request)]
    try:
        done = subprocess.run(command, capture_output=True, timeout=60 + (1 + _REPEATS) * _FEEDS * spec.run_seconds)
    except subprocess.TimeoutExpired:
        return "it does not finish"
    message = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    if done.returncode < 0:
        return f"it ends with signal {-done.returncode}"
    if done.returncode not in (_AGREES, _DIFFERS):
        raise UntriedError(message)
    return message if done.returncode == _DIFFERS else None


def _trial(file: Path, model: Path, feeds: Sequence[Values], spec: VerifySpec) -> str | None:
    expected = list(map(Runner(model, spec.run_seconds, session_options()).run, feeds))
    try:
        runner = Runner(model, spec.run_seconds, stream_options(file))
        for feed, wanted in list(zip(feeds, expected, strict=True)) * _REPEATS:
            if fault := next(
                (found.fault for found in differences(wanted, runner.run(feed), spec).values() if found.fault), None
            ):
                return f"output {fault}"
    except RunError as error:
        return str(error)
    return None


if __name__ == "__main__":
    if (found := _trial(*pickle.loads(Path(sys.argv[1]).read_bytes()))) is not None:
        print(found, file=sys.stderr)
    sys.exit(_AGREES if found is None else _DIFFERS)
