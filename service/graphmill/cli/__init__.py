"""The `graphmill` command. Each command imports what it needs when it runs, so that all start quickly."""

import atexit
import gc
import io
import os
import sys

import typer

from graphmill.cli import local, recording, remote, services
from graphmill.cli.exits import code_of, describe, status_for
from graphmill.engine.errors import GraphmillError

_ALLOCATIONS_PER_COLLECTION = 200_000
_LIBRARY_DEFAULTS = {
    "OPENBLAS_THREAD_TIMEOUT": "20",  # numpy's idle threads would spin while the runtime's subprocess needs the cores
    "PYDANTIC_DISABLE_PLUGINS": "1",  # the search for them reads the files of every installed package
}

app = typer.Typer(
    help="Optimize, verify, partition and schedule computation graphs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    local.run,
    remote.submit,
    remote.jobs,
    local.inspect,
    local.compare,
    recording.record,
    local.example,
    local.passes,
    local.targets,
    local.runtimes,
    services.serve,
    services.worker,
    services.gc,
):
    app.command()(command)
app.add_typer(services.token, name="token")


@app.callback(invoke_without_command=True)
def _options(version: bool = typer.Option(False, "--version", help="Print the version.")) -> None:
    if version:
        from importlib import metadata

        print(metadata.version("graphmill"))
        raise typer.Exit


def main() -> None:
    # Imports make many objects that all stay alive. Searching them for garbage slows both the start and the exit.
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    atexit.register(gc.freeze)
    for name, value in _LIBRARY_DEFAULTS.items():
        os.environ.setdefault(name, value)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a tensor's name may not exist in the output's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="graphmill")
    except (GraphmillError, OSError) as error:
        print(f"error: {describe(error)}", file=sys.stderr)
        sys.exit(status_for(code_of(error)))
