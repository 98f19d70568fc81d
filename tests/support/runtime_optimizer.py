"""Lets ONNX Runtime optimize a model, to see what it makes of it."""

from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
import onnxruntime as ort


def optimized_by_runtime(model: Path | bytes) -> tuple[ort.InferenceSession, onnx.ModelProto]:
    """Returns a session at the extended level, which is the highest that does not depend on the CPU, and its graph."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    with TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder, "model.onnx"))
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")
        session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        return session, onnx.load(options.optimized_model_filepath, load_external_data=False)
