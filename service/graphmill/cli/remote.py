"""Commands that talk to a server."""

from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from graphmill.cli.flags import Baseline, Json, Profile, Samples, Spec, Strict, with_spec_flags
from graphmill.cli.summaries import Junit, Markdown, Summaries
from graphmill.cli.terminal import print_rows
from graphmill.engine.errors import InvalidSpecError

if TYPE_CHECKING:
    from graphmill.documents import JobDocument

_Option = typer.Option
_Url = Annotated[str | None, _Option(envvar="GRAPHMILL_URL", help="The server. A token goes in GRAPHMILL_TOKEN.")]


@with_spec_flags
def submit(
    models: Annotated[list[Path], typer.Argument(exists=True, metavar="MODEL_OR_FOLDER...")],
    spec: Spec,
    out: Annotated[
        Path,
        _Option("--out", "-o", file_okay=False, metavar="DIR", help="Where to save. Several models get a folder each."),
    ] = Path("out"),
    url: _Url = None,
    profile: Profile = None,
    samples: Samples = None,
    baseline: Baseline = None,
    baseline_job: Annotated[str | None, _Option(metavar="ID", help="The job whose result is the baseline.")] = None,
    baseline_label: Annotated[
        str | None, _Option(metavar="LABEL", help="The same, for the last job with this label and the same name.")
    ] = None,
    runs_on: Annotated[list[str] | None, _Option(metavar="TAG", help="Run only on a worker with this tag.")] = None,
    name: Annotated[str | None, _Option(show_default="the file's name", help="The job's name in lists.")] = None,
    label: Annotated[list[str] | None, _Option(help="Text to find the jobs by, such as branch=main.")] = None,
    priority: Annotated[int, _Option(min=-100, max=100, help="Higher runs sooner.")] = 0,
    timeout_s: Annotated[float | None, _Option(help="Fail a job that runs longer than this.")] = None,
    memory_mb: Annotated[int | None, _Option(help="Fail a job that needs more MiB than this.")] = None,
    cache: Annotated[bool, _Option(help="Reuse the result of an identical earlier job.")] = True,
    wait: Annotated[bool, _Option(help="Wait for the jobs to end.")] = True,
    download: Annotated[bool, _Option(help="Save the artifacts.")] = True,
    archive: Annotated[bool, _Option("--archive", help="Save the artifacts as one file, artifacts.zip.")] = False,
    retry_s: Annotated[float, _Option(min=0, help="Seconds to retry an unreachable or full server.")] = 120,
    markdown: Markdown = None,
    junit: Junit = None,
    strict: Strict = False,
    as_json: Json = False,
) -> None:
    """Upload models to a server, follow their jobs, and download the artifacts."""
    from graphmill.cli.batch import Batch
    from graphmill.client import Client
    from graphmill.engine.spec import parse_spec

    parse_spec(spec)
    for flag, is_given in {"--strict": strict, "--markdown": markdown, "--junit": junit}.items():
        if is_given and not wait:
            raise InvalidSpecError(f"{flag} contradicts --no-wait")
    if "" in (baseline_job, baseline_label, *(runs_on or ())):  # an unset variable must not turn a check off
        raise InvalidSpecError("--baseline-job, --baseline-label and --runs-on must not be empty")
    if name and len(models) > 1:
        raise InvalidSpecError("--name is for one model")
    for_ci = Summaries(markdown, junit, [*models, profile, samples, baseline])
    if archive and not (wait and download):
        raise InvalidSpecError(f"--archive contradicts {'--no-download' if wait else '--no-wait'}")
    options = {
        "spec": spec,
        "profile": profile,
        "samples": samples,
        "baseline": baseline,
        "baseline_job": baseline_job,
        "baseline_label": baseline_label,
        "runs_on": runs_on or [],
        "name": name,
        "labels": label or [],
        "priority": priority,
        "timeout_s": timeout_s,
        "memory_mb": memory_mb,
        "cache": cache,
    }
    with Client(url, retry_s=retry_s) as client:
        batch = Batch(client, models, options, out if download else None, wait, archive, strict, as_json, for_ci)
        raise typer.Exit(batch.run())


def jobs(
    name: Annotated[str | None, typer.Argument(help="Any part of the jobs' names.")] = None,
    exact: Annotated[bool, _Option("--exact", help="NAME is the whole name.")] = False,
    label: Annotated[list[str] | None, _Option(help="Only the jobs that have this label.")] = None,
    limit: Annotated[int, _Option(min=1, help="How many to list.")] = 20,
    url: _Url = None,
    as_json: Json = False,
) -> None:
    """List a server's jobs with their main figures, newest first."""
    from graphmill.client import Client

    with Client(url, retry_s=5) as client:
        listed = client.jobs(labels=label or [], name=name, exact_name=name if exact else None)
        found = list(islice(listed, limit))
    if as_json:
        print(*(f"{job.model_dump_json()}\n" for job in found), sep="", end="")
    else:
        header = "ID", "CREATED", "NAME", "STATUS", "GATE", "FITS", "SIZE", "ACCURACY", "LABELS", "TIME"
        print_rows([header, *map(_row, found)])


def _row(job: "JobDocument") -> list[str]:
    from graphmill.engine.report.text import byte_size

    return [
        job.id,
        f"{job.created_at:%F %R}",
        job.name,
        job.stage or job.status,
        {True: "passed", False: "failed", None: ""}[job.gate_passed],
        {True: "yes", False: "no", None: ""}[job.fits],
        byte_size(job.result_bytes) if job.result_bytes else "",
        "" if job.accuracy is None else f"{job.accuracy_metric} {job.accuracy:.4g}",
        " ".join(job.labels),
        "" if job.time_ms is None else f"{job.time_ms:.4g} ms in {job.runtime} on {job.device}",
    ]
