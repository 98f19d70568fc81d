"""`graphmill submit`."""

from pathlib import Path
from typing import Annotated

import typer

from graphmill.cli.flags import Json, Profile, Samples, Spec, Strict, with_spec_flags
from graphmill.engine.errors import InvalidSpecError

_Option = typer.Option


@with_spec_flags
def submit(
    models: Annotated[list[Path], typer.Argument(exists=True, metavar="MODEL_OR_FOLDER...")],
    spec: Spec,
    out: Annotated[
        Path,
        _Option("--out", "-o", file_okay=False, metavar="DIR", help="Where to save. Several models get a folder each."),
    ] = Path("out"),
    url: Annotated[
        str | None, _Option(envvar="GRAPHMILL_URL", help="The server. A token goes in GRAPHMILL_TOKEN.")
    ] = None,
    profile: Profile = None,
    samples: Samples = None,
    label: Annotated[list[str] | None, _Option(help="Text to find the jobs by, such as branch=main.")] = None,
    priority: Annotated[int, _Option(min=-100, max=100, help="Higher runs sooner.")] = 0,
    timeout_s: Annotated[float | None, _Option(help="Fail a job that runs longer than this.")] = None,
    memory_mb: Annotated[int | None, _Option(help="Fail a job that needs more MiB than this.")] = None,
    cache: Annotated[bool, _Option(help="Reuse the result of an identical earlier job.")] = True,
    wait: Annotated[bool, _Option(help="Wait for the jobs to end.")] = True,
    download: Annotated[bool, _Option(help="Save the artifacts.")] = True,
    archive: Annotated[bool, _Option("--archive", help="Save the artifacts as one file, artifacts.zip.")] = False,
    retry_s: Annotated[float, _Option(min=0, help="Seconds to retry an unreachable or full server.")] = 120,
    strict: Strict = False,
    as_json: Json = False,
) -> None:
    """Upload models to a server, follow their jobs, and download the artifacts."""
    from graphmill.cli.batch import Batch
    from graphmill.client import Client
    from graphmill.engine.spec import parse_spec

    parse_spec(spec)
    if strict and not wait:
        raise InvalidSpecError("--strict contradicts --no-wait")
    if archive and not (wait and download):
        raise InvalidSpecError(f"--archive contradicts {'--no-download' if wait else '--no-wait'}")
    options = {
        "spec": spec,
        "profile": profile,
        "samples": samples,
        "labels": label or [],
        "priority": priority,
        "timeout_s": timeout_s,
        "memory_mb": memory_mb,
        "cache": cache,
    }
    with Client(url, retry_s=retry_s) as client:
        batch = Batch(client, models, options, out if download else None, wait, archive, strict, as_json)
        raise typer.Exit(batch.run())
