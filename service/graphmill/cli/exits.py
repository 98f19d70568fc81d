"""Exit statuses, and errors as a terminal shows them."""

from typing import TYPE_CHECKING

from graphmill.engine.errors import GraphmillError

if TYPE_CHECKING:
    from graphmill.engine.report import Report

FAILED = 1
USAGE = 2
UNAVAILABLE = 3
DENIED = 4
NOT_ACCEPTED = 5

_STATUS_BY_CODE = {
    "invalid_spec": USAGE,
    "invalid_request": USAGE,
    "invalid_settings": USAGE,
    "strict": NOT_ACCEPTED,
    "gate_failed": NOT_ACCEPTED,
    "unreachable": UNAVAILABLE,
    "unavailable": UNAVAILABLE,
    "queue_full": UNAVAILABLE,
    "bad_response": UNAVAILABLE,
    "unauthorized": DENIED,
    "forbidden": DENIED,
}


class StrictError(GraphmillError):
    """The job succeeded, but `--strict` asks for more."""

    code = "strict"


class GateError(GraphmillError):
    """The job succeeded, but its result is not to be released."""

    code = "gate_failed"


def require_accepted(report: "Report", *, strict: bool) -> None:
    if strict:
        require_strict(report)
    if report.gate and not report.gate.passed:
        failed = (f"{check.title}: {check.text()}" for check in report.gate.checks if not check.passed)
        raise GateError(f"the gate failed on {'; '.join(failed)}")


def require_strict(report: "Report") -> None:
    """Raises unless the result and its parts were verified, and the result fits its target and keeps its budget."""
    for model in (report.models or {}).values() if report.verification.status == "passed" else ():
        require_strict(model)
    verdicts = {
        "verification": report.verification,
        "the parts' verification": report.partition and report.partition.verification,
    }
    for what, verdict in verdicts.items():
        if verdict and verdict.status != "passed":
            raise StrictError(f"--strict: {what} was {verdict.status}: {verdict.reason}")
    if report.target and not report.target.fits:
        raise StrictError(f"--strict: the result does not fit {report.target.name}")
    if report.compress and report.compress.status != "compressed":
        raise StrictError(f"--strict: the model was not compressed: {report.compress.reason}")
    if report.compress and not report.compress.budget_shown:
        raise StrictError(f"--strict: the accuracy budget was {report.compress.verdict()}")


def status_for(code: str) -> int:
    return _STATUS_BY_CODE.get(code, FAILED)


def code_of(error: GraphmillError | OSError) -> str:
    return error.code if isinstance(error, GraphmillError) else "file_error"


def describe(error: GraphmillError | OSError) -> str:
    from graphmill.engine.report.text import printable

    if isinstance(error, OSError) and error.filename:
        return printable(f"{error.filename}: {error.strerror}")
    return printable(str(error))
