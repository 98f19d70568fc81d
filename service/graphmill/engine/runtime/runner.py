"""Runs a model in ONNX Runtime."""

import ctypes
import re
from collections.abc import Mapping
from pathlib import Path
from threading import Timer
from typing import Any

import numpy as np
from onnx import TensorProto, numpy_helper

from graphmill.engine.formats.onnx.types import DTYPE_CODES, DTYPE_NAMES
from graphmill.engine.ir.dtypes import NATIVE, dtype_name
from graphmill.engine.runtime.sessions import open_session, session_options

Values = dict[str, Any]
"""By name: arrays, lists for sequences, dicts for maps, and None for empty optionals."""

_PLAIN_DTYPES = NATIVE | {"string"}
_PACKED_OR_NARROW = re.compile(r"^tensor\((bfloat16|float[468]\w*|u?int[24])\)$")
_SOURCE_LOCATION = re.compile(r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:|\S*/\S+\.(?:cc|h):\d+ ")


class RunError(Exception):
    """ONNX Runtime cannot load a model, or cannot run it on these inputs."""


class TooSlowError(RunError):
    """A run was given up."""


class Runner:
    """One session. The model runs as written, with the runtime's own optimizations off."""

    def __init__(self, model: Path | bytes, seconds: float = 60, options: Any = None) -> None:
        self.seconds = seconds
        try:
            self.session = open_session(model, options or _brief_use_options())
        except MemoryError:
            raise
        except Exception as error:  # its error classes share no other base
            raise RunError(_message(error, model)) from None
        self._outputs = [output.name for output in self.session.get_outputs()]
        self._narrow = any(_PACKED_OR_NARROW.match(output.type) for output in self.session.get_outputs())

    def run(self, feed: Mapping[str, Any]) -> Values:
        import onnxruntime

        options = onnxruntime.RunOptions()
        options.log_severity_level = 4
        alarm = Timer(self.seconds, setattr, (options, "terminate", True))
        alarm.start()
        try:
            return dict(zip(self._outputs, self._run(feed, options), strict=True))
        except Exception as error:
            if options.terminate:
                raise TooSlowError(f"a run took more than {self.seconds:g} s") from None
            raise RunError(_message(error)) from None
        finally:
            alarm.cancel()

    def _run(self, feed: Mapping[str, Any], options: Any) -> list[Any]:
        if self._narrow:
            wrapped = {name: _ort_value(array) for name, array in feed.items()}
            return [_unwrapped(result) for result in self.session.run_with_ort_values(None, wrapped, options)]
        given = {name: _ort_value(value) if _is_narrow(value) else value for name, value in feed.items()}
        return list(self.session.run(None, given, options))


def _brief_use_options() -> Any:
    options = session_options()
    options.enable_mem_pattern = options.enable_cpu_mem_arena = False
    options.add_session_config_entry("session.disable_prepacking", "1")
    options.add_session_config_entry("session.load_model_format", "ONNX")
    return options


def _is_narrow(value: Any) -> bool:
    return isinstance(value, np.ndarray) and dtype_name(value.dtype) not in _PLAIN_DTYPES


def _ort_value(array: Any) -> Any:
    from onnxruntime import OrtValue

    if not _is_narrow(array):
        return OrtValue.ortvalue_from_numpy(array)
    value = OrtValue.ortvalue_from_shape_and_type(list(array.shape), DTYPE_CODES[dtype_name(array.dtype)])
    ctypes.memmove(value.data_ptr(), numpy_helper.from_array(array).raw_data, value.tensor_size_in_bytes())
    return value


def _unwrapped(value: Any) -> Any:
    if not value.is_tensor():
        raise TypeError("it cannot return a sequence or a map beside a type that numpy lacks")
    if DTYPE_NAMES[value.element_type()] in _PLAIN_DTYPES:
        return np.array(value.numpy())
    raw = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return numpy_helper.to_array(TensorProto(dims=value.shape(), data_type=value.element_type(), raw_data=raw))


def _message(error: Exception, model: Path | bytes = b"") -> str:
    """Without the paths of this machine, or of the one that built the runtime."""
    text = str(error).replace(f"{model.parent}/", "") if isinstance(model, Path) else str(error)
    return " ".join(_SOURCE_LOCATION.sub("", text).split())[:500]
