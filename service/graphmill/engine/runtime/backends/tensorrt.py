"""NVIDIA's TensorRT for RTX. It parses and builds a model anywhere, and runs it where there is a GPU."""

import ctypes
import re
import sys
import weakref
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from graphmill.engine.runtime.backends import import_extra
from graphmill.engine.runtime.protocol import Capability, Description, Refusal, Runtime, Session, Settings, Values

_PREAMBLE = re.compile(r"^Invalid Node - .*\n|Assertion failed: |\w+::\w+: Error Code \d+: ")


class TensorRt(Runtime):
    capabilities = (
        Runtime.capabilities
        | Capability.FUSE_PATTERNS
        | Capability.CONSTANT_SCALES
        | Capability.FULL_RANGE
        | Capability.FAST_FLOAT16
    )

    def __init__(self, compute_capability: int = 89) -> None:
        """`compute_capability` is the GPU to build for where there is none, such as 86 for the RTX 30 series."""
        self.architecture = f"SM{int(compute_capability)}"

    def describe(self) -> Description:
        trt, gpu = _library(), _gpu()
        if not hasattr(trt.ComputeCapability, self.architecture):
            raise ValueError(f"TensorRT does not build for {self.architecture}")
        missing = Capability.NONE if gpu else Capability.RUN | Capability.TIME
        return Description("tensorrt", trt.__version__, gpu.name if gpu else "no GPU", missing)

    def open(self, model: Path, settings: Settings) -> "TensorRtSession":
        if (gpu := _gpu()) is None:
            raise RuntimeError("TensorRT finds no GPU")
        return TensorRtSession(model, gpu)

    def refusals(self, model: Path) -> list[Refusal]:
        """A model with dynamic inputs is only parsed, since a build needs their sizes."""
        network = _Network(model)
        if all(-1 not in tuple(tensor.shape) and not tensor.is_shape_tensor for tensor in network.inputs):
            network.build("CURRENT" if _gpu() else self.architecture, {})
        return []


RUNTIME = TensorRt


class _Network:
    """A parsed model."""

    def __init__(self, model: Path) -> None:
        self._network = _builder().create_network(0)
        self._parser = _library().OnnxParser(self._network, _logger())  # it owns the weights
        if not self._parser.parse_from_file(str(model)):
            errors = self._parser.num_errors
            raise ValueError(_PREAMBLE.sub("", self._parser.get_error(0).desc()) if errors else "it cannot be parsed")
        self.inputs = [self._network.get_input(place) for place in range(self._network.num_inputs)]
        self.outputs = [self._network.get_output(place).name for place in range(self._network.num_outputs)]

    def build(self, architecture: str, feed: Mapping[str, Any]) -> Any:
        """Returns a serialized engine for the sizes of this feed."""
        config, profile = _builder().create_builder_config(), _builder().create_optimization_profile()
        config.num_compute_capabilities = 1
        config.set_compute_capability(getattr(_library().ComputeCapability, architecture), 0)
        for tensor in self.inputs if feed else ():
            if tensor.is_shape_tensor:
                profile.set_shape_input(tensor.name, *[feed[tensor.name].ravel().tolist()] * 3)
            else:
                profile.set_shape(tensor.name, *[feed[tensor.name].shape] * 3)
        if feed:
            config.add_optimization_profile(profile)
        if (engine := _builder().build_serialized_network(self._network, config)) is None:
            raise ValueError("it parses, but does not build")
        return engine


class TensorRtSession(Session):
    """Builds an engine for each size of input. A run includes its copies, and ends when the GPU has finished."""

    def __init__(self, model: Path, gpu: "_Gpu") -> None:
        self._network, self._gpu, self._runtime = _Network(model), gpu, _library().Runtime(_logger())
        self._engines: dict[tuple[Any, ...], tuple[Any, Any, dict[str, _MirroredTensor]]] = {}

    def run(self, feed: Mapping[str, Any], outputs: Sequence[str] | None = None) -> Values:
        inputs = self._network.inputs
        sizes = tuple(feed[one.name].tobytes() if one.is_shape_tensor else feed[one.name].shape for one in inputs)
        if sizes not in self._engines:
            self._engines[sizes] = self._prepare(feed)
        _, context, buffers = self._engines[sizes]
        for tensor in inputs:
            buffers[tensor.name].write(feed[tensor.name])
        if not context.execute_async_v3(0):
            raise RuntimeError("TensorRT failed to run the model")
        self._gpu.call("cuCtxSynchronize")
        return {name: buffers[name].read() for name in (self._network.outputs if outputs is None else outputs)}

    def _prepare(self, feed: Mapping[str, Any]) -> tuple[Any, Any, dict[str, "_MirroredTensor"]]:
        trt, engine = _library(), self._runtime.deserialize_cuda_engine(self._network.build("CURRENT", feed))
        context, buffers, inputs = engine.create_execution_context(), {}, [one.name for one in self._network.inputs]
        for name in (*inputs, *self._network.outputs):
            shape = feed[name].shape if name in inputs else tuple(context.get_tensor_shape(name))
            if -1 in shape:
                raise ValueError(f"the size of the output {name!r} depends on data")
            is_on_gpu = engine.get_tensor_location(name) == trt.TensorLocation.DEVICE
            host = np.empty(shape, trt.nptype(engine.get_tensor_dtype(name)))
            buffers[name] = _MirroredTensor(host, self._gpu if is_on_gpu else None)
            context.set_tensor_address(name, buffers[name].address)
            if name in inputs:
                context.set_input_shape(name, shape)
                buffers[name].write(feed[name])
        return engine, context, buffers


class _Gpu:
    """The first GPU, through the CUDA driver."""

    def __init__(self) -> None:
        self._driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
        device, context, name = ctypes.c_int(), ctypes.c_void_p(), ctypes.create_string_buffer(256)
        self.call("cuInit", 0)
        self.call("cuDeviceGet", ctypes.byref(device), 0)
        self.call("cuDeviceGetName", name, len(name), device)
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
        self.call("cuCtxSetCurrent", context)
        self.name = name.value.decode()

    def call(self, function: str, *args: Any) -> None:
        if code := getattr(self._driver, function)(*args):
            raise OSError(f"{function} failed with CUDA error {code}")


class _MirroredTensor:
    """A tensor on the host, with a copy on the GPU if there is one."""

    def __init__(self, host: np.ndarray[Any, Any], gpu: _Gpu | None) -> None:
        self._host, self._gpu, self._pointer = host, gpu, ctypes.c_uint64(host.ctypes.data)
        self._start, self._size = ctypes.c_void_p(host.ctypes.data), ctypes.c_size_t(host.nbytes)
        if gpu:
            gpu.call("cuMemAlloc_v2", ctypes.byref(self._pointer), ctypes.c_size_t(max(host.nbytes, 1)))
            weakref.finalize(self, gpu.call, "cuMemFree_v2", self._pointer).atexit = False
        self.address = self._pointer.value

    def write(self, array: Any) -> None:
        self._host[...] = array
        if self._gpu:
            self._gpu.call("cuMemcpyHtoD_v2", self._pointer, self._start, self._size)

    def read(self) -> Any:
        if self._gpu:
            self._gpu.call("cuMemcpyDtoH_v2", self._start, self._pointer, self._size)
        return self._host.copy()


@cache
def _gpu() -> _Gpu | None:
    try:
        return _Gpu()
    except OSError:
        return None


def _library() -> Any:
    import_extra("tensorrt_rtx_libs", "tensorrt")  # loads the libraries that the bindings need
    return import_extra("tensorrt_rtx_bindings", "tensorrt")


@cache
def _logger() -> Any:
    return _library().Logger(_library().Logger.INTERNAL_ERROR)


@cache
def _builder() -> Any:
    return _library().Builder(_logger())
