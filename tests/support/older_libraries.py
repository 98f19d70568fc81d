"""Lets the tests run on the oldest onnx and ONNX Runtime that graphmill supports. On the newest, it does nothing.

A test is skipped when it builds a model whose opset or IR version is newer than the installed libraries take. A test
that needs a newer library for another reason says so:

    @pytest.mark.needs("onnxruntime", "1.23", reason="it has no float16 Mod before")
"""

import os
import re
from functools import cache

import onnx
import onnxruntime
import pytest
from packaging.version import Version

from graphmill.engine.ops.table import REVIEWED_OPSETS
from tests.support import judge

INSTALLED = {"onnx": Version(onnx.__version__), "onnxruntime": Version(onnxruntime.__version__)}
_NAMED_NODE = re.compile(r'\[("[^"]*"|[A-Za-z_]\w*)\](\s*,?\s*(\w+)[\w, ]*=\s*[\w.:]+\s*[<(])')
_parse_model, _make_model = onnx.parser.parse_model, onnx.helper.make_model


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(library, version, reason): skips a test on an older onnx or onnxruntime")
    if onnx.defs.onnx_opset_version() < REVIEWED_OPSETS[""]:
        onnx.parser.parse_model = lambda text: _skip_if_too_new(_parse_with_node_names(text))
        onnx.helper.make_model = lambda *args, **kwargs: _skip_if_too_new(_make_model(*args, **kwargs))


def pytest_runtest_setup(item):
    for mark in item.iter_markers("needs"):
        library, version = mark.args
        if INSTALLED[library] < Version(version):
            pytest.skip(f"needs {library} {version}: {mark.kwargs['reason']}")


def _skip_if_too_new(model):
    opset = max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=0)
    in_a_test = "PYTEST_CURRENT_TEST" in os.environ
    if in_a_test and (opset > newest_opset() or model.ir_version > onnx.IR_VERSION):
        pytest.skip("the model's opset or IR version is too new for the installed onnx or ONNX Runtime")
    return model


@cache
def newest_opset():
    """The newest opset that both libraries take."""
    for opset in range(onnx.defs.onnx_opset_version(), 0, -1):
        header = f'<ir_version: 8, opset_import: ["": {opset}]>'
        try:
            judge.session(_parse_model(header + "g (float x) => (float y) { y = Neg(x) }"))
        except Exception:
            continue
        return opset
    raise AssertionError("ONNX Runtime loads no model")


def _parse_with_node_names(text):
    """Parses `[name] y = Op(x)`, which onnx 1.17 does not."""
    try:
        return _parse_model(text)
    except onnx.parser.ParseError:
        names = {output: name.strip('"') for name, _, output in _NAMED_NODE.findall(text)}
        model = _parse_model(_NAMED_NODE.sub(r"\2", text))
    for holder in (model.graph, *model.functions):
        for node in judge.all_nodes(holder.node):
            if name := names.get(next(filter(None, node.output), "")):
                node.name = name
    return model
