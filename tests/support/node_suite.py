"""ONNX's own node test cases."""

import warnings
from functools import cache

from onnx.backend.test.loader import load_model_tests


@cache
def node_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the cases overflow and divide by zero on purpose
        return load_model_tests(kind="node")
