"""Benchmarks, run as `python -m benchmarks`."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # judges and peers import ONNX Runtime without graphmill
