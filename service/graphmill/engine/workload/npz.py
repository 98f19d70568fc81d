"""Reads an `.npz` file of samples. Its arrays are unpacked to one scratch file, and stay there until they are used."""

import errno
import shutil
import zipfile
import zlib
from collections.abc import Iterable, Mapping, Sequence
from math import prod
from pathlib import Path
from tempfile import mkdtemp
from tokenize import TokenError
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from graphmill.engine.errors import InvalidSpecError, LimitExceededError, did_you_mean
from graphmill.engine.formats.folders import recorded_samples
from graphmill.engine.ir import Array
from graphmill.engine.job import Job
from graphmill.engine.workload.samples import Sample

LABELS = "labels"
_READ_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError, TokenError)


class StoredArray(NamedTuple):
    path: Path
    offset: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    def row(self, index: int) -> "StoredArray":
        """Returns one row, as a batch of 1."""
        offset = self.offset + index * (self.nbytes // self.shape[0])
        return StoredArray(self.path, offset, self.dtype, (1, *self.shape[1:]))

    def read(self) -> Array:
        with self.path.open("rb") as file:
            file.seek(self.offset)
            file.readinto(data := bytearray(self.nbytes))
        return np.ndarray(self.shape, self.dtype, data)


class StoredSample(NamedTuple):
    name: str
    arrays: dict[str, StoredArray]
    label: StoredArray | None = None

    def with_only(self, names: Mapping[str, str]) -> "StoredSample":
        """Keeps the arrays that the values of `names` name, each under its key."""
        return self._replace(arrays={new: self.arrays[old] for new, old in names.items() if old in self.arrays})

    def read(self) -> Sample:
        arrays = {name: array.read() for name, array in self.arrays.items()}
        return Sample(self.name, arrays, None if self.label is None else self.label.read())


def read_npz(job: Job, names: Mapping[str, str], orders: Sequence[Sequence[str]] = ()) -> list[StoredSample]:
    """Returns one sample if the arrays are named like the inputs, or several if they are named `<sample>/<input>`.

    `names` has the input that each accepted name stands for. The arrays that `numpy.savez(file, a, b)` leaves unnamed
    go to the first of `orders` that has as many names. An array `labels` holds labels, unless an input has that name.
    """
    if job.files.samples is None:
        return []
    arrays = _unpack(recorded_samples(job.files.samples, job.files.model), job.scratch, job.limits.sample_bytes)
    shared = None if LABELS in names else arrays.pop(LABELS, None)
    for order in orders:
        if list(arrays) == [f"arr_{place}" for place in range(len(order))] and not arrays.keys() & names:
            arrays = dict(zip(order, arrays.values(), strict=True))
    groups: dict[str, dict[str, StoredArray]] = {} if arrays else {"": {}}
    labels: dict[str, StoredArray] = {}
    for key, array in arrays.items():
        group, name = ("", key) if key in names else key.partition("/")[::2]
        if name in names:
            groups.setdefault(group, {})[names[name]] = array
        elif name == LABELS:
            groups.setdefault(group, {})
            labels[group] = array
        else:
            hint, inputs = did_you_mean(name or key, [*names, LABELS]), list(dict.fromkeys(names.values()))[:20]
            raise InvalidSpecError(f"samples: the model has no input {key!r}; its inputs are {inputs}{hint}")
    if shared is not None:
        if labels:
            raise InvalidSpecError("samples: give either one array `labels` or `<sample>/labels`, and not both")
        if len(groups) > 1:
            require_labels(shared, len(groups), "samples")
        labels = {group: shared.row(at) if len(groups) > 1 else shared for at, group in enumerate(groups)}
    return [StoredSample(f"sample {g!r}" if g else "sample 1", found, labels.get(g)) for g, found in groups.items()]


def write_npz(samples: Iterable[Sample], path: Path) -> None:
    """Writes samples, whose names must differ, so that `read_npz` returns them. One at a time is in memory."""
    with zipfile.ZipFile(path, "w") as archive:
        for sample in samples:
            group = sample.name.replace("/", " > ")
            for name, array in (sample.feed | ({} if sample.label is None else {LABELS: sample.label})).items():
                with archive.open(f"{group}/{name}.npy", "w", force_zip64=True) as file:
                    npy.write_array(file, array, allow_pickle=False)


def require_labels(labels: StoredArray | None, count: int, what: str) -> None:
    if labels is not None and labels.shape[:1] != (count,):
        raise InvalidSpecError(f"samples: there are {count:,} {what}, but `labels` has the shape {list(labels.shape)}")


def _unpack(path: Path, folder: Path, max_bytes: int) -> dict[str, StoredArray]:
    arrays, copy = {}, Path(mkdtemp(dir=folder), "samples")
    try:
        with zipfile.ZipFile(path) as archive, copy.open("wb") as unpacked:
            members = [member for member in archive.infolist() if _is_content(member)]
            if (size := sum(member.file_size for member in members)) > max_bytes:
                raise LimitExceededError(f"samples: {size:,} bytes unpacked are past the limit of {max_bytes:,}")
            for member in members:
                with archive.open(member) as file:
                    arrays[member.filename.removesuffix(".npy")] = _copy_array(file, member.filename, unpacked, copy)
    except _READ_ERRORS as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise  # the scratch folder is full, which is no fault of the file
        cause = error.strerror if isinstance(error, OSError) else error
        advice = "" if zipfile.is_zipfile(path) else ". For texts, give the model's whole folder"
        raise InvalidSpecError(f"samples: not a whole .npz file, as numpy.savez writes it: {cause}{advice}") from None
    if not arrays:
        raise InvalidSpecError("samples: the .npz file holds no arrays")
    return arrays


def _is_content(member: zipfile.ZipInfo) -> bool:
    return not member.is_dir() and not member.filename.startswith("__MACOSX/") and ".DS_Store" not in member.filename


def _copy_array(file: IO[bytes], name: str, unpacked: IO[bytes], path: Path) -> StoredArray:
    """Appends the elements of an `.npy` file to `unpacked`, row after row."""
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, is_fortran, dtype = read_header(file)
    if dtype.hasobject:
        raise InvalidSpecError(
            f"samples: {name!r} holds pickled objects, which are never loaded; "
            "save plain arrays with numpy.savez(file, **inputs), and text with dtype=str"
        )
    array = StoredArray(path, unpacked.tell(), dtype, shape)
    if is_fortran:
        unpacked.write(np.frombuffer(file.read(), dtype).reshape(shape, order="F").tobytes())
    else:
        shutil.copyfileobj(file, unpacked)
    if prod(shape) * max(dtype.itemsize, 1) > unpacked.tell() - array.offset:
        raise ValueError(f"{name!r} is shorter than its shape says")
    np.broadcast_to(np.empty((), dtype), shape)  # raises if numpy has no array of that shape
    return array
