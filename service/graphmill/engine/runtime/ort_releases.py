"""Finds the oldest release of ONNX Runtime whose CPU provider loads a model, without asking the runtime.

The tables come from the schemas and the kernels in the first wheel of each release, from 1.16 to 1.32.
"""

from collections.abc import Iterator

from graphmill.engine.formats.onnx.types import DTYPE_NAMES
from graphmill.engine.ir import Model, Node
from graphmill.engine.ir.model import body_records
from graphmill.engine.report.target import Requirements

_STANDARD_DOMAINS = {"", "ai.onnx.ml"}

_VERSIONS = {
    "1.16": (9, 19, 3),
    "1.17": (9, 20, 4),
    "1.18": (10, 21, 4),
    "1.21": (10, 22, 5),
    "1.23": (11, 23, 5),
    "1.24": (13, 25, 5),
    "1.25": (13, 26, 5),
    "1.32": (14, 28, 5),
}
"""The highest IR version, standard opset and `ai.onnx.ml` opset that each release runs."""

_INTEGERS = "int8,uint8,int16,uint16,uint32,uint64"
_ADDED = {
    "1.17": """ms.MatMulNBits,ms.MatMulBnb4,ms.RotaryEmbedding,ms.SkipSimplifiedLayerNormalization,ms.WhisperBeamSearch
        ms.Attention:rotary_embedding_dim ms.MultiHeadAttention:unidirectional
        ms.QuantizeLinear,ms.DequantizeLinear:int16,uint16 ms.DequantizeLinear:int32""",
    "1.18": "ms.GroupQueryAttention ms.MatMulNBits:input4 ConstantOfShape,IsInf,IsNaN:bfloat16",
    "1.19": """QuantizeLinear,DequantizeLinear,ms.QuantizeLinear,ms.DequantizeLinear,Transpose:int4,uint4 Trilu:bool
        ms.MatMulNBits:input5 ms.RotaryEmbedding:is_packed_batching ms.SparseAttention
        QuantizeLinear,DequantizeLinear:block_size""",
    "1.20": """ms.GatherBlockQuantized,ms.DecoderMaskedMultiHeadAttention,ms.DynamicTimeWarping,ms.UnfoldTensor
        ms.GroupQueryAttention:smooth_softmax,softcap QLinearMatMul:opset21 ArgMax,ArgMin,ReduceMean:int64
        ArgMin:int8,uint8 ReduceL1,ReduceL2,ReduceLogSum,ReduceProd:float64""",
    "1.21": f"""Add,Sub,Mul,Div,Equal,Greater,GreaterOrEqual,Less,LessOrEqual:{_INTEGERS} Neg:int16
        DepthToSpace:uint8""",
    "1.22": "ms.GatherBlockQuantized:uint8 ms.GroupQueryAttention:input9,input10 ms.MultiHeadAttention:input8,input9",
    "1.23": """Cast:int4,uint4 ms.MatMulNBits:bits8 ms.GatherBlockQuantized:bits ms.QMoE SplitToSequence:bool
        ms.GroupQueryAttention:input11,qk_output""",
    "1.24": """Cast:int2,uint2 ConvInteger:int8 Max,Min:int8,uint8 RotaryEmbedding:rotary_embedding_dim
        ms.MatMulNBits:bits2 ms.MoE ms.QMoE:block_size""",
    "1.25": """DeformConv,TensorScatter LpNormalization:opset22
        ms.GroupQueryAttention:input12,input13,k_quant_type,v_quant_type,kv_cache_bit_width""",
    "1.26": "TopK:int8,uint8,int16 ms.FusedMatMul:float64 ms.CausalConvWithState,ms.LinearAttention",
    "1.27": "Cast:float8_e8m0fnu ms.GroupQueryAttention:int8,uint8 ms.QMoE:quant_type",
    "1.28": """DepthToSpace:int8 SpaceToDepth:int8,uint8 ms.MatMulNBits:weight_prepacked
        ms.GroupQueryAttention:input14,input15,qk_norm_epsilon""",
    "1.29": "Cos:float64 Trilu:int32 ms.GroupQueryAttention:sliding_window_cache ms.MRotaryEmbedding",
    "1.30": """LayerNormalization,SimplifiedLayerNormalization:bfloat16 ms.GroupQueryAttention:causal
        ms.SkipLayerNormalization,ms.SkipSimplifiedLayerNormalization:bfloat16
        ms.EngramGate,ms.GatedAdd,ms.GatedRMSNorm,ms.LinearAttentionGate,ms.NGramHashMapping""",
    "1.31": """Where:int8,uint32 ms.GatherBlockQuantized:float4_e2m1fn,float8_e4m3fn,float8_e5m2
        ms.BranchwiseRMSNorm,ms.HyperConnectionPreMix,ms.HyperConnectionPostMix,ms.ScaledSiLU,ms.VarlenNGramHashMapping""",
    "1.32": """BitShift:uint16 Pad:bfloat16 ms.GroupQueryAttention:input16,k_norm_epsilon,q_norm_epsilon
        ms.GatedDeltaNet,ms.GatherPacked,ms.MoEGroupRouter,ms.VarlenCausalConvWithState
        Attention:left_window_size,right_window_size""",
}
"""What each release added: ops, or `ops:features` with the features that `_features` finds. `ms` is `com.microsoft`."""


def _first_releases() -> dict[tuple[str, str], dict[str, str]]:
    """Returns the release that added each feature, by domain and op. The op itself is the empty feature."""
    found: dict[tuple[str, str], dict[str, str]] = {}
    for release, entries in _ADDED.items():
        for ops, _, features in (entry.partition(":") for entry in entries.split()):
            for op in ops.split(","):
                key = ("com.microsoft", op[3:]) if op.startswith("ms.") else ("", op)
                found.setdefault(key, {}).update(dict.fromkeys(features.split(","), release))
    return found


_FIRST_RELEASES = _first_releases()


def newest_opset(version: str) -> int:
    """Returns the highest standard opset that a release runs."""
    installed = [int(part) for part in version.split(".")[:2]]
    return max(opset for name, (_, opset, _) in _VERSIONS.items() if [*map(int, name.split("."))] <= installed)


def requirements(model: Model) -> Requirements:
    versions = model.ir_version, model.opset, model.opsets.get("ai.onnx.ml", 0)
    oldest = next((name for name, highest in _VERSIONS.items() if all(map(int.__le__, versions, highest))), None)
    releases, keys = set[str](), set[tuple[str, str, str]]()
    for node in model.graph.all_nodes():
        keys.add((node.domain, node.op, node.overload))
        if added := _FIRST_RELEASES.get((node.domain, node.op)):
            releases.update(added[feature] for feature in _features(node, model) if feature in added)
    for function in model.functions.values():
        for key, record in body_records(function):
            keys.add(key)
            added = _FIRST_RELEASES.get(key[:2], {})
            releases.update(added[name] for name in ("", *(attr.name for attr in record.attribute)) if name in added)
    domains = {domain for domain, _, _ in keys - model.functions.keys()} - _STANDARD_DOMAINS
    return Requirements(onnxruntime=oldest and max({oldest, *releases}), domains=sorted(domains))


def _features(node: Node, model: Model) -> Iterator[str]:
    """Yields what a node uses. A dtype is seen only if the model stores or declares it, as it does for weights."""
    yield from ("", *node.attrs)
    for value in (*node.inputs, *node.outputs):
        dtype = value.type.dtype if value.const is None else value.const.dtype
        if dtype and (dtype != "int64" or value is node.input(0)):  # axes and indices are always int64
            yield dtype
    if node.domain:
        yield from (f"bits{node.attrs.get('bits')}", *(f"input{port}" for port in range(len(node.inputs))))
    elif node.op == "Cast":
        yield DTYPE_NAMES.get(node.attrs.get("to", 0), "")
    yield from (f"opset{opset}" for opset in (21, 22) if model.opset >= opset)
