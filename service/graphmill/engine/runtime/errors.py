"""The ways in which work in ONNX Runtime can fail."""


class RunError(Exception):
    """ONNX Runtime cannot load a model, or cannot run it on these inputs."""


class StoppedError(RunError):
    """The work did not finish, and might finish on another machine or with other limits."""

    code: str
    """The code of the warning that the job gets."""


class TooSlowError(StoppedError):
    """The work passed its time limit."""

    code = "runtime_timeout"


class OutOfMemoryError(StoppedError):
    """The work passed its memory limit, or the system refused it memory."""

    code = "out_of_memory"


class CrashError(StoppedError):
    """The process ended by itself, as on a segmentation fault, or the system refused it a file or a thread."""

    code = "runtime_crashed"
