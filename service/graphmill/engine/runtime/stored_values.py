"""Keeps the outputs of runs in files. Those of a language model, or a model's inner tensors, can outgrow its weights.

The subprocess imports this module too, so that large outputs never pass through the job's own memory.
"""

import pickle
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from graphmill.engine.runtime.protocol import Session, Values

_MEMORY_BYTES = 32 * 2**20


@dataclass(frozen=True, eq=False)
class StoredValues(Mapping[str, Any]):
    """Values in a file. Each is read again whenever it is asked for."""

    path: Path
    offsets: Mapping[str, int]

    def __getitem__(self, name: str) -> Any:
        with self.path.open("rb") as file:
            file.seek(self.offsets[name])
            return pickle.load(file)

    def __contains__(self, name: object) -> bool:
        return name in self.offsets

    def __iter__(self) -> Iterator[str]:
        return iter(self.offsets)

    def __len__(self) -> int:
        return len(self.offsets)

    def select(self, names: Mapping[str, str]) -> "StoredValues":
        """Returns the values that the keys of `names` name, each under its new name."""
        return StoredValues(self.path, {new: self.offsets[old] for old, new in names.items()})


def store(values: Values, folder: Path) -> StoredValues:
    offsets = {}
    with NamedTemporaryFile(dir=folder, suffix=".values", delete=False) as file:
        for name, value in values.items():
            offsets[name] = file.tell()
            pickle.dump(value, file, protocol=5)
    return StoredValues(Path(file.name), offsets)


def run_into_file(
    session: Session, feed: Values, folder: Path, outputs: Sequence[str] | None = None, more: StoredValues | None = None
) -> StoredValues:
    """Runs a session in the subprocess. `more` has further inputs."""
    return store(session.run({**feed, **(more or {})}, outputs), folder)


class OutputStore:
    """Holds outputs in memory up to a total, and later ones in files in `folder`. Without a folder it holds all."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder, self._total = folder, 0

    def keep(self, outputs: Values) -> Mapping[str, Any]:
        self._total += sum(getattr(value, "nbytes", 0) for value in outputs.values())
        return outputs if self._total <= _MEMORY_BYTES or self._folder is None else store(outputs, self._folder)
