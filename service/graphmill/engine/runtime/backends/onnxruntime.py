"""ONNX Runtime, with any provider. The CPU's is the reference: what it computes for the original is right."""

import ctypes
import json
import re
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

from graphmill.engine.runtime.isolation.system import cpu_name
from graphmill.engine.runtime.ort_private import skip_input_check
from graphmill.engine.runtime.protocol import (
    DEFAULT,
    Capability,
    Description,
    Refusal,
    Runtime,
    Session,
    Settings,
    Values,
)

_PACKED_OR_NARROW = re.compile(r"^tensor\((bfloat16|float[468]\w*|u?int[24])\)$")
_CPU = "CPUExecutionProvider"
_OF_AN_NPU = Capability.CONSTANT_SCALES | Capability.WHOLE_GROUPS | Capability.FULL_RANGE
_PROVIDER_CAPABILITIES = {
    "CUDAExecutionProvider": Capability.FUSE_PATTERNS | Capability.FAST_FLOAT16,
    "NnapiExecutionProvider": _OF_AN_NPU,
    "QNNExecutionProvider": _OF_AN_NPU,
}
_PROVIDER_OPTIONS = (
    *("device_id", "device_type", "precision", "use_tf32", "prefer_nhwc", "cudnn_conv_algo_search"),
    *("trt_fp16_enable", "trt_bf16_enable", "trt_int8_enable", "ModelFormat", "MLComputeUnits"),
)
"""Those that a job may set. Others name files to load or to write, or addresses in memory."""


@dataclass(frozen=True)
class OrtSettings(Settings):
    """Adds the options that other runtimes have no counterpart for."""

    profile_prefix: Path | None = None
    """Turns the profiler on. The name of its file starts with this."""
    saved_as: Path | None = None
    """Where the runtime saves the graph as it would run it."""
    stream_file: Path | None = None
    """An `ort_streams.json` to follow."""


class OnnxRuntime(Runtime):
    capabilities = (
        Runtime.capabilities
        | Capability.REPLACE_WEIGHTS
        | Capability.FUSE_PATTERNS
        | Capability.FOLD_CASTS
        | Capability.CAST_INT4
        | Capability.BLOCK_KERNELS
        | Capability.INTEGER_LSTM
        | Capability.INTEGER_CHAINS
        | Capability.CPU_KERNELS
        | Capability.WIDEN_FLOAT16
    )

    def __init__(self, provider: str = _CPU, provider_options: Mapping[str, Any] | None = None) -> None:
        self.provider = str(provider)
        self._options = {key: str(one) for key, one in dict(provider_options or {}).items()}
        if not self._options.keys() <= {*_PROVIDER_OPTIONS}:
            raise ValueError(f"the provider_options may be {', '.join(_PROVIDER_OPTIONS)}")
        if provider != _CPU:
            common = Runtime.capabilities | Capability.FALL_BACK | Capability.FOLD_CASTS
            self.capabilities = common | _PROVIDER_CAPABILITIES.get(self.provider, Capability.NONE)

    def describe(self) -> Description:
        import onnxruntime  # the module knows its version, while its package has another name in each build

        if self.provider not in (providers := onnxruntime.get_available_providers()):
            raise ValueError(f"this build of ONNX Runtime has no {self.provider}, but only {', '.join(providers)}")
        if self.provider != _CPU:
            self.open(_empty_model(), DEFAULT)  # a provider looks for its device only when a session starts
            return Description("onnxruntime", f"{onnxruntime.__version__} with {self.provider}", self.provider)
        is_old = tuple(map(int, onnxruntime.__version__.split(".")[:2])) < (1, 23)
        missing = Capability.CAST_INT4 | Capability.BLOCK_KERNELS if is_old else Capability.NONE
        return Description("onnxruntime", onnxruntime.__version__, cpu_name(), missing)

    def open(self, model: Path | bytes, settings: Settings) -> "OrtSession":
        return OrtSession(model, settings, self)

    def refusals(self, model: Path) -> list[Refusal]:
        """Returns the nodes that the provider leaves to the CPU."""
        options = _options(OrtSettings())
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        session = self.create_session(model, options)
        if self.provider == _CPU:
            return []
        if not hasattr(session, "get_provider_graph_assignment_info"):  # before 1.24, it says only all or nothing
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
            self.create_session(model, options)
            return []
        parts = (part for part in session.get_provider_graph_assignment_info() if part.ep_name != self.provider)
        nodes = (node for part in parts for node in part.get_nodes())
        return [Refusal(f"it leaves {node.op_type} to the CPU", node.name) for node in nodes]

    def create_session(self, model: Path | bytes, options: Any) -> Any:
        """Returns the library's own kind of session."""
        import onnxruntime

        providers = [(self.provider, self._options)]
        session = onnxruntime.InferenceSession(model, options, providers=providers, enable_fallback=False)
        if self.provider not in session.get_providers():
            raise RuntimeError(f"{self.provider} does not start: its device or its libraries are missing")
        return session


RUNTIME = OnnxRuntime


class OrtSession(Session):
    """A session that also takes and returns the dtypes that numpy itself lacks, such as bfloat16 and int4."""

    def __init__(self, model: Path | bytes, settings: Settings = DEFAULT, runtime: OnnxRuntime | None = None) -> None:
        self._inner = inner = open_session(model, settings, runtime)
        skip_input_check(inner)
        inputs, outputs = [*inner.get_inputs(), *inner.get_overridable_initializers()], inner.get_outputs()
        self._outputs = [output.name for output in outputs]
        self._narrow_inputs = {value.name for value in inputs if _PACKED_OR_NARROW.match(value.type)}
        self._has_narrow_outputs = any(_PACKED_OR_NARROW.match(output.type) for output in outputs)
        is_on_cpu = runtime is None or runtime.provider == _CPU
        self._is_on_one_thread = is_on_cpu and settings.threads == 1 and not OrtSettings(**vars(settings)).stream_file

    def run(self, feed: Mapping[str, Any], outputs: Sequence[str] | None = None) -> Values:
        names = self._outputs if outputs is None else list(outputs)
        if self._has_narrow_outputs:
            found = self._inner.run_with_ort_values(names, {name: _to_ort_value(feed[name]) for name in feed})
            return dict(zip(names, map(_from_ort_value, found), strict=False))
        if self._narrow_inputs:
            feed = {**feed, **{name: _to_ort_value(feed[name]) for name in self._narrow_inputs & feed.keys()}}
        return dict(zip(names, self._inner.run(names, feed), strict=False))

    def clock(self) -> float:
        """On one thread this is CPU time, which other programs disturb little. Windows counts it too coarsely."""
        return time.thread_time() if self._is_on_one_thread and sys.platform != "win32" else time.perf_counter()

    def end_profiling(self) -> Path:
        """Stops the profiler and returns its file, which covers every run of the session."""
        return Path(self._inner.end_profiling())

    def output_types(self) -> dict[str, tuple[str, list[int | str | None]]]:
        """Returns the type, such as `tensor(float)`, and the shape that the runtime infers for each output."""
        return {output.name: (output.type, output.shape) for output in self._inner.get_outputs()}


def compute_constants(model: bytes) -> list[Any]:
    """Runs a model that has no inputs. Its outputs must be plain tensors, since nothing else can be a constant."""
    session = OrtSession(model, Settings(optimized=False, threads=1))
    if not all(type.startswith("tensor(") for type, _ in session.output_types().values()):
        raise TypeError("an output is a sequence, a map or an optional")
    return list(session.run({}).values())


def open_session(model: Path | bytes, settings: Settings, runtime: OnnxRuntime | None = None) -> Any:
    """Returns the library's own kind of session, by default on the CPU."""
    return (runtime or OnnxRuntime()).create_session(model, _options(OrtSettings(**vars(settings))))


def further_providers() -> list[str]:
    """Returns the providers of this build for other devices than the CPU. Azure's only calls a web service."""
    import onnxruntime

    return [name for name in onnxruntime.get_available_providers() if name not in (_CPU, "AzureExecutionProvider")]


def _empty_model() -> bytes:
    from onnx import parser

    text = '<ir_version: 8, opset_import: ["": 13]> empty (float[1] x) => (float[1] y) { y = Identity(x) }'
    return bytes(parser.parse_model(text).SerializeToString())


def _options(settings: OrtSettings) -> Any:
    """Changes no default that chooses a kernel. Idle threads do not spin, as they would slow the other sessions."""
    import onnxruntime

    options, entries = onnxruntime.SessionOptions(), {"intra_op.allow_spinning": "0", "load_model_format": "ONNX"}
    options.log_severity_level, options.intra_op_num_threads = 4, settings.threads
    if not settings.optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if settings.profile_prefix:
        options.enable_profiling, options.profile_file_prefix = True, str(settings.profile_prefix)
    if settings.saved_as:
        options.optimized_model_filepath = str(settings.saved_as)
        entries["optimized_model_external_initializers_file_name"] = f"{settings.saved_as.stem}.data"
    if settings.stream_file:  # the runtime follows it only in parallel mode, and with more threads than streams
        options.execution_mode = onnxruntime.ExecutionMode.ORT_PARALLEL
        options.inter_op_num_threads = len(json.loads(settings.stream_file.read_bytes())["streams"]) + 1
        entries |= {"inter_op.allow_spinning": "0", "node_partition_config_file": str(settings.stream_file)}
    for key, value in entries.items():
        options.add_session_config_entry(f"session.{key}", value)
    return options


def _to_ort_value(array: Any) -> Any:
    from onnxruntime import OrtValue

    from graphmill.engine.formats.onnx import arrays, types  # not at the top, since onnx is slow to import
    from graphmill.engine.ir.dtypes import NATIVE, dtype_name

    if (dtype := dtype_name(array.dtype)) in {*NATIVE, "string"}:
        return OrtValue.ortvalue_from_numpy(array)
    value = OrtValue.ortvalue_from_shape_and_type(list(array.shape), types.DTYPE_CODES[dtype])
    raw = arrays.to_raw(array)
    ctypes.memmove(value.data_ptr(), raw, len(raw))
    return value


def _from_ort_value(value: Any) -> Any:
    from graphmill.engine.formats.onnx import arrays, types
    from graphmill.engine.ir.dtypes import NATIVE, byte_count

    if not value.has_value():  # asking an empty optional for its type ends the process
        return None
    if not value.is_tensor():
        raise TypeError("ONNX Runtime cannot return a sequence or a map together with a dtype that numpy lacks")
    if (dtype := types.DTYPE_NAMES[value.element_type()]) in {*NATIVE, "string"}:
        return value.numpy().copy()
    raw = ctypes.string_at(value.data_ptr(), byte_count(dtype, prod(value.shape())) or 0)
    return arrays.from_raw(raw, dtype, value.shape())
