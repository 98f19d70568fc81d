"""Lets the tests run on the oldest onnx and ONNX Runtime that graphmill supports. On the newest, it does nothing.

A test is skipped when it builds a model whose opset or IR version is newer than the installed libraries take, or when
it is listed in `_NEWEST_ONLY`.
"""

import os
import re
from functools import cache

import onnx
import pytest

from graphmill.engine.ops.table import REVIEWED_OPSETS
from tests.support import judge

_NEWEST_ONLY = {
    "the reference is onnx itself": "node_suite|_as_onnx_|exactly_the_ops_of_the_standard",
    "it asks for a newer opset": "half_precision_is_quantized|only_as_its_function_body|-13-22-|Sigmoid.x.-Swish",
    "the runtime lacks Attention": "to_23|fused_decoder_is_right|position_bias_that|pinned_transformer_gets",
    "onnx's parser lacks quoted names": "named_by_a_formula",
    "onnx's from_array lacks bfloat16": "(keeps_its_interface|cast_from_half).*bfloat16|a_model_in_bfloat16",
    "onnx lacks device configurations": "test_metadata.*(fused_node|sharding|inlined_body|unknown_op)",
    "the runtime cannot run the original": (
        r"reduce_no_axes|through_a_scaler|limited_to_other_dtypes|LayerNormalization<axis = 1>\(x, w, w\)"
        r"|those_of_a_run.(MoE|GatherBlockQuantized|TreeEnsemble)|abs_of_least_integer|integer_scale_wraps"
        r"|claimed_heir.*narrow_types|becomes_float_arithmetic.image-ConvInteger"
    ),
    "an older pydantic writes another JSON Schema": "published_schema_is_current",
    "the runtime's result differs from one session to the next": "only_prepacking_shows",
    "the runtime crashes": "random_chains_at_every_small_size",
    "the runtime's own result is inexact": (
        r"layer_norm_far_from_zero|keep_their_spread.LayerNorm|same_result_as_the_runtime.(Ceil|Floor|Sqrt)"
        r"|awkward_floats.*-(LeakyRelu|PRelu|Erf|Log|Sqrt|Pow)-|needs_consent.Log"
        r"|standard_ones.*SkipSimplifiedLayerNormalization<epsilon = 0.1>.x, x, w_a, w_b"
    ),
    "the runtime reduces an empty tensor wrongly": "agree_wherever_the_original_runs|norms_of_empty_batch",
    "the runtime lacks kernels for int4 and blocks": (
        r"docs_binds_where|no_sample_reaches_stays|limit_that_binds|alternatives_are_returned|matters_least"
        r"|misses_on_the_held_out_samples|top1_is_a_budget|far_too_high|ragged_blocks|forms_and_the_opset.onnxruntime"
    ),
}
"""For each reason, a pattern for the ids of tests."""
_IS_OLDER = onnx.defs.onnx_opset_version() < REVIEWED_OPSETS[""]
_NAMED_NODE = re.compile(r'\[("[^"]*"|[A-Za-z_]\w*)\](\s*,?\s*(\w+)[\w, ]*=\s*[\w.:]+\s*[<(])')
_EMPTY_PORT = re.compile(r'(?<![\[:])(?<!: )""(?=\s*[,)]|\s*=)')
_ABSENT = "absent_port"
_parse_model, _make_model = onnx.parser.parse_model, onnx.helper.make_model


def pytest_configure():
    if _IS_OLDER:
        onnx.parser.parse_model = lambda text: _skip_if_too_new(_parse_newer_syntax(text))
        onnx.helper.make_model = lambda *args, **kwargs: _skip_if_too_new(_make_model(*args, **kwargs))


def pytest_runtest_setup(item):
    for reason, pattern in _NEWEST_ONLY.items() if _IS_OLDER else ():
        if re.search(pattern, item.nodeid):
            pytest.skip(f"needs a newer onnx or ONNX Runtime: {reason}")


def _skip_if_too_new(model):
    opset = max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=0)
    in_a_test = "PYTEST_CURRENT_TEST" in os.environ
    if in_a_test and (opset > _newest_opset() or model.ir_version > onnx.IR_VERSION):
        pytest.skip("needs a newer onnx or ONNX Runtime: the model has a newer opset or IR version")
    return model


@cache
def _newest_opset():
    """The newest opset that both libraries take."""
    for opset in range(onnx.defs.onnx_opset_version(), 0, -1):
        header = f'<ir_version: 8, opset_import: ["": {opset}]>'
        try:
            judge.session(_parse_model(header + "g (float x) => (float y) { y = Neg(x) }"))
        except Exception:
            continue
        return opset
    raise AssertionError("ONNX Runtime loads no model")


def _parse_newer_syntax(text):
    """Also parses a node's name and its empty ports, as in `[name] y = Op(x, "", z)`, which onnx 1.17 does not."""
    try:
        return _parse_model(text)
    except onnx.parser.ParseError:
        text = _EMPTY_PORT.sub(_ABSENT, text)
    names = {output: name.strip('"') for name, _, output in _NAMED_NODE.findall(text)}
    model = _parse_model(_NAMED_NODE.sub(r"\2", text))
    for holder in (model.graph, *model.functions):
        for node in judge.all_nodes(holder.node):
            if name := names.get(next(filter(None, node.output), "")):
                node.name = name
            for ports in (node.input, node.output):
                ports[:] = ["" if port == _ABSENT else port for port in ports]
    return model
