"""The ops of graph JSON, GE and TensorFlow. These stateful dialects share most op names, so they share one table.

An op that is not listed has unknown effects. The interpreter that verifies stateful graphs runs the kernels.
"""

from functools import reduce
from typing import Any

import numpy as np

from graphmill.engine.ir.dtypes import dtype_named
from graphmill.engine.ops import numpy_kernels as kernels
from graphmill.engine.ops.entries import Effect, OpInfo, by_op, entry
from graphmill.engine.ops.entries import Trait as T
from graphmill.engine.ops.numpy_kernels import binary, reduction, unary

DIALECTS = ("graph", "ge", "tensorflow")
STATEFUL = DIALECTS[0]
"""The domain to pass to a lookup that is about all the stateful dialects."""

WRITER_PREFIXES = ("Assign", "Apply", "SparseApply", "Scatter", "ResourceApply", "ResourceScatter")
"""An op whose name starts with one of these overwrites its first input, unless the table says that it is pure."""
OPTIMIZER_WRITES = {
    "GradientDescent": 1,
    **dict.fromkeys(("Adagrad", "Momentum", "ProximalAdagrad"), 2),
    **dict.fromkeys(("Adadelta", "Adam", "AdaMax", "Ftrl", "RMSProp"), 3),
    "CenteredRMSProp": 4,
}
"""The number of inputs that each `Apply...` op overwrites: the variable, and then the optimizer's moments."""


def _in_place(*traits: T, **fields: Any) -> OpInfo:
    return entry(T.IN_PLACE, T.SINGLE_OUTPUT, T.KEEPS_DTYPE, *traits, **fields)


def _view(**fields: Any) -> OpInfo:
    return entry(T.VIEW, T.SINGLE_OUTPUT, T.KEEPS_DTYPE, **fields)


def _forwards(*traits: T) -> OpInfo:
    return entry(T.FORWARDS, *traits, effect=Effect.UNKNOWN)


def _update(*traits: T, **fields: Any) -> OpInfo:
    return entry(T.UPDATE, *traits, effect=Effect.WRITES, **fields)


STATEFUL_OPS = by_op(
    {
        # Inputs, outputs, constants and variables
        "Data AnnData AippData": entry(T.INPUT, T.TASKLESS, T.SINGLE_OUTPUT, effect=Effect.READS),
        "Placeholder PlaceholderV2 _Arg": entry(T.INPUT, T.TASKLESS, T.SINGLE_OUTPUT, effect=Effect.READS),
        "RefData": entry(T.INPUT, T.HOLDS_VARIABLE, T.TASKLESS, T.SINGLE_OUTPUT, effect=Effect.READS),
        "NetOutput": entry(T.TASKLESS, T.NO_OUTPUTS, effect=Effect.WRITES),
        "Const Constant": entry(T.CONSTANT, T.TASKLESS, T.SINGLE_OUTPUT),
        "Variable VariableV2": entry(T.VARIABLE, T.HOLDS_VARIABLE, T.TASKLESS, T.SINGLE_OUTPUT, effect=Effect.READS),
        "VarHandleOp": entry(T.HOLDS_VARIABLE, effect=Effect.UNKNOWN),
        "ReadVariableOp": entry(T.IDENTITY, T.SINGLE_OUTPUT, T.KEEPS_DTYPE, effect=Effect.READS),
        # Writers that have a kernel. `stateful.written_ports` recognizes all writers by the start of their names.
        "Assign": _update(T.SINGLE_OUTPUT, kernel=lambda attrs, old, new: new),
        "AssignAdd": _update(kernel=lambda attrs, old, step: old + step),
        "AssignSub": _update(kernel=lambda attrs, old, step: old - step),
        "ApplyGradientDescent": _update(kernel=lambda attrs, old, rate, gradient: old - rate * gradient),
        # Ops that may return the buffer of an input
        "Identity PreventGradient Snapshot StopGradient": entry(T.IDENTITY, T.SINGLE_OUTPUT, T.KEEPS_DTYPE),
        "AsStrided EnsureShape Flatten FlattenV2 ReFormat SqueezeV2 Unsqueeze UnsqueezeV2 View": _view(),
        "Bitcast": entry(T.VIEW, T.SINGLE_OUTPUT),
        "ExpandDims": _view(kernel=lambda attrs, x, axis: np.expand_dims(x, int(axis))),
        "RefIdentity": _view(kernel=lambda attrs, x: x),
        "Reshape": _view(kernel=kernels.reshape),
        "Squeeze": _view(kernel=kernels.squeeze),
        "DestroyTemporaryVariable IdentityN PlaceholderWithDefault": _forwards(),
        "TemporaryVariable": _forwards(T.HOLDS_VARIABLE),
        # Control flow
        "NoOp": entry(T.NO_OUTPUTS),
        "ControlTrigger": _forwards(T.NO_OUTPUTS),
        "Switch RefSwitch SwitchN _SwitchN StreamSwitch": _forwards(T.SWITCH),
        "Merge RefMerge StreamMerge": _forwards(T.MERGE),
        "Enter RefEnter Exit RefExit": _forwards(),
        "NextIteration RefNextIteration": _forwards(T.BACK_EDGE),
        "If StatelessIf Case StatelessCase": entry(T.CONTROL_FLOW, T.BRANCH, effect=Effect.UNKNOWN),
        "For While StatelessWhile": entry(T.CONTROL_FLOW, effect=Effect.UNKNOWN),
        "PartitionedCall StatefulPartitionedCall": entry(T.CONTROL_FLOW, T.CALL, effect=Effect.UNKNOWN),
        # Elementwise ops with one input
        "Abs": entry(T.UNARY, T.IN_PLACE, T.SINGLE_OUTPUT, kernel=unary(np.abs)),  # a complex input gives a real result
        "Ceil": _in_place(T.UNARY, kernel=unary(np.ceil)),
        "Cos": _in_place(T.UNARY, kernel=unary(np.cos)),
        "Elu Erf Gelu LeakyRelu Selu Swish": _in_place(T.UNARY),
        "Exp": _in_place(T.UNARY, kernel=unary(np.exp)),
        "Floor": _in_place(T.UNARY, kernel=unary(np.floor)),
        "Log": _in_place(T.UNARY, kernel=unary(np.log)),
        "Log1p": _in_place(T.UNARY, kernel=unary(np.log1p)),
        "LogicalNot": _in_place(T.UNARY, kernel=unary(np.logical_not)),
        "Neg": _in_place(T.UNARY, kernel=unary(np.negative)),
        "OnesLike": entry(T.UNARY, kernel=unary(np.ones_like)),
        "Reciprocal": _in_place(T.UNARY, kernel=unary(np.reciprocal)),
        "Relu": _in_place(T.UNARY, kernel=lambda attrs, x: np.maximum(x, 0)),
        "Relu6": _in_place(T.UNARY, kernel=lambda attrs, x: np.clip(x, 0, 6)),
        "Round": _in_place(T.UNARY, kernel=unary(np.round)),
        "Rsqrt": _in_place(T.UNARY, kernel=lambda attrs, x: 1 / np.sqrt(x)),
        "Sigmoid": _in_place(T.UNARY, kernel=lambda attrs, x: 1 / (1 + np.exp(-x))),
        "Sign": _in_place(T.UNARY, kernel=unary(np.sign)),
        "Sin": _in_place(T.UNARY, kernel=unary(np.sin)),
        "Softplus": _in_place(T.UNARY, kernel=lambda attrs, x: np.logaddexp(x, 0)),
        "Sqrt": _in_place(T.UNARY, kernel=unary(np.sqrt)),
        "Square": _in_place(T.UNARY, kernel=unary(np.square)),
        "Tanh": _in_place(T.UNARY, kernel=unary(np.tanh)),
        "ZerosLike": entry(T.UNARY, T.KEEPS_DTYPE, kernel=unary(np.zeros_like)),
        # Elementwise ops with two inputs
        "Add": _in_place(T.BROADCASTING, kernel=binary(np.add)),  # not commutative, because it also joins strings
        "AddV2": _in_place(T.BROADCASTING, T.COMMUTATIVE, kernel=binary(np.add)),
        "BiasAdd": _in_place(kernel=kernels.bias_add),
        "Div RealDiv": _in_place(T.BROADCASTING, kernel=kernels.divide),
        "FloorDiv": _in_place(T.BROADCASTING, kernel=binary(np.floor_divide)),
        "FloorMod": _in_place(T.BROADCASTING, kernel=binary(np.mod)),
        "LogicalAnd": _in_place(T.BROADCASTING, T.COMMUTATIVE, kernel=binary(np.logical_and)),
        "LogicalOr": _in_place(T.BROADCASTING, T.COMMUTATIVE, kernel=binary(np.logical_or)),
        "Maximum": _in_place(T.BROADCASTING, kernel=binary(np.maximum)),
        "Minimum": _in_place(T.BROADCASTING, kernel=binary(np.minimum)),
        "Mul": _in_place(T.BROADCASTING, T.COMMUTATIVE, kernel=binary(np.multiply)),
        "Pow": _in_place(T.BROADCASTING, kernel=binary(np.power)),
        "ReluGrad": _in_place(T.BROADCASTING, kernel=lambda attrs, gradient, x: gradient * (x > 0)),
        "SigmoidGrad TanhGrad": _in_place(),
        "SquaredDifference": _in_place(T.BROADCASTING, kernel=lambda attrs, a, b: np.square(a - b)),
        "Sub": _in_place(T.BROADCASTING, kernel=binary(np.subtract)),
        "Equal": entry(T.BROADCASTING, T.COMPARISON, kernel=binary(np.equal)),
        "Greater": entry(T.BROADCASTING, T.COMPARISON, kernel=binary(np.greater)),
        "GreaterEqual": entry(T.BROADCASTING, T.COMPARISON, kernel=binary(np.greater_equal)),
        "Less": entry(T.BROADCASTING, T.COMPARISON, kernel=binary(np.less)),
        "LessEqual": entry(T.BROADCASTING, T.COMPARISON, kernel=binary(np.less_equal)),
        "NotEqual": entry(T.BROADCASTING, T.COMPARISON, kernel=binary(np.not_equal)),
        # Reductions
        "All Any ReduceMax ReduceMean ReduceMeanD ReduceSum ReduceSumD": entry(T.REDUCTION),
        "Max": entry(T.REDUCTION, T.KEEPS_DTYPE, kernel=reduction(np.max)),
        "Mean": entry(T.REDUCTION, T.KEEPS_DTYPE, kernel=reduction(np.mean)),
        "Min": entry(T.REDUCTION, T.KEEPS_DTYPE, kernel=reduction(np.min)),
        "Prod": entry(T.REDUCTION, T.KEEPS_DTYPE, kernel=reduction(np.prod)),
        "Sum": entry(T.REDUCTION, T.KEEPS_DTYPE, kernel=reduction(np.sum)),
        # Random ops
        "DropOutGenMask Multinomial RandomGamma RandomNormal RandomShuffle RandomUniformInt": entry(T.RANDOM),
        "RandomStandardNormal": entry(T.RANDOM, kernel=lambda random, shape: random.standard_normal(shape)),
        "RandomUniform": entry(T.RANDOM, kernel=lambda random, shape: random.random(shape)),
        "TruncatedNormal": entry(T.RANDOM, kernel=lambda random, shape: random.standard_normal(shape).clip(-2, 2)),
        # Other ops
        "AddN": entry(T.KEEPS_DTYPE, kernel=lambda attrs, *terms: reduce(np.add, terms)),
        "BatchMatMul Concat Conv2D Slice Tile": entry(T.KEEPS_DTYPE),
        "Cast": entry(kernel=lambda attrs, x: x.astype(dtype_named(attrs["DstT"]))),
        "ConcatV2": entry(T.KEEPS_DTYPE, kernel=lambda attrs, *parts: np.concatenate(parts[:-1], int(parts[-1]))),
        "Fill": entry(T.KEEPS_DTYPE, kernel=lambda attrs, shape, element: np.broadcast_to(element, tuple(shape))),
        "MatMul": entry(T.KEEPS_DTYPE, T.SINGLE_OUTPUT, kernel=kernels.matmul),
        "MatMulV2": entry(kernel=kernels.matmul),
        "Pack": entry(T.KEEPS_DTYPE, kernel=lambda attrs, *parts: np.stack(parts, attrs.get("axis", 0))),
        "Rank": entry(T.READS_SHAPE_ONLY, kernel=lambda attrs, x: np.int32(x.ndim)),
        "Shape": entry(T.READS_SHAPE_ONLY, kernel=lambda attrs, x: np.array(x.shape, attrs.get("out_type", "int32"))),
        "ShapeN Size": entry(T.READS_SHAPE_ONLY),
        "Softmax": entry(T.KEEPS_DTYPE, kernel=kernels.softmax),
        "Transpose": entry(T.KEEPS_DTYPE, kernel=lambda attrs, x, perm: x.transpose(tuple(perm))),
        # Ops of which the engine knows only that they are pure
        """
        ArgMax ArgMaxV2 ArgMin AvgPool AvgPoolGrad BatchMatMulV2 BiasAddGrad BroadcastGradientArgs BroadcastTo ConcatD
        ConcatOffset ConcatV2D Conv Conv2DBackpropFilter Conv2DBackpropInput Conv3D Cumsum DepthwiseConv2D
        DepthwiseConv2dNative DynamicStitch Gather GatherNd GatherV2 Gemm HistogramSummary ImageSummary
        InvertPermutation L2Loss LayerNorm LogSoftmax LogSoftmaxV2 MaxPool MaxPoolGrad MergeSummary OneHot Pad PadV2
        Range ScalarSummary ScatterNd Select SelectV2 SoftmaxCrossEntropyWithLogits SoftmaxV2
        SparseSoftmaxCrossEntropyWithLogits Split SplitV StridedSlice TopKV2 TransData TransposeD Unpack Where
        """: entry(),
    }
)
