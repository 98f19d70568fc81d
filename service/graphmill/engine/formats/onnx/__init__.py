"""Reads and writes ONNX. Large tensors stay in their files and are copied from file to file."""

from graphmill.engine.formats.onnx.files import external_files, load_binary, load_text, load_textproto, save

__all__ = ["external_files", "load_binary", "load_text", "load_textproto", "save"]
