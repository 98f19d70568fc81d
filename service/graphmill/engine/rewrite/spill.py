"""Keeps the constants that rules compute from filling memory."""

from pathlib import Path
from tempfile import NamedTemporaryFile

import numpy as np

from graphmill.engine.ir import Array, Tensor
from graphmill.engine.ir.dtypes import NATIVE, dtype_name
from graphmill.engine.ir.tensor import FileSpan, FileTensor

_MEMORY_BYTES = 4 * 2**20
_ALWAYS_IN_MEMORY = 2**16


class Spill:
    """Holds arrays in memory up to a total, and the rest in a file in `folder`, which must outlive the model."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._path: Path | None = None
        self._held = 0

    def keep(self, array: Array) -> Tensor:
        self._held += array.nbytes
        dtype = dtype_name(array.dtype)
        small = self._held <= _MEMORY_BYTES or array.nbytes <= _ALWAYS_IN_MEMORY
        if small or self._folder is None or dtype not in NATIVE:
            return Tensor.of(array)
        if self._path is None:
            with NamedTemporaryFile(dir=self._folder, suffix=".spill", delete=False) as created:
                self._path = Path(created.name)
        with self._path.open("ab") as file:
            span = FileSpan(self._path, file.tell(), array.nbytes)
            file.write(np.ascontiguousarray(array).data)
        return FileTensor(dtype, array.shape, span)
