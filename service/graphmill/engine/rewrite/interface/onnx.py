"""Changes the inputs and outputs of an ONNX model as the spec asks, one key after another."""

from graphmill.engine.ir import Model
from graphmill.engine.rewrite.interface.cutting import cut
from graphmill.engine.rewrite.interface.pinning import pin_dims, pin_shapes
from graphmill.engine.rewrite.interface.rebatch import rebatch
from graphmill.engine.rewrite.interface.signature import change_types, rename
from graphmill.engine.shapes.sample_sizes import bound_symbols
from graphmill.engine.spec import JobSpec


def apply_interface(model: Model, spec: JobSpec) -> None:
    graph, new_inputs = model.graph, spec.inputs or ()
    shapes = {spec.old_name(name): dims for name, dims in spec.input_shapes.items()}
    # The old inputs are pinned first, so that the sizes reach the tensors at which the model is cut.
    pin_shapes(model, {name: dims for name, dims in shapes.items() if name not in new_inputs})
    pin_dims(model, spec.dims)
    all_inputs = list(graph.inputs)
    cut(model, spec.inputs, spec.outputs)
    pin_shapes(model, {name: dims for name, dims in shapes.items() if name in new_inputs})
    if spec.rebatch is not None:
        rebatch(model, spec.rebatch)
    change_types(model, {spec.old_name(name): dtype for name, dtype in spec.io_types.items()})
    rename(model, spec.rename)
    dropped = {value.name for value in all_inputs} - {value.name for value in graph.inputs}
    bound_symbols(
        model, {name: dims for name, dims in spec.sample_shapes.items() if name not in dropped}, "sample_shapes"
    )
