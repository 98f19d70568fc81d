"""Frees or changes a batch size that an exporter built into a model.

`axes` says along which axes each op keeps rows apart. `placement` follows the batch from the inputs to every tensor,
and `resizing` then edits the sizes and constants that depend on it.
"""

from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.ir import Model, Value
from graphmill.engine.ir.sorting import sort_graphs
from graphmill.engine.rewrite.interface.cutting import remove_unused
from graphmill.engine.rewrite.interface.rebatch.inlining import inline_fixed_bodies
from graphmill.engine.rewrite.interface.rebatch.placement import place_batch
from graphmill.engine.rewrite.interface.rebatch.resizing import Resizer
from graphmill.engine.shapes.inference import end_inference, infer_model

_FIRST_OPSET_WITH_BROADCASTING = 7


def rebatch(model: Model, batch: int | str) -> None:
    """Gives the model this batch size, or a dynamic one of this name. Raises if its rows are not independent."""
    if model.opset < _FIRST_OPSET_WITH_BROADCASTING:
        raise InvalidSpecError(f"rebatch: the model's opset is {model.opset}, and 7 or later is needed")
    graph = model.graph
    inputs, old_size = _batched_inputs(model)
    if any(batch in (value.type.shape or ()) for value in graph.inputs if isinstance(batch, str)):
        raise InvalidSpecError(f"rebatch: another dim of the inputs is already named {batch!r}")
    if batch == old_size:
        return
    remove_unused(graph)
    inline_fixed_bodies(model)
    infer_model(model)
    places, options = place_batch(model, inputs, old_size)
    Resizer(model, places, old_size, batch).apply(options)
    end_inference(model)
    sort_graphs(graph)
    remove_unused(graph)


def _batched_inputs(model: Model) -> tuple[list[Value], int]:
    """Returns the inputs that have the same first dim as the first one, and that size."""
    first_dims = {v: v.type.shape[0] for v in model.graph.inputs if v.type.shape and v.default is None}
    if not first_dims:
        raise InvalidSpecError("rebatch: no input declares a first dim; give its shape with input_shapes")
    first, size = next(iter(first_dims.items()))
    if not isinstance(size, int) or size < 1:
        raise InvalidSpecError(
            f"rebatch: the first dim of input {first.name!r} is not a static size; "
            "if the model only runs at one size, pin it to that size as well"
        )
    return [value for value, dim in first_dims.items() if dim == size], size
