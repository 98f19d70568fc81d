"""Shape functions of the `ai.onnx.ml` ops. ONNX's own inference covers the encoders of labels."""

from graphmill.engine.ir import Model, Node
from graphmill.engine.ops import ML
from graphmill.engine.shapes.dims import Dim, product
from graphmill.engine.shapes.facts import Fact, dtype_of, own_dim, shape_of
from graphmill.engine.shapes.functions import infers


@infers("Normalizer", "Scaler", domain=ML)
def _rescaled(node: Node, model: Model) -> Fact:
    return Fact("float32", shape_of(node.inputs[0]))


@infers("OneHotEncoder", domain=ML)
def _one_hot(node: Node, model: Model) -> Fact:
    shape, categories = shape_of(node.inputs[0]), node.attrs.get("cats_int64s") or node.attrs["cats_strings"]
    return Fact("float32", None if shape is None else (*shape, len(categories)))


@infers("ArrayFeatureExtractor", domain=ML)
def _features(node: Node, model: Model) -> Fact:
    """For a vector, ONNX infers a vector but ONNX Runtime returns one row, so the rank is left open."""
    shape, indices = shape_of(node.inputs[0]), shape_of(node.inputs[1])
    if shape is None or len(shape) < 2:
        return Fact(dtype_of(node.inputs[0]))
    return Fact(
        dtype_of(node.inputs[0]), (*shape[:-1], own_dim(node.output, 1) if indices is None else product(indices))
    )


@infers("FeatureVectorizer", domain=ML)
def _vectorizer(node: Node, model: Model) -> Fact:
    return Fact("float32", (_rows(node), sum(node.attrs["inputdimensions"])))


@infers("LinearRegressor", "SVMRegressor", "TreeEnsemble", "TreeEnsembleRegressor", domain=ML)
def _regressor(node: Node, model: Model) -> Fact:
    dtype = dtype_of(node.inputs[0]) if node.op == "TreeEnsemble" else "float32"
    return Fact(dtype, (_rows(node), node.attrs.get("n_targets", node.attrs.get("targets", 1))))


@infers("LinearClassifier", "SVMClassifier", "TreeEnsembleClassifier", domain=ML)
def _classifier(node: Node, model: Model) -> list[Fact]:
    attrs, rows = node.attrs, _rows(node)
    texts = attrs.get("classlabels_strings")
    classes = len(texts or attrs.get("classlabels_ints") or attrs["classlabels_int64s"])
    scores: Dim = classes
    if node.op == "LinearClassifier" and (count := len(attrs["intercepts"])) != 1:
        scores = count
    elif node.op == "LinearClassifier" and classes != 2:
        scores = 1
    elif node.op == "SVMClassifier" and attrs.get("vectors_per_class") and not attrs.get("prob_a") and classes > 2:
        scores = classes * (classes - 1) // 2  # each pair of classes has a score
    return [Fact("string" if texts else "int64", (rows,)), Fact("float32", (rows, scores))]


def _rows(node: Node) -> Dim:
    """Returns the number of samples in the first input. A vector is one sample."""
    shape = shape_of(node.inputs[0])
    if shape is None or len(shape) not in (1, 2):
        return own_dim(node.output, 0)
    return shape[0] if len(shape) == 2 else 1
