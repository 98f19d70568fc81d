"""What a runtime is to graphmill. A built-in runtime or a plug-in subclasses `Runtime` and `Session`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Flag, auto
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

Values = dict[str, Any]
"""Inputs or outputs by name: arrays for tensors, lists for sequences, dicts for maps, and None for empty optionals."""


class Capability(Flag):
    """What a runtime can do. The engine asks for these, and never for a runtime's name."""

    NONE = 0
    RUN = auto()
    TIME = auto()
    """Its times are those of the real device, and not of a simulator."""
    FALL_BACK = auto()
    """It runs the nodes that its device refuses on the CPU."""
    REPLACE_WEIGHTS = auto()
    """A feed may replace a weight that the model also lists as an input."""
    FUSE_PATTERNS = auto()
    """It fuses spelled-out activations, normalizations and attention into kernels of its own."""
    FOLD_CASTS = auto()
    """It computes the Cast of a weight once when it loads a model, but a DequantizeLinear in each run."""
    CAST_INT4 = auto()
    BLOCK_KERNELS = auto()
    """It runs MatMulNBits and GatherBlockQuantized, with 4 and with 8 bits."""
    INTEGER_LSTM = auto()
    """It runs DynamicQuantizeLSTM."""
    INTEGER_CHAINS = auto()
    """It runs the activations, sums and pools between Q/DQ pairs on integers, as it does Conv and MatMul."""
    CONSTANT_SCALES = auto()
    """It computes on integers only behind Q/DQ pairs with constant scales, and never with dynamic ranges."""
    WHOLE_GROUPS = auto()
    """It computes on integers only where Q/DQ pairs surround a node, on its output too."""
    FULL_RANGE = auto()
    """Its sums of int8 products never saturate, as those of some CPUs do."""
    FAST_FLOAT16 = auto()
    """A layer takes less time in float16 than in float32."""
    CPU_KERNELS = auto()
    """It runs ops on ONNX Runtime's CPU kernels, so their dtypes limit it, and the forms tuned for them are fast."""
    WIDEN_FLOAT16 = auto()
    """It computes float16 ops in float32, so they save no time."""


class Description(NamedTuple):
    """A runtime as it is installed on this machine."""

    name: str
    version: str
    device: str
    """The hardware that its times were taken on."""
    missing: Capability = Capability.NONE
    """The capabilities that this installation lacks, because it is old or its device is absent."""

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


class Refusal(NamedTuple):
    reason: str
    node: str | None = None
    """The name of the refused node, or None if the runtime does not say which one it is."""


@dataclass(frozen=True)
class Settings:
    """The options of a session. The defaults are those of a user who sets none."""

    optimized: bool = True
    """Whether the runtime applies its own graph optimizations. A runtime that has no such switch ignores this."""
    threads: int = 0
    """The threads within one op. With 0, the runtime chooses."""


DEFAULT, UNOPTIMIZED, ONE_THREAD = Settings(), Settings(optimized=False), Settings(threads=1)


class Session(ABC):
    """A loaded model."""

    @abstractmethod
    def run(self, feed: Mapping[str, Any], outputs: Sequence[str] | None = None) -> Values:
        """Returns the named outputs, or all of them in the model's order."""

    def time(self, feed: Mapping[str, Any], runs: int = 1) -> float:
        """Returns the mean seconds of some runs in a row. The caller warms the session up."""
        started = self.clock()
        for _ in range(runs):
            self.run(feed)
        return max(self.clock() - started, 1e-9) / runs

    def clock(self) -> float:
        return perf_counter()


class Runtime(ABC):
    """Compiles, runs and times ONNX models. The constructor's keywords are a target's `runtime_options`.

    The object is pickled, and its methods are called in a subprocess, where they may raise, crash or hang. Only they
    should import the runtime's library.
    """

    capabilities = Capability.RUN | Capability.TIME
    """What a current release can do on its device. This is read even where the library is not installed."""

    @abstractmethod
    def describe(self) -> Description:
        """Raises an error that says what to install, if the runtime cannot even compile here."""

    @abstractmethod
    def open(self, model: Path, settings: Settings) -> Session: ...

    def refusals(self, model: Path) -> list[Refusal]:
        """Returns what the runtime does not take of a model. An error that it raises refuses the model as a whole."""
        self.open(model, DEFAULT)
        return []
