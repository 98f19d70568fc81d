"""Commands that need no server."""

import gc
import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from graphmill.cli import exits, flag_values, flags, summaries
from graphmill.cli.terminal import print_rows, print_summary, print_verdict, stage_progress, terminal_width
from graphmill.engine.errors import GraphmillError, InvalidSpecError

if TYPE_CHECKING:
    from graphmill.engine.spec.target import InstalledRuntime

_model = partial(typer.Argument, exists=True, dir_okay=False)


@flags.with_spec_flags
def run(
    model: Annotated[Path, _model(metavar="MODEL_OR_FOLDER", dir_okay=True)],
    spec: flags.Spec,
    result: Annotated[
        Path | None, typer.Argument(dir_okay=False, metavar="[RESULT]", help="Write just the model, to this file.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", file_okay=False, metavar="DIR", help="Write all artifacts here.")
    ] = None,
    profile: flags.Profile = None,
    samples: flags.Samples = None,
    baseline: flags.Baseline = None,
    markdown: summaries.Markdown = None,
    junit: summaries.Junit = None,
    strict: flags.Strict = False,
    as_json: flags.Json = False,
) -> None:
    """Run a job in this process, with no server or database."""
    from graphmill.engine.runtime.isolation.process import current_process

    if spec.get("verify") is not False:
        current_process().start()  # ONNX Runtime's subprocess gets ready while the engine is imported
    from graphmill.engine.job import JobFiles
    from graphmill.engine.pipeline import run_job, run_to_file
    from graphmill.engine.report.for_ci import Outcome
    from graphmill.engine.spec import parse_spec

    gc.freeze()  # what is imported stays, so a small job ends without any collection
    destination = result or out
    if destination is None or (result and out):
        raise InvalidSpecError("give one model, and then either a file for the result or -o DIR for all artifacts")
    files = JobFiles(model, profile=profile, samples=samples, baseline=JobFiles(baseline) if baseline else None)
    for_ci, report = summaries.Summaries(markdown, junit, [model, result, profile, samples, baseline]), None
    try:
        with stage_progress() as progress:
            report = (run_to_file if result else run_job)(files, parse_spec(spec), destination, progress)
        if as_json:
            print(report.to_json())
        else:
            print_summary(report, result.parent if result else out)
        exits.require_accepted(report, strict=strict)
    except (GraphmillError, OSError) as error:
        for_ci.write([Outcome(str(model), report, None if isinstance(error, exits.GateError) else str(error))])
        raise
    for_ci.write([Outcome(str(model), report)])


def inspect(
    model: Annotated[Path, _model(metavar="MODEL")],
    target: flags.TargetName = None,
    dim: flags.Dims = None,
    input_shape: flags.InputShapes = None,
    sample_shape: flags.SampleShapes = None,
    as_json: flags.Json = False,
) -> None:
    """Describe a model without reading its weights. With --target, list what does not fit."""
    from graphmill.engine.inspect.describing import describe
    from graphmill.engine.job import JobFiles
    from graphmill.engine.spec import parse_spec

    spec = flags.build_spec(target=target, dim=dim, input_shape=input_shape, sample_shape=sample_shape)
    with flags.errors_naming_flags(spec):
        description = describe(JobFiles(model), parse_spec(spec))
    print(description.model_dump_json() if as_json else "\n".join(description.lines(terminal_width())))


def compare(
    first: Annotated[Path, _model(metavar="A")],
    second: Annotated[Path, _model(metavar="B")],
    samples: flags.Samples = None,
    sample_shape: flags.SampleShapes = None,
    rtol: Annotated[float | None, typer.Option(help="Allow this error, relative to A's values.")] = None,
    atol: Annotated[float | None, typer.Option(help="Allow this absolute error.")] = None,
    max_kl: flags.MaxKl = None,
    min_cosine: flags.MinCosine = None,
    min_top1: flags.MinTop1 = None,
    budget: Annotated[
        str | None, typer.Option(metavar="JSON", help="Judge B as a lossy copy, by these keys of `compress`.")
    ] = None,
    benchmark: Annotated[bool, typer.Option("--benchmark", help="Time both models.")] = False,
    target: flags.TargetName = None,
    as_json: flags.Json = False,
) -> None:
    """Run two models on the same inputs. The exit status is 0 if they agree or B shows its budget, and 1 if not."""
    from graphmill.engine.runtime.isolation.process import current_process

    current_process().start()
    from graphmill.engine.job import JobFiles
    from graphmill.engine.spec import parse_spec
    from graphmill.engine.verify.comparing import compare_models

    gc.freeze()
    spec = flags.build_spec(sample_shape=sample_shape, benchmark=benchmark, target=target)
    if budget is not None:
        spec.assign("--budget", ["compress"], flag_values.json_object("--budget", budget))
    for key, limit in {"max_kl": max_kl, "min_cosine": min_cosine, "min_top1": min_top1}.items():
        if limit is not None:
            spec.assign(f"--{key.replace('_', '-')}", ["compress", key], limit)
    spec.assign("--rtol", ["verify", "rtol"], rtol)
    spec.assign("--atol", ["verify", "atol"], atol)
    with flags.errors_naming_flags(spec), stage_progress("comparing"):
        comparison = compare_models(JobFiles(first, samples=samples), JobFiles(second), parse_spec(spec))
    if as_json:
        print(comparison.model_dump_json())
    else:
        print_verdict(comparison.status, comparison.lines(terminal_width()))
    if comparison.status != "passed":
        raise typer.Exit(exits.FAILED)


def example(
    out: Annotated[Path, typer.Option("--out", "-o", dir_okay=False, metavar="FILE")] = Path("example.onnx"),
) -> None:
    """Write a small ONNX model that is worth optimizing."""
    from graphmill.demo import example_model
    from graphmill.engine.formats.destination import Destination

    with Destination.file(out).writing() as staged:
        (staged / out.name).write_bytes(example_model().SerializeToString())
    print(out)


def passes() -> None:
    """List the rules that --skip and --only take."""
    from graphmill.engine.rewrite.registry import all_rules

    print_rows([(rule.name, rule.description.partition("\n")[0]) for rule in all_rules()])


def targets(as_json: flags.Json = False) -> None:
    """List the built-in targets that --target takes."""
    from graphmill.engine.targets.catalog import built_in_targets

    found = built_in_targets().values()
    if as_json:
        print(json.dumps([target.model_dump(mode="json", exclude_defaults=True) for target in found]))
        return
    evidence = {True: "tested", False: "from its table only"}
    print_rows([(target.name, target.description, target.version, evidence[target.tested]) for target in found])


def runtimes(
    url: Annotated[str | None, typer.Option(help="List those of this server's live workers instead.")] = None,
    as_json: flags.Json = False,
) -> None:
    """List the runtimes, and what each can do on this machine."""
    from graphmill.engine.runtime.registry import installed_runtimes

    found: Sequence[InstalledRuntime]
    if url:
        from graphmill.client import Client

        with Client(url, retry_s=5) as client:
            found = client.runtimes()
    else:
        found = installed_runtimes()
    if as_json:
        print(json.dumps([runtime.model_dump(mode="json") for runtime in found]))
        return
    rows = []
    for one in found:
        uses = "checks, runs and times" if one.runs and one.times else "checks and runs" if one.runs else "checks"
        rows.append((one.name, one.version or "missing", one.reason or f"{uses}: {one.device}"))
    print_rows(rows)
