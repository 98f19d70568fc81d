"""The one way in which results reach the user's files: whole or not at all, and never at the cost of an input."""

import errno
import filecmp
import json
import os
import shutil
import stat
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePath

from graphmill.engine.errors import GraphmillError, InvalidSpecError
from graphmill.engine.formats.folders import FOLDER_FORMAT, model_names
from graphmill.engine.formats.work_folders import WorkFolder, cleaning_up_on_signals
from graphmill.engine.job import JobFiles

REPORT = "report.json"
Move = Callable[[Path, Path], object]


class Destination:
    """A folder for all artifacts or, with `name`, one file in it and its external data.

    `inputs` are the files that must stay usable. A model among them is replaced only if it is the very file named.
    """

    def __init__(self, folder: Path, inputs: Sequence[JobFiles] = (), name: str | None = None) -> None:
        self.folder, self.name, self._inputs = folder, name, inputs

    @classmethod
    def file(cls, path: Path, inputs: Sequence[JobFiles] = ()) -> "Destination":
        if not path.name:
            raise InvalidSpecError(f"the result cannot be written to {path}, which is not a regular file")
        return cls(path.parent, inputs, path.name)

    def check_early(self, format: str) -> None:
        """Refuses, before any work is done, if a file that every such job writes cannot be written."""
        models = ["model.onnx" if format in ("onnx", "onnxtxt", "textproto") else "graph.json"]
        if format == FOLDER_FORMAT:
            if self.name is not None:
                raise InvalidSpecError("the result of a folder is a folder: use -o DIR, or `graphmill.run` in Python")
            models = model_names(name for files in self._inputs for name in files.data or ())
        self._refuse_conflicts([self.folder / name for name in ([self.name] if self.name else [*models, REPORT])])
        for files in self._inputs if format == FOLDER_FORMAT else ():
            self._refuse_users_files({self.folder / name: path for name, path in (files.data or {}).items()})

    @contextmanager
    def writing(self, move: Move = os.replace) -> Iterator[Path]:
        """Yields a folder to write the result in, under its final names. They take their places if the block succeeds.

        The folder's parent is free for temporary files.
        """
        self.folder.mkdir(parents=True, exist_ok=True)
        with cleaning_up_on_signals(), ExitStack() as stack:
            stack.push(work := WorkFolder(self.folder))
            (staged := work.path / "result").mkdir()
            yield staged
            files = {self.folder / path.relative_to(staged): path for path in staged.rglob("*") if path.is_file()}
            if self.name is not None and self._is_in_place():  # no other copy of the model will be left
                for source in files.values():
                    with source.open("r+b") as file:
                        os.fsync(file.fileno())
            with work.taking_turn():  # another writer must not move the files while they are checked
                kept = self._refuse_conflicts(list(files), files)
                if _reported(staged)[0] == FOLDER_FORMAT:
                    self._refuse_users_files(files)
                ready = {_real(target): _prepared(files[target], target, stack, move) for target in files.keys() - kept}
                if len(ready) != len(files) - len(kept):
                    raise InvalidSpecError(f"two of the result's files in {self.folder} are links to the same file")
                outdated = self._outdated(list(files))
                _swap(ready, outdated, move)
            for parent in {path.parent for path in outdated} - {self.folder}:
                with suppress(OSError):
                    parent.rmdir()

    def _refuse_conflicts(self, targets: Sequence[Path], sources: Mapping[Path, Path] | None = None) -> set[Path]:
        """Returns the targets that stay, because they are needed and already hold what `sources` has for them."""
        for target in targets:
            with suppress(FileNotFoundError, NotADirectoryError):
                if not stat.S_ISREG(target.stat().st_mode):
                    raise InvalidSpecError(f"the result cannot be written to {target}, which is not a regular file")
        needed = self._needed(targets, replaced=targets)
        for target, role in needed.items():
            if not (sources and filecmp.cmp(sources[target], target, shallow=False)):
                raise InvalidSpecError(f"the result would overwrite {role}: write it somewhere else")
        return set(needed)

    def _refuse_users_files(self, sources: Mapping[Path, Path]) -> None:
        """A folder's result has names that anything may have, such as README.md, so it replaces only a result."""
        earlier = _reported(self.folder)[1]
        for target, source in sorted(sources.items()):
            if target.is_file() and target not in earlier and not filecmp.cmp(source, target, shallow=False):
                raise InvalidSpecError(
                    f"the result would overwrite {target}, which no earlier result lists: write it somewhere else"
                )

    def _needed(self, paths: Iterable[Path], replaced: Sequence[Path]) -> dict[Path, str]:
        """Returns those of the files that an input needs, or that another model beside them reads, with the reason."""
        existing = [path for path in paths if path.exists()]
        if not existing:
            return {}
        in_place = self.name is not None and self._is_in_place()
        reals = [real for path in existing for real in (_real(path), _real(path.parent) / path.name)]
        roles: dict[Path, str] = {}
        for folder in {path.parent for path in existing if path.suffix == ".data"}:
            ours = {_real(path) for path in replaced}
            for model in (model for model in folder.glob("*.onnx") if _real(model) not in ours):
                roles |= {data: f"{data.name}, which holds the weights of {model.name}" for data in _data_of(model)}
        baselines = [files.baseline for files in self._inputs if files.baseline]
        for files, is_kept in (*((one, not in_place) for one in self._inputs), *((one, True) for one in baselines)):
            data = _data_of(files.model) if files.data is None and _may_read(files.model, reals) else ()
            model_files = (files.model, *data, *(files.data or {}).values()) if is_kept else ()
            for path in filter(None, (files.profile, files.samples, *model_files)):
                roles[path] = f"the input {path.name}"
        by_file = {identity: role for path, role in roles.items() if (identity := _identity(path))}
        return {path: by_file[identity] for path in existing if (identity := _identity(path)) in by_file}

    def _is_in_place(self) -> bool:
        """Returns whether the user named the model itself as the result, and not merely another link to it."""
        named = _real(self.folder) / str(self.name)
        models = [files.model for files in self._inputs]
        return named.exists() and any(named in (_real(model), _real(model.parent) / model.name) for model in models)

    def _outdated(self, targets: Sequence[Path]) -> list[Path]:
        """Returns the files that the earlier report lists, and that neither the new result nor a model needs."""
        if self.name is not None:
            return []
        listed = filter(os.path.isfile, _reported(self.folder)[1] - set(targets))  # a bad name does not raise here
        inside = [path for path in listed if self._is_ours(path.parent, targets)]
        return sorted(set(inside) - self._needed(inside, replaced=[*targets, *inside]).keys())

    def _is_ours(self, folder: Path, targets: Sequence[Path]) -> bool:
        """A link that leads out of the destination is followed only if the new result is written through it too."""
        return _real(folder).is_relative_to(_real(self.folder)) or any(path.parent == folder for path in targets)


def is_inside(name: str) -> bool:
    """Returns whether a relative path stays within its folder."""
    return not PurePath(name).anchor and ".." not in PurePath(name).parts


def _reported(folder: Path) -> tuple[str | None, set[Path]]:
    """Returns the format and the files of the result in a folder, if it holds one."""
    with suppress(OSError, ValueError, TypeError, KeyError, RecursionError):  # it is not our report
        report = json.loads((folder / REPORT).read_bytes())
        if "verification" in report:
            return report["format"], {folder / name for name in report["artifacts"] if is_inside(name)}
    return None, set()


def _prepared(source: Path, target: Path, stack: ExitStack, move: Move) -> Path:
    """Returns the new file on the target's file system, with the owner and the mode of the file that it replaces."""
    target.parent.mkdir(parents=True, exist_ok=True)
    real = _real(target)
    if real.parent.stat().st_dev != source.stat().st_dev or target.is_symlink():
        near = stack.enter_context(WorkFolder(real.parent)) / real.name
        try:
            move(source, near)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            shutil.copyfile(source, near)
        source = near
    if real.exists():
        old = real.stat()
        if hasattr(os, "chown"):
            for owner in (-1, old.st_uid):  # the group is kept even where only root could keep the owner
                with suppress(OSError):
                    os.chown(source, owner, old.st_gid)
        if old.st_mode != source.stat().st_mode:
            source.chmod(stat.S_IMODE(old.st_mode))
    return source


def _swap(ready: Mapping[Path, Path], outdated: Sequence[Path], move: Move) -> None:
    """Moves each new file to its target, and removes the outdated ones. An error or an interrupt undoes all of it.

    No system renames several files at once. So all old files leave before any new one comes, and a model never stands
    without its data. After a kill in between, no mixture can be loaded, and the old files remain as `*.old`.
    """
    arriving = sorted(ready, key=lambda path: (path.name == REPORT, path.suffix != ".data", path))
    leaving = [*reversed(arriving), *outdated] if len(arriving) + len(outdated) > 1 else []
    aside = {path: path.with_name(f"{path.name[:50]}.{uuid.uuid4().hex[:8]}.old") for path in leaving if path.exists()}
    steps = [*aside.items(), *((ready[target], target) for target in arriving)]
    started = 0
    try:
        for source, target in steps:
            started += 1
            move(source, target)
    except BaseException:
        for source, target in reversed(steps[:started]) if leaving else ():
            if not os.path.lexists(source):
                move(target, source)
        raise
    for old in aside.values():
        with suppress(OSError):  # the result is whole, even if some program still holds an old file
            old.unlink()


def _may_read(model: Path, paths: Sequence[Path]) -> bool:
    """External data lies within its model's folder, which saves parsing most models."""
    return any(path.is_relative_to(folder) for folder in (_real(model.parent), _real(model).parent) for path in paths)


def _data_of(model: Path) -> Iterable[Path]:
    from graphmill.engine.formats.onnx import external_files

    try:
        return external_files(model).values() if model.is_file() else ()
    except (GraphmillError, OSError):  # a model that cannot be loaded has nothing left to lose
        return ()


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _identity(path: Path) -> tuple[int, int] | None:
    """Returns None for a file that is missing, as while another writer replaces it."""
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_dev, status.st_ino
