"""Tensor types, and constant tensors that stay in their file until their values are needed."""

import hashlib
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from io import BufferedReader, FileIO
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphmill.engine.errors import InvalidGraphError
from graphmill.engine.ir.dtypes import byte_count, dtype_name

Array = NDArray[Any]
CHUNK_BYTES = 2**18  # larger chunks are slower: each needs new pages, and does not fit in the CPU cache
HEAD_BYTES = 256


@dataclass(frozen=True, slots=True)
class TensorType:
    """A dtype and a shape. A dim is a size, a symbol or None. A shape of None means that the rank is unknown."""

    dtype: str | None = None
    shape: tuple[int | str | None, ...] | None = None

    @property
    def elements(self) -> int | None:
        if self.shape is None:
            return None
        total = 1
        for dim in self.shape:
            if not isinstance(dim, int):
                return None
            total *= dim
        return total

    @property
    def is_static(self) -> bool:
        return self.elements is not None

    @property
    def nbytes(self) -> int | None:
        elements = self.elements
        return None if elements is None else byte_count(self.dtype, elements)


@dataclass(frozen=True, slots=True)
class FileSpan:
    """A range of bytes in a file. It is read rather than mapped, so a copy does not add to the process's memory."""

    path: Path
    offset: int
    length: int
    head: bytes | None = field(default=None, compare=False, repr=False)
    """The first `HEAD_BYTES`, if they were at hand."""

    def chunks(self, size: int = CHUNK_BYTES) -> Iterator[bytes]:
        with BufferedReader(FileIO(self.path), HEAD_BYTES) as file:  # a larger buffer would read too far
            file.seek(self.offset)
            for start in range(0, self.length, size):
                wanted = min(size, self.length - start)
                chunk = file.read(wanted)
                if len(chunk) != wanted:
                    raise InvalidGraphError("an input file was truncated while the job was reading it")
                yield chunk

    def read(self) -> bytes:
        return b"".join(self.chunks(self.length or 1))


class Tensor:
    """An immutable constant. Each subclass stores the elements in a different place."""

    __slots__ = ("_digest", "_head", "dtype", "shape", "size")

    def __init__(self, dtype: str, shape: tuple[int, ...]) -> None:
        self.dtype = dtype
        self.shape = shape
        self.size = prod(shape)
        self._head: bytes | None = None
        self._digest: bytes | None = None

    @staticmethod
    def of(array: Array) -> "Tensor":
        return ArrayTensor(array)

    def numpy(self) -> Array:
        """Returns the elements. The caller must not write to them."""
        raise NotImplementedError

    def chunks(self, size: int = CHUNK_BYTES) -> Iterator[bytes]:
        """Yields the elements as bytes. Two tensors of one dtype and shape are identical if their bytes are equal."""
        array = self.numpy()
        if self.dtype == "string":
            return iter([repr(array.tolist()).encode()])
        flat, step = array.reshape(-1), size // array.itemsize
        return (flat[start : start + step].tobytes() for start in range(0, flat.size, step))

    @property
    def nbytes(self) -> int:
        fixed = byte_count(self.dtype, self.size)
        return sum(map(len, self.chunks())) if fixed is None else fixed

    @property
    def type(self) -> TensorType:
        return TensorType(self.dtype, self.shape)

    def head(self) -> bytes:
        """Returns the first few bytes. They are read only once."""
        if self._head is None:
            self._head = next(self.chunks(HEAD_BYTES), b"")
        return self._head

    def fingerprint(self) -> Hashable:
        """Returns a cheap key that is equal for identical tensors. Use `digest` to confirm a match."""
        return self.dtype, self.shape, self.head()

    def digest(self) -> Hashable:
        """Returns a key that is equal only for tensors with the same bits: 0.0 and -0.0 differ, and NaNs match."""
        if self._digest is None:
            hasher = hashlib.sha256()
            for chunk in self.chunks():
                hasher.update(chunk)
            self._digest = hasher.digest()
        return self.dtype, self.shape, self._digest

    def __repr__(self) -> str:
        return f"Tensor({self.dtype}{list(self.shape)})"


class ArrayTensor(Tensor):
    """A tensor whose elements are in memory."""

    __slots__ = ("_array",)

    def __init__(self, array: Array) -> None:
        super().__init__(dtype_name(array.dtype), array.shape)
        self._array = array.view()
        self._array.flags.writeable = False

    def numpy(self) -> Array:
        return self._array


class FileTensor(Tensor):
    """A tensor whose elements are in a file. They are little-endian, and each takes a whole number of bytes."""

    __slots__ = ("span",)

    def __init__(self, dtype: str, shape: tuple[int, ...], span: FileSpan) -> None:
        super().__init__(dtype, shape)
        self.span = span

    def numpy(self) -> Array:
        return np.frombuffer(self.span.read(), np.dtype(self.dtype)).reshape(self.shape)

    def chunks(self, size: int = CHUNK_BYTES) -> Iterator[bytes]:
        return self.span.chunks(size)
