"""Changes the inputs and outputs of an ONNX model as the spec asks, one key after another."""

from graphmill.engine.ir import Model
from graphmill.engine.rewrite.interface.cutting import cut
from graphmill.engine.rewrite.interface.measured_inputs import remove_measured_inputs
from graphmill.engine.rewrite.interface.pinning import fix_inputs, pin_dims, pin_shapes
from graphmill.engine.rewrite.interface.signature import change_types, rename
from graphmill.engine.shapes.sample_sizes import bound_symbols
from graphmill.engine.spec import JobSpec


def apply_interface(model: Model, spec: JobSpec) -> None:
    old_inputs = {value.name for value in model.graph.inputs}
    pin_and_cut(model, spec)
    if spec.inputs or spec.outputs:
        remove_measured_inputs(model, spec.inputs or [])
    dropped = old_inputs - {value.name for value in model.graph.inputs}
    if spec.rebatch is not None:
        from graphmill.engine.rewrite.interface.rebatch import rebatch  # few jobs need its many modules

        rebatch(model, spec.rebatch)
    change_types(model, {spec.old_name(name): dtype for name, dtype in spec.io_types.items()})
    rename(model, spec.rename)
    sampled = {name: dims for name, dims in spec.sample_shapes.items() if spec.old_name(name) not in dropped}
    bound_symbols(model, sampled, "sample_shapes")


def pin_inputs(model: Model, spec: JobSpec) -> None:
    """Gives the original's inputs the sizes and the fixed values that the spec asks for."""
    shapes = {spec.old_name(name): dims for name, dims in spec.input_shapes.items()}
    pin_shapes(model, {name: dims for name, dims in shapes.items() if name not in (spec.inputs or ())})
    pin_dims(model, spec.dims)
    fix_inputs(model, spec.constants)


def pin_and_cut(model: Model, spec: JobSpec) -> None:
    """The old inputs are pinned first, so that their sizes reach the tensors at which the model is cut."""
    pin_inputs(model, spec)
    cut(model, spec.inputs, spec.outputs)
    shapes = {spec.old_name(name): dims for name, dims in spec.input_shapes.items()}
    pin_shapes(model, {name: dims for name, dims in shapes.items() if name in (spec.inputs or ())})
