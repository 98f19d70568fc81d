import os

# ONNX Runtime's official builds send telemetry unless this is set before they are imported. Subprocesses inherit it.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
