"""Commands that need no server."""

import json
from pathlib import Path
from typing import Annotated

import typer

from graphmill.cli.flags import Json, Profile, Samples, Spec, Strict, with_spec_flags
from graphmill.engine.errors import InvalidSpecError


@with_spec_flags
def run(
    model: Annotated[Path, typer.Argument(exists=True, dir_okay=False, metavar="MODEL")],
    spec: Spec,
    result: Annotated[
        Path | None, typer.Argument(dir_okay=False, metavar="[RESULT]", help="Write just the model, to this file.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", file_okay=False, metavar="DIR", help="Write all artifacts here.")
    ] = None,
    profile: Profile = None,
    samples: Samples = None,
    strict: Strict = False,
    as_json: Json = False,
) -> None:
    """Run a job in this process, with no server or database."""
    from graphmill.engine.runtime.isolation.process import current_process

    if spec.get("verify") is not False:
        current_process().start()  # ONNX Runtime's subprocess gets ready while the engine is imported
    from graphmill.cli.exits import require_strict
    from graphmill.cli.progress import stage_progress
    from graphmill.engine.job import JobFiles
    from graphmill.engine.pipeline import run_job, run_to_file
    from graphmill.engine.spec import parse_spec

    destination = result or out
    if destination is None or (result and out):
        raise InvalidSpecError("give one model, and then either a file for the result or -o DIR for all artifacts")
    files = JobFiles(model, profile=profile, samples=samples)
    with stage_progress() as progress:
        report = (run_to_file if result else run_job)(files, parse_spec(spec), destination, progress)
    if as_json:
        print(report.to_json())
    else:
        from graphmill.cli.summary import print_summary

        print_summary(report, result.parent if result else out)
    if strict:
        require_strict(report)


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
    from graphmill.cli.summary import print_rows
    from graphmill.engine.rewrite.registry import all_rules

    print_rows([(rule.name, rule.description.partition("\n")[0]) for rule in all_rules()])


def targets(as_json: Json = False) -> None:
    """List the built-in targets that --target takes."""
    from graphmill.cli.summary import print_rows
    from graphmill.engine.targets.catalog import built_in_targets

    found = built_in_targets().values()
    if as_json:
        print(json.dumps([target.model_dump(mode="json", exclude_defaults=True) for target in found]))
        return
    evidence = {True: "tested", False: "from its table only"}
    print_rows([(target.name, target.description, target.version, evidence[target.tested]) for target in found])
