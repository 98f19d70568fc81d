"""The steps by which people prepare a model with ONNX Runtime's own tools."""

import logging
from pathlib import Path

import onnx
import onnxruntime


def after_extended_optimizations(source: Path, target: Path) -> Path:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath, options.log_severity_level = str(target), 4
    if Path(f"{source}.data").exists():  # otherwise the saved model would still refer to that file
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights.data")
    onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    return target


def after_int8_recipe(source: Path, target: Path) -> Path:
    """Runs the transformer optimizer and then `quantize_dynamic`, the usual way to deploy BERT on a CPU."""
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    logging.disable(logging.WARNING)  # both tools give advice at length
    try:
        fused = target.with_suffix(".fused.onnx")
        optimize_model(str(source), "bert", opt_level=0).save_model_to_file(str(fused))  # level 1 needs PyTorch
        quantize_dynamic(fused, target, extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT})
    finally:
        logging.disable(logging.NOTSET)
    return target
