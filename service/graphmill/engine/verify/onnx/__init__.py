"""Compares an ONNX result with its original in ONNX Runtime."""
