"""Says for each layer what was chosen, and why."""

from collections.abc import Collection, Iterator

from graphmill.engine.compress.chains import rounded_activations
from graphmill.engine.compress.layers import Layer
from graphmill.engine.compress.search import Search
from graphmill.engine.compress.selection import Option, Plan, is_chained
from graphmill.engine.compress.sensitivity import Loads
from graphmill.engine.report.compress import LayerReport

_NOTICEABLE_GAIN = 0.05


def explain_layers(
    search: Search, plan: Plan, estimated: Plan, used: Loads, refused: Collection[Layer], lost_cosine: float
) -> Iterator[LayerReport]:
    """`estimated` is the plan that the layers' own times led to, which `plan` may have beaten as a whole.

    The layers' estimated errors are scaled to add up to what the plan `used` of the budget, and to the `lost_cosine`.
    """
    space, prepared, learned = search.space, search.measurements.prepared, search.measurements.builder.calibration
    chosen = dict(zip(space.options, zip(plan.options, estimated.options, strict=True), strict=True))
    is_measured = space.cost_of_second and prepared.conditions.has_times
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
            reason = _reason(search, layer, option, used, plan.error or 1)
        choice, share = option.choice, _error(search, layer, option) / (plan.error or 1)
        is_fitted, basis = choice is not None and layer in learned.inputs, choice.basis if choice else None
        yield LayerReport(
            weight=layer.weight.name,
            nodes=[use.node.name for use in layer.uses if not use.node.is_sink],
            op=layer.node.op,
            form=_name(layer, option),
            evened=basis is not None,
            rotated=bool(basis and basis.block),
            bias_corrected=is_fitted and layer.bias is not None,
            compensated=is_fitted
            and not _name(layer, option).startswith("float")
            and learned.compensates(layer, basis),
            error=float(f"{share * lost_cosine:.3g}"),
            budget_share=float(f"{share * max(used.values()):.3g}"),
            saved_bytes=as_float.nbytes - option.nbytes,
            saved_ms=round(1000 * (as_float.seconds - option.seconds), 4) if is_measured else None,
            reason=reason,
        )


def _name(layer: Layer, option: Option) -> str:
    return option.choice.form.name if option.choice else layer.tensor.dtype


def _error(search: Search, layer: Layer, option: Option) -> float:
    """The error of an int8 Conv includes that of its input and its output, which its neighbours may share."""
    tensors = rounded_activations(layer) if is_chained(layer, option) else ()
    return option.error + sum(search.space.tensor_costs[value].error for value in tensors)


def _reason(search: Search, layer: Layer, chosen: Option, used: Loads, total_error: float) -> str:
    options, is_timed = search.space.options[layer], bool(search.space.cost_of_second)
    if len(options) == 1:
        return "No form that the spec, the target and the runtime allow can hold this weight."

    def measure(option: Option) -> float:
        return option.seconds if is_timed else option.nbytes

    best = min(options, key=lambda option: (measure(option), option.error))
    better, gain = "faster" if is_timed else "smaller", measure(chosen) - measure(best)
    if is_timed and not search.measurements.prepared.conditions.has_times:
        if best.choice and gain > 0:
            return f"{best.choice.form.name} is known to be faster, but would cost too much accuracy or conversions."
        return "No form is known to be faster on the device."
    if best.choice and gain > _NOTICEABLE_GAIN * measure(chosen):
        said = f"{best.choice.form.name} is {gain / measure(chosen):.0%} {better}"
        more_error = (_error(search, layer, best) - _error(search, layer, chosen)) / total_error
        added = _added_loads(search, layer, more_error * max(used.values()))
        limit = max(added, key=lambda name: used[name] + added[name])
        cost = f"would use about {added[limit]:.2g} of the limit on {limit}"
        if is_chained(layer, best):
            return f"{said} alone, but {cost}, and its neighbours may need conversions."
        return f"{said}, but {cost}. With the interval's margin, {used[limit]:.2g} of it is in use already."
    if is_chained(layer, chosen) and chosen.seconds >= options[0].seconds:
        return "It is no faster alone, but saves conversions between its int8 neighbours."
    if measure(chosen) < (1 - _NOTICEABLE_GAIN) * measure(options[0]):
        saved = 1 - measure(chosen) / measure(options[0])
        return f"It saves {saved:.0%} of the layer's {'time' if is_timed else 'size'}, and no form is clearly {better}."
    return f"No form is clearly {better} than float" + (", so this one only saves space." if chosen.choice else ".")


def _added_loads(search: Search, layer: Layer, largest: float) -> Loads:
    """Returns what an error in this layer adds to each limit, given what it adds to the one that it strains most."""
    measured = search.measurements.sensitivities[layer.weight]
    loads = {name: load * search.weights.get(name, 1) for name, load in measured.items()}
    return {name: max(largest, 0) * load / max(loads.values()) for name, load in loads.items()}
