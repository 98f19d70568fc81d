"""Says for each layer what was chosen, and why."""

from collections.abc import Sequence

from graphmill.engine.compress.layers import Layer
from graphmill.engine.compress.selection import Menu, Option, Plan, is_chained
from graphmill.engine.report.compress import LayerReport

_NOTICEABLE_GAIN = 0.05


def explain_layers(
    menu: Menu, plan: Plan, unreached: Sequence[Layer], corrected: set[Layer], lost_cosine: float
) -> list[LayerReport]:
    """`corrected` has the layers whose biases are corrected if they are compressed.

    The estimated errors are scaled so that the plan's add up to the `lost_cosine` that was measured.
    """
    scale = lost_cosine / plan.error if lost_cosine and plan.error else 1
    chosen = dict(zip(menu.options, plan.options, strict=True))
    rows = []
    for layer, option in chosen.items():
        as_float, choice = menu.options[layer][0], option.choice
        rows.append(
            LayerReport(
                weight=layer.weight.name,
                nodes=[use.node.name for use in layer.uses if not use.node.is_sink],
                op=layer.node.op,
                form=choice.form.name if choice else "float32",
                evened=choice is not None and choice.evened,
                bias_corrected=choice is not None and layer in corrected,
                error=float(f"{scale * _error(menu, layer, option):.3g}"),
                saved_bytes=as_float.nbytes - option.nbytes,
                saved_ms=round(1000 * (as_float.seconds - option.seconds), 4) if menu.cost_of_second else None,
                reason=_reason(menu, layer, option, scale, is_reached=layer not in unreached),
            )
        )
    return rows


def _error(menu: Menu, layer: Layer, option: Option) -> float:
    """The error of an int8 Conv includes that of its input and its output, which its neighbours may share."""
    tensors = [value for step in menu.steps if step.layer is layer for value in step.tensors]
    return option.error + sum(menu.roundings[value].error for value in tensors if is_chained(layer, option))


def _reason(menu: Menu, layer: Layer, chosen: Option, scale: float, *, is_reached: bool) -> str:
    options = menu.options[layer]
    if len(options) == 1:
        return "No form that the spec and the target allow can hold this weight."
    if not is_reached:
        return "No input reached this layer, so only its storage could be changed, and not to int4."
    is_timed = bool(menu.cost_of_second)

    def measure(option: Option) -> float:
        return option.seconds if is_timed else option.nbytes

    best = min(options, key=lambda option: (measure(option), option.error))
    better, gain = "faster" if is_timed else "smaller", measure(chosen) - measure(best)
    if best.choice and gain > _NOTICEABLE_GAIN * measure(chosen):
        conversions = ", and its neighbours may need conversions" if is_chained(layer, best) else ""
        return (
            f"{best.choice.form.name} is {gain / measure(chosen):.0%} {better}, but would cost about "
            f"{scale * _error(menu, layer, best):.1g} of cosine{conversions}. The budget gains more elsewhere."
        )
    if is_chained(layer, chosen) and chosen.seconds >= options[0].seconds:
        return "It is no faster alone, but saves conversions between its int8 neighbours."
    if measure(chosen) < (1 - _NOTICEABLE_GAIN) * measure(options[0]):
        saved = 1 - measure(chosen) / measure(options[0])
        return f"It saves {saved:.0%} of the layer's {'time' if is_timed else 'size'}, and no form is clearly {better}."
    return f"No form is clearly {better} than float32" + (", so this one only saves space." if chosen.choice else ".")
