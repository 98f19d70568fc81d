"""Intel's OpenVINO, which reads ONNX files itself."""

import re
import sys
import time
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from graphmill.engine.runtime.backends import cpu_clock, import_extra
from graphmill.engine.runtime.protocol import Capability, Description, Runtime, Session, Settings, Values

_SOURCE_LOCATION = re.compile(r"(Exception from|Check '.*?' failed at) \S+:\d+:?|FrontEnd API failed with \w+:")


class OpenVino(Runtime):
    capabilities = Runtime.capabilities | Capability.FUSE_PATTERNS | Capability.CONSTANT_SCALES

    def __init__(self, device: str = "CPU", precision: str | None = None) -> None:
        """`precision` is what floats are computed in. By default OpenVINO chooses it for the device."""
        if not re.fullmatch(r"(CPU|GPU|NPU)(\.\d+)?", device):
            raise ValueError("the device must be CPU, GPU or NPU, or one of them with a number, such as GPU.1")
        if precision not in (None, "f32", "f16", "bf16"):
            raise ValueError("the precision must be f32, f16 or bf16")
        self.device, self.precision = device, precision
        self.capabilities |= Capability.WIDEN_FLOAT16 if device == "CPU" else Capability.FULL_RANGE

    def describe(self) -> Description:
        version = _library().__version__.partition("-")[0]
        try:
            return Description("openvino", version, _core().get_property(self.device, "FULL_DEVICE_NAME").strip())
        except RuntimeError:
            raise RuntimeError(f"OpenVINO finds no device {self.device}") from None

    def open(self, model: Path, settings: Settings) -> "OpenVinoSession":
        is_cpu, config = self.device == "CPU", dict[str, Any]()
        if self.precision:
            config["INFERENCE_PRECISION_HINT"] = self.precision
        if is_cpu and settings.threads:  # several jobs that pin their threads would all take the first core
            config |= {"INFERENCE_NUM_THREADS": settings.threads, "ENABLE_CPU_PINNING": False}
        try:
            compiled = _core().compile_model(str(model), self.device, config)
        except RuntimeError as error:
            raise RuntimeError(_SOURCE_LOCATION.sub("", str(error))) from None
        return OpenVinoSession(compiled, cpu_clock(settings) if is_cpu else time.perf_counter)


RUNTIME = OpenVino


class OpenVinoSession(Session):
    def __init__(self, compiled: Any, clock: Any) -> None:
        self._request, self._clock = compiled.create_infer_request(), clock
        self._inputs = {name for port in compiled.inputs for name in port.names}
        # A tensor keeps the names of all that were merged into it, and its node says which one is the output's.
        self._outputs = [port.node.friendly_name.removesuffix("/sink_port_0") for port in compiled.outputs]

    def run(self, feed: Mapping[str, Any], outputs: Sequence[str] | None = None) -> Values:
        self._request.infer({name: feed[name] for name in feed if name in self._inputs}, share_outputs=True)
        names = self._outputs if outputs is None else outputs
        return {name: np.array(self._request.get_tensor(name).data) for name in names}

    def clock(self) -> float:
        return float(self._clock())


@cache
def _library() -> Any:
    """Importing OpenVINO sends an event through the package `openvino_telemetry`, unless it cannot be imported."""
    modules: dict[str, Any] = sys.modules
    earlier, modules["openvino_telemetry"] = modules.get("openvino_telemetry"), None
    try:
        return import_extra("openvino", "openvino")
    finally:
        del modules["openvino_telemetry"]
        if earlier:
            modules["openvino_telemetry"] = earlier


@cache
def _core() -> Any:
    return _library().Core()
