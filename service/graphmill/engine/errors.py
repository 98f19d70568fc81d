"""Failures that are the input's doing. Each has a stable code, and a message that names the cause."""


class GraphmillError(Exception):
    """A job that cannot be done as asked. Trying again would fail in the same way."""

    code = "failed"


class InvalidGraphError(GraphmillError):
    """The graph, or a file that came with it, cannot be read or is not well formed."""

    code = "invalid_graph"


class InvalidProfileError(GraphmillError):
    """The profile cannot be read, or is not of this graph."""

    code = "invalid_profile"


class InvalidSpecError(GraphmillError):
    """The spec is malformed, or asks for something that this graph does not allow."""

    code = "invalid_spec"


class LimitExceededError(GraphmillError):
    """The job is past a documented limit."""

    code = "limit_exceeded"


class VerificationError(GraphmillError):
    """The result disagrees with the original, and no correct result could be made instead."""

    code = "verification_failed"
