"""Graphs that GE and TensorFlow write as protobuf text."""
