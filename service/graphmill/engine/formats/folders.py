"""Lists a model's folder or a folder of samples, and packs one for an upload. This loads no model library."""

import os
import shutil
import zipfile
import zlib
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath

from graphmill.engine.errors import InvalidGraphError, InvalidSpecError, LimitExceededError
from graphmill.engine.job import JobFiles

FOLDER_FORMAT = "folder"
MARKER = b"graphmill folder\n"
"""An uploaded folder is stored as a model with this content, whose data are the folder's files."""
MAX_FILES = 10_000
_MAX_SAMPLE_FILES = 1_000_000


def is_folder(files: JobFiles) -> bool:
    path = files.model
    if path.is_dir():
        return not any(path.glob("saved_model.pb*"))  # detecting the format explains what to do with that
    return bool(files.data) and path.stat().st_size == len(MARKER) and path.read_bytes() == MARKER


def files_of(model: Path, out_dir: Path | None = None) -> JobFiles:
    """Returns the files of a model or of a folder. If the `out_dir` for the result lies within it, that is left out."""
    if not is_folder(JobFiles(model)):
        return JobFiles(model)
    check_names(files := list_files(model, MAX_FILES, out_dir))
    return JobFiles(model, files)


def model_names(names: Iterable[str]) -> list[str]:
    return sorted(name for name in names if name.lower().endswith(".onnx"))


def check_names(names: Collection[str]) -> None:
    """Refuses names that would leave the folder, or that could not all be written side by side, on any system."""
    if len(names) > MAX_FILES:
        raise LimitExceededError(f"the folder has more than {MAX_FILES:,} files, which is the limit")
    seen: dict[str, str] = {}
    for name in names:
        if not _is_plain(name):
            raise InvalidGraphError(f"{name!r} is not a plain path within the folder")
        if (other := seen.setdefault(name.casefold(), name)) != name:
            raise InvalidGraphError(f"{other!r} and {name!r} would be one file on Windows and macOS")
    taken = {*seen, "report.json", "rewrites.json"}
    for name in names:
        if any(str(parent).casefold() in taken for parent in PurePosixPath(name).parents):
            raise InvalidGraphError(f"{name!r} lies in a folder that has the name of a file")
    if not model_names(names):
        raise InvalidGraphError("the folder holds no .onnx file: export the model to ONNX first")


def list_files(folder: Path, most: int = _MAX_SAMPLE_FILES, without: Path | None = None) -> dict[str, Path]:
    """Returns the files by their relative paths, without hidden ones. A link must not lead out of the folder."""
    root, skipped = folder.resolve(), without and without.resolve()
    # In a model hub's cache, each file of a snapshot is a link to a blob.
    homes = [root, *(path.parent / "blobs" for path in root.parents if path.name == "snapshots")]
    files: dict[str, Path] = {}
    for parent, folders, names in os.walk(folder, onerror=_raise):
        folders[:] = [name for name in folders if _is_shown(name) and Path(parent, name).resolve() != skipped]
        for path in (Path(parent, name) for name in (*folders, *filter(_is_shown, names))):
            name = path.relative_to(folder).as_posix()
            if path.is_symlink() and not (path.is_file() and any(map(path.resolve().is_relative_to, homes))):
                raise InvalidGraphError(f"{name!r} is a link to no file in {folder}: put a copy in its place")
            if path.is_file():
                files[name] = path
        if len(files) > most:
            raise LimitExceededError(f"{folder} has more than {most:,} files, which is the limit")
    return dict(sorted(files.items()))


def recording_names(model: PurePath) -> list[str]:
    """Returns the names that a model's recorded samples may have. The first is for models that share a file name."""
    return [f"{model.parent.name}-{model.stem}.npz", f"{model.stem}.npz"]


def all_recording_names(files: Iterable[str]) -> set[str]:
    """Returns the names that the recorded samples of any model among a folder's files may have."""
    return {name for model in model_names(files) for name in recording_names(PurePosixPath(model))}


def recorded_samples(samples: Path, model: Path) -> Path:
    """Returns the samples of one model. `graphmill record` writes a folder with a file for each."""
    if not samples.is_dir():
        return samples
    for name in recording_names(model.absolute()):
        if (samples / name).is_file():
            return samples / name
    raise InvalidSpecError(
        f"samples: {samples} has no {model.stem}.npz. Give an .npz file of another name itself. For images or "
        "recordings, give the model's whole folder"
    )


def pack(files: Mapping[str, Path], target: Path) -> None:
    """Writes a zip file whose bytes depend only on the names and the contents, so that the cache knows it again."""
    with zipfile.ZipFile(target, "w") as archive:
        for name, path in files.items():
            with path.open("rb") as source, archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                shutil.copyfileobj(source, member)


def sample_files(samples: Path, scratch: Path, max_bytes: int) -> dict[str, Path]:
    """Returns the files in a folder or a zip file, which is unpacked into `scratch`, or else the one file itself."""
    if samples.is_dir():
        return list_files(samples)
    with samples.open("rb") as file:
        if file.read(4) != b"PK\x03\x04":
            return {samples.name: samples}
    try:
        with zipfile.ZipFile(samples) as archive:
            members = [one for one in archive.infolist() if not one.is_dir() and all(map(_is_shown, _parts(one)))]
            if members and all(member.filename.endswith(".npy") for member in members):
                return {samples.name.removesuffix(".npz") + ".npz": samples}
            if (size := sum(member.file_size for member in members)) > max_bytes:
                raise LimitExceededError(f"samples: {size:,} bytes unpacked are past the limit of {max_bytes:,}")
            files = {}
            for number, member in enumerate(members):
                files["/".join(_parts(member))] = path = scratch / str(number)
                with archive.open(member) as source, path.open("wb") as target:
                    shutil.copyfileobj(source, target)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InvalidSpecError(f"samples: not a whole zip file: {error}") from None
    return dict(sorted(files.items()))


def _parts(member: zipfile.ZipInfo) -> tuple[str, ...]:
    return PurePosixPath(member.filename.replace("\\", "/")).parts  # Windows PowerShell writes backslashes


def _is_shown(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"


def _is_plain(name: str) -> bool:
    is_text = name.isprintable() and "\\" not in name and not PureWindowsPath(name).anchor
    return is_text and all(part not in ("", ".", "..") and len(part.encode()) <= 240 for part in name.split("/"))


def _raise(error: OSError) -> None:
    raise error
