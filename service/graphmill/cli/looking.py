"""Commands that look at models without running a job."""

from pathlib import Path
from typing import Annotated

import typer

from graphmill.cli import exits, flag_values
from graphmill.cli.flags import (
    Dims,
    InputShapes,
    Json,
    MaxKl,
    MinCosine,
    MinTop1,
    Samples,
    SampleShapes,
    TargetName,
    build_spec,
    errors_naming_flags,
)


def _model(name: str) -> typer.models.ArgumentInfo:
    info: typer.models.ArgumentInfo = typer.Argument(exists=True, dir_okay=False, metavar=name)
    return info


def inspect(
    model: Annotated[Path, _model("MODEL")],
    target: TargetName = None,
    dim: Dims = None,
    input_shape: InputShapes = None,
    sample_shape: SampleShapes = None,
    as_json: Json = False,
) -> None:
    """Describe a model without reading its weights. With --target, list what does not fit."""
    from graphmill.cli.summary import terminal_width
    from graphmill.engine.inspect.describing import describe
    from graphmill.engine.job import JobFiles
    from graphmill.engine.spec import parse_spec

    spec = build_spec(target=target, dim=dim, input_shape=input_shape, sample_shape=sample_shape)
    with errors_naming_flags(spec):
        description = describe(JobFiles(model), parse_spec(spec))
    print(description.model_dump_json() if as_json else "\n".join(description.lines(terminal_width())))


def compare(
    first: Annotated[Path, _model("A")],
    second: Annotated[Path, _model("B")],
    samples: Samples = None,
    sample_shape: SampleShapes = None,
    rtol: Annotated[float | None, typer.Option(help="Allow this error, relative to A's values.")] = None,
    atol: Annotated[float | None, typer.Option(help="Allow this absolute error.")] = None,
    max_kl: MaxKl = None,
    min_cosine: MinCosine = None,
    min_top1: MinTop1 = None,
    budget: Annotated[
        str | None, typer.Option(metavar="JSON", help="Judge B as a lossy copy, by these keys of `compress`.")
    ] = None,
    benchmark: Annotated[bool, typer.Option("--benchmark", help="Time both models.")] = False,
    target: TargetName = None,
    as_json: Json = False,
) -> None:
    """Run two models on the same inputs. The exit status is 0 if they agree or B shows its budget, and 1 if not."""
    from graphmill.cli.progress import stage_progress
    from graphmill.cli.summary import print_verdict, terminal_width
    from graphmill.engine.job import JobFiles
    from graphmill.engine.spec import parse_spec
    from graphmill.engine.verify.comparing import compare_models

    spec = build_spec(sample_shape=sample_shape, benchmark=benchmark, target=target)
    if budget is not None:
        spec.assign("--budget", ["compress"], flag_values.json_object("--budget", budget))
    for key, limit in {"max_kl": max_kl, "min_cosine": min_cosine, "min_top1": min_top1}.items():
        if limit is not None:
            spec.assign(f"--{key.replace('_', '-')}", ["compress", key], limit)
    spec.assign("--rtol", ["verify", "rtol"], rtol)
    spec.assign("--atol", ["verify", "atol"], atol)
    with errors_naming_flags(spec), stage_progress("comparing"):
        comparison = compare_models(JobFiles(first, samples=samples), JobFiles(second), parse_spec(spec))
    if as_json:
        print(comparison.model_dump_json())
    else:
        print_verdict(comparison.status, comparison.lines(terminal_width()))
    if comparison.status != "passed":
        raise typer.Exit(exits.FAILED)
