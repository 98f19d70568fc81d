"""Reads the graphs that Huawei's Graph Engine (GE) and TensorFlow dump as protobuf text."""
