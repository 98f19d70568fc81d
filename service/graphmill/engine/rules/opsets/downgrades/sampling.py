"""Converts the ops that resample an image."""

from math import floor

import numpy as np

from graphmill.engine.ir import Value
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.rules.opsets.downgrades.declaring import Downgrade, before
from graphmill.engine.shapes import shape_of

_COORDINATES = "coordinate_transformation_mode"


def _given(change: Downgrade, port: int) -> Value:
    """Returns an input of a Resize, or `ABSENT` for the empty tensor that exporters write in place of none."""
    value = change.node.input(port)
    return ABSENT if shape_of(value) == (0,) else value


def _resized_axes(change: Downgrade) -> list[int]:
    rank = len(change.need_shape(change.data))
    return [axis % rank for axis in change.node.attrs.get("axes", range(rank))]


@before(19, "Resize")
def _symmetric_coordinates(change: Downgrade) -> None:
    """Uses `half_pixel`, which is the same as the symmetric mode if no output length has to be rounded."""
    attrs, scales = change.node.attrs, _given(change, 2)
    if attrs.get(_COORDINATES) != "half_pixel_symmetric":
        return
    if attrs.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        change.refuse("half_pixel_symmetric with a kept aspect ratio")
    if scales is not ABSENT:
        for axis, scale in zip(_resized_axes(change), change.need_array(scales, "scales").tolist(), strict=True):
            if scale % 1 and scale * change.need_length(change.data, axis) % 1:
                change.refuse("half_pixel_symmetric with a rounded output length")
    change.edit(**{_COORDINATES: None})


@before(18, "Resize")
def _antialiasing(change: Downgrade) -> None:
    """Drops `antialias` where it has no effect, which is without interpolation."""
    if change.node.attrs.get("mode", "nearest") == "nearest":
        change.edit(antialias=None)


@before(18, "Resize")
def _aspect_ratio(change: Downgrade) -> None:
    """Turns sizes that keep the aspect ratio into the one scale that they stand for."""
    policy, sizes = change.node.attrs.get("keep_aspect_ratio_policy", "stretch"), _given(change, 3)
    if policy == "stretch" or sizes is ABSENT:
        change.edit(keep_aspect_ratio_policy=None)
        return
    lengths = [change.need_length(change.data, axis) for axis in _resized_axes(change)]
    ratios = [size / max(length, 1) for size, length in zip(change.need_ints(sizes, "sizes"), lengths, strict=True)]
    scale = np.float32(min(ratios) if policy == "not_larger" else max(ratios))
    # Sizes are rounded to the nearest length, and scales are rounded down.
    if any(floor(scale * length + 0.5) != floor(float(scale) * length) for length in lengths):
        change.refuse("a kept aspect ratio that rounds a length up")
    scales = change.rewrite.constant([scale] * len(lengths), "float32")
    change.edit(change.data, change.node.input(1), scales, keep_aspect_ratio_policy=None)


@before(18, "Resize")
def _resize_all_axes(change: Downgrade) -> None:
    if "axes" not in change.node.attrs:
        return
    rewrite, axes, rank = change.rewrite, _resized_axes(change), len(change.need_shape(change.data))

    def filled(given: Value, defaults: Value, places: list[int], count: int) -> Value:
        order = [count + places.index(place) if place in places else place for place in range(count)]
        return change.op("Gather", change.op("Concat", defaults, given, axis=0), rewrite.ints(order))

    region, scales, sizes = (_given(change, port) for port in (1, 2, 3))
    if region is not ABSENT:
        whole = rewrite.constant([0] * rank + [1] * rank, change.need_dtype(region))
        region = filled(region, whole, [*axes, *(axis + rank for axis in axes)], 2 * rank)
    if scales is not ABSENT:
        scales = filled(scales, rewrite.constant([1] * rank, "float32"), axes, rank)
    if sizes is not ABSENT:
        sizes = filled(sizes, change.op("Shape", change.data), axes, rank)
    change.edit(change.data, region, scales, sizes, axes=None)


@before(13, "Resize")
def _required_operands(change: Downgrade) -> None:
    data, region, scales, sizes = map(change.node.input, range(4))
    empty = change.rewrite.constant([], "float32")
    change.edit(data, empty if region is ABSENT else region, empty if scales is ABSENT else scales, sizes)


@before(11, "Resize")
def _corner_sampling(change: Downgrade) -> None:
    """Accepts only the sampling of the older op: from the corner, and with the lower neighbour to enlarge."""
    attrs, scales = change.node.attrs, _given(change, 2)
    mode = attrs.get("mode", "nearest")
    if scales is ABSENT:
        change.refuse("'sizes'")
    if mode == "cubic" or attrs.get(_COORDINATES) != "asymmetric":
        change.refuse(f"{mode} sampling at {attrs.get(_COORDINATES, 'half_pixel')} positions")
    if mode == "nearest" and (attrs.get("nearest_mode") != "floor" or (change.need_array(scales, "scales") < 1).any()):
        change.refuse("its choice of the nearest neighbour")
    change.edit(change.data, scales, **dict.fromkeys(attrs) | {"mode": mode})


@before(10, "Resize")
def _upsample(change: Downgrade) -> None:
    if (change.need_array(change.node.inputs[1], "scales") < 1).any():
        change.refuse("a scale below 1")
    change.replace(change.op("Upsample", *change.node.inputs, **change.node.attrs))


@before(20, "GridSample")
def _planar_grid_sample(change: Downgrade) -> None:
    if len(change.need_shape(change.data)) != 4:
        change.refuse("an input whose rank is not 4")
    mode = change.node.attrs.get("mode", "linear")
    change.edit(mode=mode if mode == "nearest" else f"bi{mode}")


@before(16, "RoiAlign")
def _roi_coordinates(change: Downgrade) -> None:
    if change.node.attrs.get(_COORDINATES) != "output_half_pixel":
        change.refuse("half_pixel coordinates")
    change.edit(**{_COORDINATES: None})
