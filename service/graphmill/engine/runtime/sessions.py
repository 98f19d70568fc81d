"""Opens ONNX Runtime sessions. The runtime is imported only when a job needs it."""

import ctypes
from pathlib import Path
from typing import Any


def session_options(threads: int = 0) -> Any:
    """Returns options that turn off the runtime's own optimizations and its logging."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options


def release_freed_memory() -> None:
    """Gives the memory of closed sessions back to the system. glibc keeps it, but mapped weights cannot reuse it."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def open_session(model: Path | bytes, options: Any = None) -> Any:
    import onnxruntime

    return onnxruntime.InferenceSession(model, options or session_options(), providers=["CPUExecutionProvider"])
