"""Asks the real compilers about a file, with none of graphmill's code for them, and builds forms that they refuse."""

import json
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import onnx
import onnx.parser
import pytest

from graphmill.engine.runtime.errors import RunError
from graphmill.engine.runtime.isolation.process import isolated

MODULES = {"opencv": "cv2", "openvino": "openvino", "qnn": "onnxruntime_qnn", "tensorrt": "tensorrt_rtx_bindings"}
FORMS = json.loads(Path(__file__).with_name("device_forms.json").read_text())
"""Tiny models, each with an op in a form that some device refuses."""


class Verdict(NamedTuple):
    objection: str | None = None
    parts: int = 1
    """The number of parts on the device."""

    def is_worse_than(self, other: "Verdict") -> bool:
        if self.objection is None or other.objection is None:
            return other.objection is None and self.objection is not None
        return other.parts > 0 and not 0 < self.parts <= other.parts


def needs(name):
    return pytest.mark.skipif(find_spec(MODULES[name]) is None, reason=f"the extra `{name}` is not installed")


def each(*names):
    """Parameters for the runtimes, each skipped where its extra is missing."""
    return [pytest.param(name, marks=needs(name)) for name in names or MODULES]


def form(name):
    entry, rng = FORMS[name], np.random.default_rng(0)
    text = f'<ir_version: 9, opset_import: ["": 20]> g ({entry["inputs"]}) => (y) {{ {entry["nodes"]} }}'
    model = onnx.parser.parse_model(text)
    for weight, shape in entry["weights"].items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(rng.normal(size=shape).astype("float32"), weight))
    return onnx.shape_inference.infer_shapes(model)


def verdict(compiler, model):
    """Takes a file or a model. The compiler works in a subprocess, since it may crash."""
    with TemporaryDirectory() as folder:
        if not isinstance(path := model, Path):
            onnx.save(model, path := Path(folder, "model.onnx"))
        try:
            return isolated(globals()[f"_{compiler}"], path, Path(folder), doing="compiling", seconds=600)
        except RunError as error:
            return Verdict(str(error), 0)


def _qnn(path, folder):
    import onnxruntime
    import onnxruntime_qnn

    def devices():
        return [device for device in onnxruntime.get_ep_devices() if device.ep_name == "QNNExecutionProvider"]

    if not devices():
        onnxruntime.register_execution_provider_library("QNNExecutionProvider", onnxruntime_qnn.get_library_path())
    settings = {"backend_path": onnxruntime_qnn.get_qnn_htp_path(), "soc_model": "57", "htp_arch": "75"}
    options, compiled = onnxruntime.SessionOptions(), folder / "compiled.onnx"
    options.add_provider_for_devices(devices()[:1], settings | {"offload_graph_io_quantization": "0"})
    options.add_session_config_entry("ep.context_enable", "1")
    options.add_session_config_entry("ep.context_file_path", str(compiled))
    onnxruntime.InferenceSession(path, options, enable_fallback=False)
    if not compiled.exists():  # QNN got no node, but folding may have left none
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(compiled)
        onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    ops = [node.op_type for node in onnx.load(compiled, load_external_data=False).graph.node]
    left = sorted(set(ops) - {"EPContext", "Constant"})
    return Verdict(f"it leaves {', '.join(left)} on the CPU" if left else None, ops.count("EPContext"))


@cache
def _tensorrt_builder():
    import tensorrt_rtx_libs  # noqa: F401, I001  loads the libraries that the bindings need
    import tensorrt_rtx_bindings as trt

    logger = trt.Logger(trt.Logger.INTERNAL_ERROR)
    return trt, logger, trt.Builder(logger)


def _tensorrt(path, _):
    trt, logger, builder = _tensorrt_builder()
    network, config = builder.create_network(0), builder.create_builder_config()
    parser = trt.OnnxParser(network, logger)
    if not parser.parse_from_file(str(path)):
        return Verdict(str(parser.get_error(0)), 0)
    config.num_compute_capabilities = 1
    config.set_compute_capability(trt.ComputeCapability.SM89, 0)
    return Verdict() if builder.build_serialized_network(network, config) else Verdict("it does not build", 0)


def openvino_core():
    sys.modules.setdefault("openvino_telemetry", None)  # or importing OpenVINO sends an event
    import openvino

    return openvino.Core()


def _openvino(path, _):
    openvino_core().compile_model(path, "CPU", {"INFERENCE_NUM_THREADS": 1})
    return Verdict()


def _opencv(path, _):
    import cv2

    cv2.dnn.readNetFromONNX(str(path))
    return Verdict()
