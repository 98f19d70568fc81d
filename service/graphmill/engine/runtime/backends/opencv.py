"""OpenCV's dnn module, on the CPU."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from graphmill.engine.runtime.backends import cpu_clock, import_extra
from graphmill.engine.runtime.isolation.system import cpu_name
from graphmill.engine.runtime.protocol import DEFAULT, Description, Refusal, Runtime, Session, Settings, Values

_SOURCE_LOCATION = re.compile(r"OpenCV\(.*?\) \S+:\d+: error: ")


class OpenCv(Runtime):
    def describe(self) -> Description:
        return Description("opencv", import_extra("cv2", "opencv").__version__, cpu_name())

    def open(self, model: Path, settings: Settings) -> "OpenCvSession":
        return OpenCvSession(model, settings)

    def refusals(self, model: Path) -> list[Refusal]:
        """OpenCV checks most layers only in their first run, so a model with static inputs is run on zeros."""
        session = self.open(model, DEFAULT)
        if all(dim.dim_value for type in session.inputs.values() for dim in type.shape.dim):
            from onnx.helper import tensor_dtype_to_np_dtype

            session.run(
                {
                    name: np.zeros([dim.dim_value for dim in type.shape.dim], tensor_dtype_to_np_dtype(type.elem_type))
                    for name, type in session.inputs.items()
                }
            )
        return []


RUNTIME = OpenCv


class OpenCvSession(Session):
    def __init__(self, model: Path, settings: Settings) -> None:
        import onnx

        self._cv2, self._threads, self._clock = import_extra("cv2", "opencv"), settings.threads, cpu_clock(settings)
        graph = onnx.load(model, "protobuf", load_external_data=False).graph
        stored = {tensor.name for tensor in graph.initializer}
        self.inputs = {value.name: value.type.tensor_type for value in graph.input if value.name not in stored}
        self._outputs = [value.name for value in graph.output]
        with self._plain_errors():
            self._net = self._cv2.dnn.readNetFromONNX(str(model))

    def run(self, feed: Mapping[str, Any], outputs: Sequence[str] | None = None) -> Values:
        names = self._outputs if outputs is None else list(outputs)
        if self._threads != self._cv2.getNumThreads():  # all sessions share this setting
            self._cv2.setNumThreads(self._threads or -1)
        with self._plain_errors():
            for name in self.inputs:
                self._net.setInput(feed[name], name)
            return dict(zip(names, map(np.array, self._net.forward(names)), strict=True))

    def clock(self) -> float:
        return self._clock()

    @contextmanager
    def _plain_errors(self) -> Iterator[None]:
        try:
            yield
        except self._cv2.error as error:
            raise RuntimeError(_SOURCE_LOCATION.sub("", str(error))) from None
