"""Runs a model in ONNX Runtime under its `ort_streams.json`."""

import json
from pathlib import Path

import onnxruntime

from graphmill.engine.runtime import session_options


def stream_options(file: Path, threads: int = 1) -> onnxruntime.SessionOptions:
    """The runtime honours the file only in parallel mode, with more inter-op threads than streams."""
    options = session_options(threads)
    options.execution_mode = onnxruntime.ExecutionMode.ORT_PARALLEL
    options.inter_op_num_threads = len(json.loads(file.read_text())["streams"]) + 1
    options.add_session_config_entry("session.inter_op.allow_spinning", "0")
    options.add_session_config_entry("session.node_partition_config_file", str(file))
    return options
