"""Says for each layer what was chosen, and why."""

from collections.abc import Collection, Iterator

from graphmill.engine.compress.chains import rounded_activations
from graphmill.engine.compress.layers import Layer
from graphmill.engine.compress.search import Search
from graphmill.engine.compress.selection import Option, Plan, is_chained
from graphmill.engine.report.compress import LayerReport

_NOTICEABLE_GAIN = 0.05


def explain_layers(
    search: Search, plan: Plan, estimated: Plan, refused: Collection[Layer], lost_cosine: float
) -> Iterator[LayerReport]:
    """`estimated` is the plan that the layers' own times led to, which `plan` may have beaten as a whole."""
    space, prepared, learned = search.space, search.measurements.prepared, search.measurements.builder.calibration
    chosen = dict(zip(space.options, zip(plan.options, estimated.options, strict=True), strict=True))
    for layer in prepared.all_layers:
        if layer.is_small:
            continue
        as_float = space.options[layer][0] if layer in chosen else Option(None, 0, 0, 0)
        option, beaten = chosen[layer] if layer in chosen and layer not in refused else (as_float, as_float)
        if prepared.is_kept(layer):
            reason = "It matches `keep_float`."
        elif layer not in chosen:
            reason = "No sample reached this layer, so its accuracy could not be judged."
        elif layer in refused:
            reason = "The target does not take its form next to those of its neighbours."
        elif _name(layer, option) != _name(layer, beaten):
            reason = f"The whole model was measured to be faster with this form than with {_name(layer, beaten)}."
        else:
            reason = _reason(search, plan, layer, option)
        choice, share = option.choice, _error(search, layer, option) / (plan.error or 1)
        is_fitted = choice is not None and layer in learned.inputs
        yield LayerReport(
            weight=layer.weight.name,
            nodes=[use.node.name for use in layer.uses if not use.node.is_sink],
            op=layer.node.op,
            form=_name(layer, option),
            evened=choice is not None and choice.smoothed,
            bias_corrected=is_fitted and layer.bias is not None,
            compensated=is_fitted and layer in learned.feedback and not _name(layer, option).startswith("float"),
            error=float(f"{share * lost_cosine:.3g}"),
            budget_share=float(f"{share * search.load(plan):.3g}"),
            saved_bytes=as_float.nbytes - option.nbytes,
            saved_ms=round(1000 * (as_float.seconds - option.seconds), 4) if space.cost_of_second else None,
            reason=reason,
        )


def _name(layer: Layer, option: Option) -> str:
    return option.choice.form.name if option.choice else layer.tensor.dtype


def _error(search: Search, layer: Layer, option: Option) -> float:
    """The error of an int8 Conv includes that of its input and its output, which its neighbours may share."""
    tensors = rounded_activations(layer) if is_chained(layer, option) else ()
    return option.error + sum(search.space.tensor_costs[value].error for value in tensors)


def _reason(search: Search, plan: Plan, layer: Layer, chosen: Option) -> str:
    options, is_timed = search.space.options[layer], bool(search.space.cost_of_second)
    if len(options) == 1:
        return "No form that the spec, the target and the runtime allow can hold this weight."

    def measure(option: Option) -> float:
        return option.seconds if is_timed else option.nbytes

    best = min(options, key=lambda option: (measure(option), option.error))
    better, gain = "faster" if is_timed else "smaller", measure(chosen) - measure(best)
    if best.choice and gain > _NOTICEABLE_GAIN * measure(chosen):
        limit, used, more = _binding_limit(
            search, plan, layer, _error(search, layer, best) - _error(search, layer, chosen)
        )
        said = f"{best.choice.form.name} is {gain / measure(chosen):.0%} {better}"
        if used + more > search.load(plan) + 0.01 or not is_chained(layer, best):
            cause = (
                "Other layers save more for the same error" if used + more > 0.8 else "That gain is too small for it"
            )
            return f"{said}, but would use about {more:.2g} of the limit on {limit}. {cause}."
        return f"{said} alone, but its tensors would need conversions to and from int8."
    if is_chained(layer, chosen) and chosen.seconds >= options[0].seconds:
        return "It is no faster alone, but saves conversions between its int8 neighbours."
    if measure(chosen) < (1 - _NOTICEABLE_GAIN) * measure(options[0]):
        saved = 1 - measure(chosen) / measure(options[0])
        return f"It saves {saved:.0%} of the layer's {'time' if is_timed else 'size'}, and no form is clearly {better}."
    return f"No form is clearly {better} than float" + (", so this one only saves space." if chosen.choice else ".")


def _binding_limit(search: Search, plan: Plan, layer: Layer, error: float) -> tuple[str, float, float]:
    """Returns the limit that more error in a layer would strain most, the share of it in use, and the share added."""
    loads = {
        name: load * search.weights.get(name, 1)
        for name, load in search.measurements.sensitivities[layer.weight].items()
    }
    scale = max(error, 0) * search.load(plan) / ((plan.error or 1) * (max(loads.values()) or 1))
    name = max(loads, key=lambda name: search.tried[plan][name] + scale * loads[name])
    return name, search.tried[plan][name], scale * loads[name]
