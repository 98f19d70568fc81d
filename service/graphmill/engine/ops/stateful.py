"""What we know of the ops of graph JSON, GE and TensorFlow, which largely share their names.

An op that is not listed has unknown effects. Nothing here applies to an ONNX node.
"""

from graphmill.engine.ir.graph import Graph
from graphmill.engine.ir.node import Node, Value

DIALECTS = ("graph", "ge", "tensorflow")

INPUTS = frozenset({"Data", "AnnData", "AippData", "RefData", "Placeholder", "PlaceholderV2", "_Arg"})
CONSTANTS = frozenset({"Const", "Constant"})
VARIABLES = frozenset({"Variable", "VariableV2"})
TASKLESS = INPUTS | CONSTANTS | VARIABLES | {"NetOutput"}
WITHOUT_OUTPUTS = frozenset({"NoOp", "NetOutput", "ControlTrigger"})

SNAPSHOTS = frozenset({"Identity", "StopGradient", "PreventGradient", "Snapshot", "ReadVariableOp"})
"""They give their input as it is when they run. A runtime may or may not copy it."""
VIEWS = frozenset(
    {"Reshape", "Squeeze", "SqueezeV2", "Unsqueeze", "UnsqueezeV2", "ExpandDims", "Flatten", "FlattenV2", "Bitcast"}
    | {"ReFormat", "RefIdentity", "EnsureShape", "View", "AsStrided"}
)
"""Their output is the buffer of their first input."""
SWITCHES = frozenset({"Switch", "RefSwitch", "SwitchN", "_SwitchN", "StreamSwitch"})
"""Only one output is live. Whatever waits for a dead one, by data or control edge, does not run."""
MERGES = frozenset({"Merge", "RefMerge", "StreamMerge"})
"""They run as soon as any one data input is live, so they do not wait for the others."""
FORWARDERS = SWITCHES | MERGES | {"Enter", "RefEnter", "Exit", "RefExit", "NextIteration", "RefNextIteration"}
FORWARDERS |= {"IdentityN", "PlaceholderWithDefault", "ControlTrigger", "TemporaryVariable", "DestroyTemporaryVariable"}
"""Any of their outputs may be the buffer of any input, and when they run is their own affair."""
CALLS = frozenset({"PartitionedCall", "StatefulPartitionedCall"})
CONTROL_FLOW = CALLS | {"If", "StatelessIf", "Case", "StatelessCase", "While", "StatelessWhile", "For"}

ELEMENTWISE = frozenset(
    {"Abs", "Add", "AddV2", "BiasAdd", "Ceil", "Cos", "Div", "Elu", "Erf", "Exp", "Floor", "FloorDiv", "FloorMod"}
    | {"Gelu", "LeakyRelu", "Log", "Log1p", "LogicalAnd", "LogicalNot", "LogicalOr", "Maximum", "Minimum", "Mul", "Neg"}
    | {"Pow", "RealDiv", "Reciprocal", "Relu", "Relu6", "ReluGrad", "Round", "Rsqrt", "Selu", "Sigmoid", "SigmoidGrad"}
    | {"Sign", "Sin", "Softplus", "Sqrt", "Square", "SquaredDifference", "Sub", "Swish", "Tanh", "TanhGrad"}
)
"""Each element of the output needs only the same element of an input of its shape."""
PURE = frozenset(
    {*ELEMENTWISE, *SNAPSHOTS, *VIEWS, *CONSTANTS, "NoOp"}
    | {"AddN", "All", "Any", "ArgMax", "ArgMaxV2", "ArgMin", "AvgPool", "AvgPoolGrad", "BatchMatMul", "BatchMatMulV2"}
    | {"BiasAddGrad", "BroadcastGradientArgs", "BroadcastTo", "Cast", "Concat", "ConcatD", "ConcatOffset", "ConcatV2"}
    | {"ConcatV2D", "Conv", "Conv2D", "Conv2DBackpropFilter", "Conv2DBackpropInput", "Conv3D", "Cumsum", "Equal"}
    | {"DepthwiseConv2D", "DepthwiseConv2dNative", "DynamicStitch", "Fill", "Gather", "GatherNd", "GatherV2", "Gemm"}
    | {"Greater", "GreaterEqual", "InvertPermutation", "L2Loss", "LayerNorm", "Less", "LessEqual", "LogSoftmax"}
    | {"LogSoftmaxV2", "MatMul", "MatMulV2", "Max", "MaxPool", "MaxPoolGrad", "Mean", "Min", "NotEqual", "OneHot"}
    | {"OnesLike", "Pack", "Pad", "PadV2", "Prod", "Range", "Rank", "ReduceMax", "ReduceMean", "ReduceMeanD"}
    | {"ReduceSum", "ReduceSumD", "ScatterNd", "Select", "SelectV2", "Shape", "ShapeN", "Size", "Slice", "Softmax"}
    | {"SoftmaxCrossEntropyWithLogits", "SoftmaxV2", "SparseSoftmaxCrossEntropyWithLogits", "Split", "SplitV", "Sum"}
    | {"StridedSlice", "Tile", "TopKV2", "TransData", "Transpose", "TransposeD", "Unpack", "Where", "ZerosLike"}
    | {"HistogramSummary", "ImageSummary", "MergeSummary", "ScalarSummary"}
) - {"ReadVariableOp"}
RANDOM = frozenset(
    {"DropOutGenMask", "Multinomial", "RandomGamma", "RandomNormal", "RandomShuffle", "RandomStandardNormal"}
    | {"RandomUniform", "RandomUniformInt", "TruncatedNormal"}
)
SINGLE_OUTPUT = ELEMENTWISE | SNAPSHOTS | VIEWS | INPUTS | CONSTANTS | VARIABLES | {"Assign", "MatMul"}

_WRITER_PREFIXES = ("Assign", "Apply", "SparseApply", "Scatter", "ResourceApply", "ResourceScatter")
# An optimizer also writes its moments, which follow the variable.
_WRITTEN_PORTS = {"Adam": 3, "AdaMax": 3, "Adadelta": 3, "Ftrl": 3, "RMSProp": 3, "CenteredRMSProp": 4}
_WRITTEN_PORTS |= {"Adagrad": 2, "Momentum": 2, "ProximalAdagrad": 2, "GradientDescent": 1}


def is_in(node: Node, ops: frozenset[str]) -> bool:
    """Whether a node is one of these ops, and no namesake in ONNX."""
    return node.op in ops and node.domain in DIALECTS


def written_ports(node: Node) -> range:
    """The input ports whose buffers a node overwrites. Its first output, if any, is then its first input."""
    if not node.op.startswith(_WRITER_PREFIXES) or node.op in PURE or node.domain not in DIALECTS:
        return range(0)
    _, applies, optimizer = node.op.partition("Apply")
    count = _WRITTEN_PORTS.get(optimizer.removesuffix("D"), len(node.inputs)) if applies else 1
    return range(min(count, len(node.inputs)))


def is_reference(value: Value) -> bool:
    """Whether the file says that an output may be the buffer of one of its producer's inputs."""
    node, attrs = value.producer, value.source
    if node is None or node.domain not in DIALECTS:
        return False
    return node.attrs.get("reference") is True or bool(attrs and (attrs.get("reuse_input") or attrs.get("reference")))


def variable_key(variable: Node) -> str:
    """Variable nodes with one key are one variable."""
    return str(variable.attrs.get("shared_name") or variable.name)


def parent_index(node: Node, default: int) -> int:
    """The port of the node that holds its subgraph which an input node stands for."""
    given = (node.attrs.get(key) for key in ("_parent_node_index", "parent_index", "index"))
    return next((index for index in given if isinstance(index, int)), default)


def parameters(body: Graph) -> list[tuple[int, Value]]:
    """A subgraph's inputs, each with its owner's port."""
    inputs = [node for node in body.nodes if node.op in INPUTS and node.outputs]
    return [(parent_index(node, place), node.output) for place, node in enumerate(inputs)]


def results(graph: Graph) -> list[Value]:
    """What a graph gives back: the inputs of its NetOutput if it has one, and otherwise its outputs."""
    returns = [node for node in graph.nodes if node.op == "NetOutput"]
    return [value for node in returns for value in node.inputs] if returns else graph.outputs
