"""Says for each layer what was chosen, and why."""

from graphmill.engine.compress.layers import Layer
from graphmill.engine.compress.selection import Menu, Option, Plan, is_chained
from graphmill.engine.compress.trials import Trials
from graphmill.engine.report.compress import LayerReport

_NOTICEABLE_GAIN = 0.05


def explain_layers(trials: Trials, plan: Plan, estimated: Plan, lost_cosine: float) -> list[LayerReport]:
    """`estimated` is the plan that the layers' own times led to, which `plan` may have beaten as a whole.

    The estimated errors are scaled so that the plan's add up to the `lost_cosine` that was measured.
    """
    scale = lost_cosine / plan.error if lost_cosine and plan.error else 1
    menu, survey, rows = trials.menu, trials.survey, []
    for layer, option, beaten in zip(menu.options, plan.options, estimated.options, strict=True):
        as_float, choice = menu.options[layer][0], option.choice
        corrects = trials.corrects_biases and layer.bias is not None and layer in survey.calibration.inputs
        reason = _reason(menu, layer, option, scale, is_reached=layer not in survey.unreached)
        if _name(option) != _name(beaten):
            reason = f"The whole model was measured to be faster with this form than with {_name(beaten)}."
        rows.append(
            LayerReport(
                weight=layer.weight.name,
                nodes=[use.node.name for use in layer.uses if not use.node.is_sink],
                op=layer.node.op,
                form=_name(option),
                evened=choice is not None and choice.evened,
                bias_corrected=choice is not None and corrects,
                error=float(f"{scale * _error(menu, layer, option):.3g}"),
                saved_bytes=as_float.nbytes - option.nbytes,
                saved_ms=round(1000 * (as_float.seconds - option.seconds), 4) if menu.cost_of_second else None,
                reason=reason,
            )
        )
    return rows


def _name(option: Option) -> str:
    return option.choice.form.name if option.choice else "float32"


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
