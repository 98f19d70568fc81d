"""Saves what a program feeds to each of its ONNX Runtime sessions, in a form that a job takes as samples."""

import os
import shutil
import signal
import subprocess
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice, zip_longest
from os import PathLike
from pathlib import Path

from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.formats.destination import Destination
from graphmill.engine.formats.folders import recording_names
from graphmill.engine.formats.work_folders import WorkFolder
from graphmill.engine.runtime import feed_recorder
from graphmill.engine.runtime.feed_recorder import COUNT_VARIABLE, MOST_BYTES, SPOOL_VARIABLE, Recorder, attach_here

Recorded = dict[Path, int]
"""The number of samples in each file that was written."""


@contextmanager
def record(path: str | PathLike[str], *, count: int = 256) -> Iterator[Recorded]:
    """Records this process's sessions within the block, and then writes `<model>.npz` into the folder `path`.

    Each model keeps up to `count` evenly drawn feeds. The yielded dict is filled at the end, even after an error.
    """
    with _spooling(Path(path), count) as (spool, recorded):
        detach = attach_here(Recorder(spool, count))
        try:
            yield recorded
        finally:
            detach()


def record_command(command: Sequence[str], path: Path, count: int) -> tuple[int, Recorded]:
    """Records every Python process that a command starts. Returns the command's exit status too."""
    with _spooling(path, count) as (spool, recorded):
        (site := spool.with_name("site")).mkdir()
        shutil.copyfile(feed_recorder.__file__, site / "sitecustomize.py")
        python_path = os.pathsep.join(filter(None, (str(site), os.environ.get("PYTHONPATH"))))
        variables = {"PYTHONPATH": python_path, SPOOL_VARIABLE: str(spool), COUNT_VARIABLE: str(count)}
        with subprocess.Popen(command, env=os.environ | variables) as program:
            # The terminal sends Ctrl-C to the program too, which decides whether it ends.
            interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)
            terminate = signal.signal(signal.SIGTERM, lambda *_: program.terminate())
            status = program.wait()
            signal.signal(signal.SIGINT, interrupt)
            signal.signal(signal.SIGTERM, terminate)
    return (128 - status if status < 0 else status), recorded


@contextmanager
def _spooling(folder: Path, count: int) -> Iterator[tuple[Path, Recorded]]:
    if count < 1:
        raise InvalidSpecError("count: keep at least one sample")
    (folder := folder.absolute()).mkdir(parents=True, exist_ok=True)
    recorded: Recorded = {}
    with WorkFolder(folder) as work:
        (spool := work / "spool").mkdir()
        try:
            yield spool, recorded
        finally:
            for name, model in _named_models(spool):
                if feeds := _draw(model, count):
                    _join(feeds, folder / name)
                    recorded[folder / name] = len(feeds)


def _named_models(spool: Path) -> Iterator[tuple[str, Path]]:
    """Yields the name of each model's samples, and its folder in the spool. Models of one name are told apart."""
    paths = {Path(os.fsdecode(file.read_bytes())): file.parent for file in spool.glob("*/model")}
    claims = Counter(name.casefold() for path in paths for name in recording_names(path))
    for path, model in sorted(paths.items()):
        unique = (name for name in reversed(recording_names(path)) if claims[name.casefold()] == 1)
        yield next(unique, f"{path.stem}-{model.name}.npz"), model


def _draw(model: Path, count: int) -> list[Path]:
    """Takes the feeds with the lowest keys, of each kind in turn."""
    kinds = [sorted(folder.glob("*.npz")) for folder in sorted(model.iterdir()) if folder.is_dir()]
    feeds, size = list[Path](), 0
    for path in islice(filter(None, chain.from_iterable(zip_longest(*kinds))), count):
        if (size := size + path.stat().st_size) > 2 * MOST_BYTES and feeds:
            break
        feeds.append(path)
    return feeds


def _join(feeds: Sequence[Path], target: Path) -> None:
    with Destination.file(target).writing() as staged, zipfile.ZipFile(staged / target.name, "w") as joined:
        for number, path in enumerate(feeds, 1):
            with zipfile.ZipFile(path) as feed:
                for name in feed.namelist():
                    with feed.open(name) as source, joined.open(f"{number}/{name}", "w", force_zip64=True) as copy:
                        shutil.copyfileobj(source, copy)
