"""The `target` and `requires` sections."""

from typing import Literal

from graphmill.engine.report.accuracy import AccuracyReport, OutputReport
from graphmill.engine.report.base import ReportModel


class Requirements(ReportModel):
    """What the returned ONNX file needs of the runtime that loads it."""

    onnxruntime: str | None
    """The oldest release of ONNX Runtime, from 1.16 on, that has the file's IR version, opsets and ops. None if the
    file is newer than every known release. A rare dtype or attribute may need a later one."""
    domains: list[str]
    """The domains of its ops that are not part of ONNX. Other runtimes may not load a file that has any."""


class Unsupported(ReportModel):
    """A node that the target does not take. `node` and `op` are empty if the reason concerns the whole model."""

    node: str
    op: str
    reason: str
    help: str | None = None
    """What the user can change so that it fits, if anything is known to help."""


class Approximation(ReportModel):
    """One use of a lowering that is not exact."""

    node: str
    tensor: str = ""
    """The first output of `node`."""
    op: str
    """The op that was approximated. It may be one step in the lowering of `node`, as Erf is for Gelu."""
    rule: str
    description: str
    bound: float | None
    """The largest absolute error in the output of `op`. None if it is exact while the stated assumption holds."""


class KeptNode(ReportModel):
    """A node that stays float32."""

    node: str
    op: str
    reason: str


class Float16Report(AccuracyReport):
    """How a float32 model was converted, and how close it is to the original in real float16."""

    reason: str | None = None
    """Why the whole model stays float32, if it does."""
    casts: int = 0
    """The number of Casts that were added between float16 and float32."""
    kept: list[KeptNode] = []
    """The nodes that stay float32, each with its reason."""


class TargetRun(ReportModel):
    """How the result's outputs in the target's runtime, at its real precision, compare with those in ONNX Runtime."""

    status: Literal["passed", "failed", "skipped"]
    """It fails if the result does not run there, or misses the default accuracy budget. It then does not fit."""
    reason: str | None = None
    samples: int = 0
    outputs: dict[str, OutputReport] = {}


class TargetReport(ReportModel):
    """Whether the result fits the target."""

    name: str
    fits: bool
    checked_by: str | None = None
    """The runtime that was asked, such as `qnn 2.51.0`. Null if only the table was."""
    not_checked: str | None = None
    """Why the target's runtime was not asked, and what to install."""
    run: TargetRun | None = None
    unsupported: list[Unsupported] = []
    approximations: list[Approximation] = []
    float16: Float16Report | None = None
    """Set if the target asks for float16. `verification` then describes the float32 model before its conversion."""
