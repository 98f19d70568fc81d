"""Rules for ONNX, a family to a module. The registry finds every rule that is defined here."""
