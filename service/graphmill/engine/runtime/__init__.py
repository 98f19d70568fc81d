"""All use of ONNX Runtime, which is imported only when a job needs it."""
