"""ONNX Runtime's sessions. This code runs in the subprocess, so it imports little; jobs use `Runner` instead."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any

Values = dict[str, Any]
"""Inputs or outputs by name: arrays for tensors, lists for sequences, dicts for maps, and None for empty optionals."""

_PACKED_OR_NARROW = re.compile(r"^tensor\((bfloat16|float[468]\w*|u?int[24])\)$")


@dataclass(frozen=True)
class SessionSettings:
    optimized: bool = False
    """Whether the runtime applies all of its own optimizations, as it does by default, or none."""
    threads: int = 0
    """The threads within one op. 0 means one for each core."""
    few_runs: bool = False
    """Whether the session runs too few times to repay packing its weights or planning its memory."""
    profile_prefix: Path | None = None
    """Turns the profiler on. The name of its file starts with this."""
    saved_as: Path | None = None
    """Where the runtime saves the graph as it would run it."""
    stream_file: Path | None = None
    """An `ort_streams.json` to follow."""


def open_session(model: Path | bytes, settings: SessionSettings | None = None) -> Any:
    import onnxruntime

    options = _options(settings or SessionSettings())
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"], enable_fallback=False)


def _options(settings: SessionSettings) -> Any:
    import onnxruntime

    options, entries = onnxruntime.SessionOptions(), {"intra_op.allow_spinning": "0", "load_model_format": "ONNX"}
    options.log_severity_level, options.intra_op_num_threads = 4, settings.threads
    if not settings.optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if settings.few_runs:
        options.enable_mem_pattern, entries["disable_prepacking"] = False, "1"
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


class Session:
    """A session that also takes and returns the dtypes that numpy itself lacks, such as bfloat16 and int4."""

    def __init__(self, model: Path | bytes, settings: SessionSettings) -> None:
        self.inner = open_session(model, settings)
        # This check in Python is quadratic in the number of inputs, and the runtime itself reports a missing one too.
        self.inner._validate_input = lambda names: None
        inputs, outputs = (
            [*self.inner.get_inputs(), *self.inner.get_overridable_initializers()],
            self.inner.get_outputs(),
        )
        self._outputs = [output.name for output in outputs]
        self._narrow_inputs = {value.name for value in inputs if _PACKED_OR_NARROW.match(value.type)}
        self._has_narrow_outputs = any(_PACKED_OR_NARROW.match(output.type) for output in outputs)

    def run(self, feed: Mapping[str, Any], outputs: Sequence[str] | None = None) -> Values:
        """Returns the named outputs, or all of them."""
        names = self._outputs if outputs is None else list(outputs)
        if not self._narrow_inputs and not self._has_narrow_outputs:
            return dict(zip(names, self.inner.run(names, feed), strict=False))
        from graphmill.engine.runtime.narrow_types import from_ort_value, to_ort_value

        wrapped = feed.keys() if self._has_narrow_outputs else self._narrow_inputs
        given = {name: to_ort_value(value) if name in wrapped else value for name, value in feed.items()}
        if not self._has_narrow_outputs:
            return dict(zip(names, self.inner.run(names, given), strict=False))
        return dict(zip(names, map(from_ort_value, self.inner.run_with_ort_values(names, given)), strict=False))

    def time(self, feed: Mapping[str, Any]) -> float:
        """Returns the seconds that one run takes."""
        started = perf_counter()
        self.run(feed)
        return perf_counter() - started

    def end_profiling(self) -> Path:
        """Stops the profiler and returns its file, which covers every run of the session."""
        return Path(self.inner.end_profiling())

    def output_types(self) -> dict[str, tuple[str, list[int | str | None]]]:
        """Returns the type, such as `tensor(float)`, and the shape that the runtime infers for each output."""
        return {output.name: (output.type, output.shape) for output in self.inner.get_outputs()}


def compute_constants(model: bytes) -> list[Any]:
    """Runs a model that has no inputs. Its outputs must be plain tensors, since nothing else can be a constant."""
    session = Session(model, SessionSettings(threads=1))
    if not all(type.startswith("tensor(") for type, _ in session.output_types().values()):
        raise TypeError("an output is a sequence, a map or an optional")
    return list(session.run({}).values())
