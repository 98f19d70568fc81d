"""Tells which release of ONNX Runtime is installed."""


def runtime_version() -> str:
    """Asks the module, since its package has another name in each build, such as `onnxruntime-gpu`."""
    import onnxruntime

    return str(onnxruntime.__version__)
