"""Changes a model's inputs and outputs as the spec asks."""

from importlib import import_module

from graphmill.engine.ir import ONNX, Model
from graphmill.engine.spec import JobSpec


def apply_interface(model: Model, spec: JobSpec) -> None:
    """Changes a model of any format in place. It also checks that `sample_shapes` fit the model."""
    import_module(".onnx" if model.dialect == ONNX else ".stateful", __name__).apply_interface(model, spec)
