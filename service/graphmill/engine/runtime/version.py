"""Tells which release of ONNX Runtime is installed."""

from graphmill.engine.runtime.isolation.process import isolated


def runtime_version() -> str:
    """Asks the module, since its package has another name in each build, such as `onnxruntime-gpu`."""
    import onnxruntime

    return str(onnxruntime.__version__)


def subprocess_version() -> str:
    """Returns the same as `runtime_version`, without loading ONNX Runtime into this process."""
    return isolated(runtime_version, doing="starting ONNX Runtime")


def is_at_least(major: int, minor: int) -> bool:
    return tuple(map(int, subprocess_version().split(".")[:2])) >= (major, minor)
