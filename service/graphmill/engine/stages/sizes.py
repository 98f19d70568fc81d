"""Gives the planning stages their tensor sizes, and warns of every size that is not proved."""

from collections.abc import Iterator
from dataclasses import replace

from graphmill.engine.ir import ONNX, Model
from graphmill.engine.ir.naming import tensor_name
from graphmill.engine.job import Job
from graphmill.engine.plan.sizes import PlanSizes, find_sizes
from graphmill.engine.report.warnings import JobWarning, listed
from graphmill.engine.shapes.sample_sizes import Sizes
from graphmill.engine.stages.base import Results


def with_sizes(job: Job, earlier: Results, shapes: Sizes | None = None) -> tuple[Results, PlanSizes]:
    """Returns the results with the sizes and their warnings, and the sizes. All plans of a job share them.

    `shapes` are for a plan that is measured at other input shapes than those that the user chose.
    """
    sizes = (earlier.sizes if shapes is None else None) or find_sizes(earlier.workload, earlier.model, shapes)
    results = earlier.warning(*_assumed_inputs(earlier.model, sizes), *_observed(sizes))
    return replace(results, sizes=sizes) if shapes is None else results, sizes


def unsized_warnings(model: Model, sizes: PlanSizes, effect: str) -> Iterator[JobWarning]:
    """Yields a warning if a tensor has no size. `effect` says what a plan does with such a tensor."""
    if not sizes.unsized:
        return
    if model.dialect != ONNX:
        advice = "Declare their dtypes and shapes, or give the sizes of their named dims in sample_shapes"
    elif sizes.run_error:
        advice = f"Give sample_shapes or upload samples, so that a run can show them. It failed: {sizes.run_error}"
    else:
        advice = "Strings, maps and the tensors in subgraphs are not observed in a run, so leave room for them"
    names = listed([tensor_name(value) for value in sizes.unsized])
    yield JobWarning(code="size_unknown", message=f"{effect} the tensors of unknown size {names}. {advice}")


def _assumed_inputs(model: Model, sizes: PlanSizes) -> Iterator[JobWarning]:
    """Yields a warning if an ONNX input is dynamic, and nothing that the user gave fixes its size."""
    inputs = model.graph.inputs if model.dialect == ONNX else []
    bound = {dim for value in inputs if value.name in sizes.given for dim in value.type.shape or () if dim}
    guesses = [
        f"{value.name} {sizes.input_shapes[value.name]}"
        for value in inputs
        if value.name in sizes.input_shapes
        and value.name not in sizes.given
        and not all(isinstance(dim, int) or dim in bound for dim in value.type.shape or ())
    ]
    if guesses:
        message = f"a plan assumes the input sizes {listed(guesses)}: give the real ones in sample_shapes"
        yield JobWarning(code="size_guessed", message=message)


def _observed(sizes: PlanSizes) -> Iterator[JobWarning]:
    if sizes.observed:
        yield JobWarning(
            code="size_observed",
            message=f"the sizes of {listed([value.name for value in sizes.observed])} are not proved, but were seen in "
            f"one run on {'an uploaded sample' if sizes.ran_sample else 'generated inputs'}. Other data can make them "
            "larger: upload the input that needs the most memory as the first sample",
        )
