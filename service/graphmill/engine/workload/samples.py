"""Reads the user's own inputs from an `.npz` file."""

import zipfile
import zlib
from collections.abc import Mapping
from difflib import get_close_matches
from math import prod
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np
from numpy.lib import format as npy

from graphmill.engine.errors import InvalidSpecError, LimitExceededError
from graphmill.engine.ir import Array, Model, Value
from graphmill.engine.ir.dtypes import numpy_dtype
from graphmill.engine.job import Limits
from graphmill.engine.runtime.runner import Values
from graphmill.engine.shapes.sample_sizes import bound_symbols
from graphmill.engine.workload.trial_shapes import element_type

MAX_SAMPLES = 256
_READ_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    NotImplementedError,
    RuntimeError,
    ValueError,
    OSError,
    TokenError,
)


def read_samples(
    path: Path,
    model: Model,
    limits: Limits,
    dropped: frozenset[str] = frozenset(),
    renamed: Mapping[str, str] | None = None,
) -> list[Values]:
    """Returns one feed if the arrays are named like the inputs, or several if they are named `<sample>/<input>`.

    Arrays for the `dropped` inputs are ignored. The model had those inputs until the spec's `outputs` removed them.
    `renamed` has the new names of inputs, whose arrays may have either name.
    """
    inputs = {value.name: value for value in model.graph.inputs}
    known = [*inputs, *sorted(dropped)]
    groups: dict[str, dict[str, Array]] = {}
    for key, array in _by_position(read_arrays(path, limits), model).items():
        group, name = split_key(key, known)
        name = name if name in inputs else (renamed or {}).get(name, name)
        if name in inputs:
            groups.setdefault(group, {})[name] = array
    if list(groups) == [""]:
        groups = _rows_for_a_batch_of_one(groups[""], inputs) or groups
    if len(groups) > MAX_SAMPLES:
        raise LimitExceededError(f"samples: {len(groups):,} samples are past the limit of {MAX_SAMPLES}")
    return [
        _feed(arrays, model, f"samples: {group!r}" if group else "samples")
        for group, arrays in (groups or {"": {}}).items()
    ]


def _rows_for_a_batch_of_one(arrays: dict[str, Array], inputs: Mapping[str, Value]) -> dict[str, dict[str, Array]]:
    """Returns each row as a sample, if the arrays hold one larger batch and their inputs take a batch of exactly 1."""
    shapes = [(array.shape, inputs[name].type.shape or ()) for name, array in arrays.items()]
    if not all(len(given) == len(declared) > 0 and declared[0] == 1 for given, declared in shapes):
        return {}
    count, *other_counts = {given[0] for given, _ in shapes}
    if other_counts or count < 2:
        return {}
    rows = range(0, count, -(-count // MAX_SAMPLES))
    return {f"row {row}": {name: array[row : row + 1] for name, array in arrays.items()} for row in rows}


def read_arrays(path: Path, limits: Limits) -> dict[str, Array]:
    """Returns the arrays of an `.npz` file by name."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if _is_content(member)]
            if (size := sum(member.file_size for member in members)) > limits.sample_bytes:
                raise LimitExceededError(
                    f"samples: {size:,} bytes unpacked are past the limit of {limits.sample_bytes:,}"
                )
            arrays = {}
            for member in members:
                with archive.open(member) as file:
                    arrays[member.filename.removesuffix(".npy")] = _read_array(file, member)
    except _READ_ERRORS as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise InvalidSpecError(f"samples: not a whole .npz file, as numpy.savez writes it: {cause}") from None
    if not arrays:
        raise InvalidSpecError("samples: the .npz file holds no arrays")
    return arrays


def _is_content(member: zipfile.ZipInfo) -> bool:
    return not member.is_dir() and not member.filename.startswith("__MACOSX/") and ".DS_Store" not in member.filename


def _read_array(file: IO[bytes], member: zipfile.ZipInfo) -> Array:
    """Reads one array. The header is checked first, because numpy allocates as much memory as the header claims."""
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if dtype.hasobject:
        raise InvalidSpecError(
            f"samples: {member.filename!r} holds pickled objects, which are never loaded; "
            "save plain arrays with numpy.savez(file, **inputs), and text with dtype=str"
        )
    if prod(shape) * max(dtype.itemsize, 1) > member.file_size:
        raise ValueError(f"{member.filename!r} is shorter than its shape says")
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)


def _by_position(arrays: dict[str, Array], model: Model) -> dict[str, Array]:
    """Gives the inputs' names, in order, to the `arr_0`, `arr_1`, ... that `numpy.savez(file, a, b)` writes."""
    required = [value.name for value in model.graph.inputs if value.default is None]
    if list(arrays) == [f"arr_{place}" for place in range(len(required))] and not arrays.keys() & required:
        return dict(zip(required, arrays.values(), strict=True))
    return arrays


def split_key(key: str, names: list[str]) -> tuple[str, str]:
    """Returns the sample and the input that an array's name refers to. The sample is "" if none is named."""
    group, _, name = key.partition("/")
    if key in names:
        return "", key
    if name in names:
        return group, name
    hint = "".join(f"; did you mean {match!r}?" for match in get_close_matches(name or key, names, 1))
    raise InvalidSpecError(f"samples: the model has no input {key!r}; its inputs are {names[:20]}{hint}")


def _feed(arrays: dict[str, Array], model: Model, where: str) -> Values:
    feed: Values = {}
    for value in model.graph.inputs:
        kind = None if value.source is None else value.source.type.WhichOneof("value")
        if value.name in arrays:
            array = _converted(arrays[value.name], value, where)
            feed[value.name] = list(array) if kind == "sequence_type" and array.ndim else array
        elif kind == "optional_type":
            feed[value.name] = None
        elif value.default is None:
            raise InvalidSpecError(f"{where}: there is no array for input {value.name!r}")
    bound_symbols(model, {name: array.shape for name, array in arrays.items()}, where)
    return feed


def _converted(array: Array, value: Value, where: str) -> Array:
    """Converts the array to the input's dtype if its numbers fit, since numpy's defaults are float64 and int64."""
    dtype = element_type(value).dtype
    if dtype == "string" and array.dtype.kind in "SU":
        return (np.char.decode(array, "utf-8", "replace") if array.dtype.kind == "S" else array).astype(object)
    if dtype not in (None, "string") and array.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            converted = array.astype(numpy_dtype(dtype or ""), order="C")
        fits = np.isfinite(converted) == np.isfinite(array) if "float" in (dtype or "") else converted == array
        if np.all(fits):
            return converted
    raise InvalidSpecError(
        f"{where}: input {value.name!r} takes {dtype or 'a map'}, which cannot hold these {array.dtype.name} values"
    )
