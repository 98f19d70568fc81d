"""Qualcomm's NPU, through its provider for ONNX Runtime. Without the device, a simulator runs the model."""

from functools import cache
from pathlib import Path
from typing import Any

from graphmill.engine.runtime.backends import import_extra
from graphmill.engine.runtime.backends.onnxruntime import OnnxRuntime
from graphmill.engine.runtime.protocol import Capability, Description

_PROVIDER = "QNNExecutionProvider"


class Qnn(OnnxRuntime):
    def __init__(self, soc_model: int = 57, htp_arch: int = 75) -> None:
        """The numbers are QNN's own, and choose the chip that is simulated. The default is Snapdragon 8 Gen 3."""
        super().__init__(_PROVIDER)
        self._chip = {"soc_model": str(int(soc_model)), "htp_arch": str(int(htp_arch))}

    def describe(self) -> Description:
        version = _library().build_and_package_info.qnn_version
        if _is_npu(_device()):
            return Description("qnn", version, f"{_device().device.vendor} NPU")
        return Description("qnn", version, "a simulator of the NPU", Capability.TIME)

    def create_session(self, model: Path | bytes, options: Any) -> Any:
        import onnxruntime

        # By default the provider leaves the first Q and the last DQ to the CPU, which would look like a refusal.
        settings = {"backend_path": _library().get_qnn_htp_path(), "offload_graph_io_quantization": "0"}
        options.add_provider_for_devices([_device()], settings if _is_npu(_device()) else settings | self._chip)
        return onnxruntime.InferenceSession(model, options, enable_fallback=False)


RUNTIME = Qnn


def _library() -> Any:
    return import_extra("onnxruntime_qnn", "qnn")


@cache
def _device() -> Any:
    import onnxruntime

    path = _library().get_library_path()
    if _PROVIDER not in {device.ep_name for device in onnxruntime.get_ep_devices()}:
        onnxruntime.register_execution_provider_library(_PROVIDER, path)
    return max((device for device in onnxruntime.get_ep_devices() if device.ep_name == _PROVIDER), key=_is_npu)


def _is_npu(device: Any) -> bool:
    return bool(device.device.type.name == "NPU")
