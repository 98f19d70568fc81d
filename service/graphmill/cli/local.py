"""Commands that need no server."""

from pathlib import Path
from typing import Annotated

import typer

from graphmill.cli.flags import Json, Profile, Samples, Spec, with_spec_flags


@with_spec_flags
def run(
    model: Annotated[Path, typer.Argument(exists=True, dir_okay=False, metavar="MODEL")],
    out: Annotated[Path, typer.Option("--out", "-o", file_okay=False, metavar="DIR", help="Where the artifacts go.")],
    spec: Spec,
    profile: Profile = None,
    samples: Samples = None,
    as_json: Json = False,
) -> None:
    """Run a job in this process, with no server or database."""
    from graphmill import local

    report = local.run(model, spec, out, profile=profile, samples=samples)
    if as_json:
        print(report.to_json())
    else:
        from graphmill.cli.summary import print_summary

        print_summary(report, out)


def example(
    out: Annotated[Path, typer.Option("--out", "-o", dir_okay=False, metavar="FILE")] = Path("example.onnx"),
) -> None:
    """Write a small ONNX model that is worth optimizing."""
    from graphmill.demo import example_model

    out.write_bytes(example_model().SerializeToString())
    print(out)


def passes() -> None:
    """List the rules that --skip and --only take."""
    from graphmill.cli.summary import print_rows
    from graphmill.engine.passes import list_rules

    print_rows([(rule.name, rule.description.partition("\n")[0]) for rule in list_rules()])
