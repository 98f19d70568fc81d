"""Reads and writes graph JSON.

GE and TensorFlow files are converted to the same records, so one builder validates all three formats.
"""
