"""The files that `run` and `submit` write for a build system."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from graphmill.engine.errors import InvalidSpecError

if TYPE_CHECKING:
    from graphmill.engine.report.for_ci import Outcome

Markdown = Annotated[
    Path | None, typer.Option(dir_okay=False, metavar="FILE", help="Write a short summary for a pull request.")
]
Junit = Annotated[Path | None, typer.Option(dir_okay=False, metavar="FILE", help="Write the checks as JUnit XML.")]


class Summaries:
    def __init__(self, markdown: Path | None, junit: Path | None, inputs: Iterable[Path | None]) -> None:
        self._markdown, self._junit = markdown, junit
        self._paths = [path for path in (markdown, junit) if path]
        taken = {path.resolve() for path in inputs if path}
        for path in self._paths:
            if path.resolve() in taken or path.suffix.lower() in (".onnx", ".data"):
                raise InvalidSpecError(f"a summary would overwrite {path}: give it a file of its own")
            taken.add(path.resolve())

    @property
    def are_wanted(self) -> bool:
        return bool(self._paths)

    def write(self, outcomes: Sequence["Outcome"]) -> None:
        from graphmill.engine.report.for_ci import junit, markdown

        for path, render in ((self._markdown, markdown), (self._junit, junit)):
            if path:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(render(outcomes), "utf-8")
