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
"""Inputs or outputs by name: arrays for tensors, lists for sequences, dicts for maps, and None for empty optionals."""

_PLAIN_DTYPES = NATIVE | {"string"}
_PACKED_OR_NARROW = re.compile(r"^tensor\((bfloat16|float[468]\w*|u?int[24])\)$")
_SOURCE_LOCATION = re.compile(r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:|\S*/\S+\.(?:cc|h):\d+ ")


class RunError(Exception):
    """ONNX Runtime cannot load a model, or cannot run it on these inputs."""


class TooSlowError(RunError):
    """A run was stopped because it passed its time limit."""


class Runner:
    """One session, with a time limit for each run. By default the runtime's own optimizations are off."""

    def __init__(self, model: Path | bytes, seconds: float = 60, options: Any = None) -> None:
        self.seconds = seconds
        self._copies_outputs = options is None
        try:
            self.session = open_session(model, options or _options_for_few_runs())
        except MemoryError:
            raise
        except Exception as error:  # the runtime's error classes share no other base class
            raise RunError(_message(error, model)) from None
        self._outputs = [output.name for output in self.session.get_outputs()]
        self._narrow = any(_PACKED_OR_NARROW.match(output.type) for output in self.session.get_outputs())

    def run(self, feed: Mapping[str, Any]) -> Values:
        """Returns all outputs. They can be kept without keeping the session's memory alive."""
        outputs = self.run_without_copy(feed)
        return {name: _copied(value) for name, value in outputs.items()} if self._copies_outputs else outputs

    def run_without_copy(self, feed: Mapping[str, Any]) -> Values:
        """Returns all outputs. They point into the session's memory arena, which is not freed while they exist."""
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


def _copied(value: Any) -> Any:
    if isinstance(value, list):
        return [_copied(item) for item in value]
    return value.copy() if isinstance(value, np.ndarray) else value


def _options_for_few_runs() -> Any:
    """Returns options for a session that runs only a few times, too few to repay packing weights or planning memory."""
    options = session_options()
    options.enable_mem_pattern = False
    options.add_session_config_entry("session.disable_prepacking", "1")
    options.add_session_config_entry("session.load_model_format", "ONNX")
    return options


def _is_narrow(value: Any) -> bool:
    """Returns whether the value is an array of a dtype that numpy itself lacks, such as bfloat16 or int4."""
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
        raise TypeError("ONNX Runtime cannot return a sequence or a map together with a dtype that numpy lacks")
    if DTYPE_NAMES[value.element_type()] in _PLAIN_DTYPES:
        return np.array(value.numpy())
    raw = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return numpy_helper.to_array(TensorProto(dims=value.shape(), data_type=value.element_type(), raw_data=raw))


def _message(error: Exception, model: Path | bytes = b"") -> str:
    """Returns the error's text without paths of this machine, or of the machine that built the runtime."""
    text = str(error).replace(f"{model.parent}/", "") if isinstance(model, Path) else str(error)
    return " ".join(_SOURCE_LOCATION.sub("", text).split())[:500]
