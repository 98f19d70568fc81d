"""What a job is given besides its spec. Importing this loads no model library."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

Progress = Callable[[str], None]
"""Called with the name of each stage as it starts."""


@dataclass(frozen=True)
class JobFiles:
    """The input files. Their names mean nothing: formats are told by content."""

    model: Path
    data: Mapping[str, Path] | None = None
    """External data by uploaded name. None means that it lies in the model's folder."""
    profile: Path | None = None
    samples: Path | None = None
    """Inputs to verify on, as an `.npz` file."""


@dataclass(frozen=True)
class Limits:
    """Bounds past which a graph is refused."""

    nodes: int = 2_000_000
    nesting: int = 24
    tensor_bytes: int = 16 * 2**30
    sample_bytes: int = 2 * 2**30
