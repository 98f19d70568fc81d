"""Turns texts, images and recordings into feeds, with the tokenizer or the processor in the model's own folder."""

import json
import logging
import shutil
from collections.abc import Mapping, Sequence
from functools import cached_property
from importlib import import_module
from itertools import islice
from pathlib import Path, PurePosixPath
from tempfile import mkdtemp
from typing import Any, NamedTuple

import numpy as np

from graphmill.engine.errors import InvalidGraphError, InvalidSpecError
from graphmill.engine.ir import Array
from graphmill.engine.report.warnings import listed
from graphmill.engine.runtime.protocol import Values
from graphmill.engine.workload.generation import Signature
from graphmill.engine.workload.samples import Sample, Samples
from graphmill.engine.workload.texts import TEXT_SUFFIXES, TextSample, read_texts

_IMAGES = ".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff"
_IMAGE_FORMATS = "JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF"
_RECORDINGS = ".wav", ".flac", ".mp3", ".ogg"
_UNDECODED = ".heic", ".heif", ".avif", ".m4a", ".aac"
_PLAIN_DATA = ".json", ".txt", ".model", ".spm"
"""The library sees no other files of the folder, so it finds no code and no pickles there."""
_CONFIGURATIONS = "config.json", "special_tokens_map.json"
"""The library passes any key of these files on as an argument."""
_POSITION_KEYS = "max_position_embeddings", "n_positions", "max_target_positions"
_NO_LIMIT = 2**20


class MediaFile(NamedTuple):
    name: str
    path: Path

    @property
    def label(self) -> str | None:
        """The files of each class lie in a folder of its name."""
        return PurePosixPath(self.name).parent.name or None


RawInput = TextSample | MediaFile


def find_raw_inputs(files: Mapping[str, Path]) -> Sequence[RawInput]:
    """Returns the images or the recordings, whichever are more, or else the texts. A cover picture is no sample."""

    def ending_in(suffixes: tuple[str, ...]) -> list[str]:
        return [name for name in files if name.lower().endswith(suffixes)]

    if media := max(ending_in(_RECORDINGS), ending_in(_IMAGES), key=len):
        return [MediaFile(name, files[name]) for name in media]
    if undecoded := ending_in(_UNDECODED):
        raise InvalidSpecError(f"samples: the format of {listed(undecoded)} is not read: convert to JPEG, PNG or WAV")
    feeds = ending_in((".npz",))
    names = list(files) if len(files) == 1 and not feeds else ending_in(TEXT_SUFFIXES)
    if texts := [text for name in names for text in read_texts(files[name], name)]:
        return texts
    if feeds:
        raise InvalidSpecError(f"samples: no model has the name of {listed(feeds)}: rename, or give one file itself")
    raise InvalidSpecError("samples: there are no texts, images, recordings or .npz files in them")


class Preprocessor:
    """What the files beside a model say about its inputs. The library is loaded only for raw inputs."""

    def __init__(self, files: Mapping[str, Path], model: str, scratch: Path) -> None:
        """The nearest file of each name counts, since a hub's repository has its models in a subfolder."""
        self._scratch, parents = scratch, list(reversed(PurePosixPath(model).parents))
        by_path = {PurePosixPath(name): path for name, path in files.items()}
        self._files = {name.name: by_path[name] for parent in parents for name in by_path if name.parent == parent}

    @cached_property
    def config(self) -> dict[str, Any]:
        generating = {key: value for key, value in self._json("generation_config.json").items() if value is not None}
        config = self._json("config.json")
        inner = config.get("decoder") or config.get("text_config")
        return (
            (inner if isinstance(inner, dict) else {}) | {k: v for k, v in config.items() if v is not None} | generating
        )

    def numbers(self, *keys: str) -> list[int]:
        """Returns the whole numbers that the configuration has under these keys."""
        values = (self.config.get(key) for key in keys)
        return [one for value in values for one in (value if isinstance(value, list) else [value]) if type(one) is int]

    @property
    def most_positions(self) -> int:
        return min((count for count in self.numbers(*_POSITION_KEYS) if count > 0), default=_NO_LIMIT)

    def samples(self, inputs: Sequence[RawInput], model: Signature, *, labelled: bool, spare: int = 0) -> Samples:
        """Returns what the processor makes of each input. Texts are cut so that `spare` positions stay free."""

        def read(index: int) -> Sample:
            one = inputs[index]
            feed = self._tokens(one, model, spare) if isinstance(one, TextSample) else self._features(one)
            return Sample(one.name, feed, self._class_of(one) if labelled else None)

        return Samples(read, range(len(inputs)))

    def decode(self, tokens: Sequence[int]) -> str:
        """Without a tokenizer, this returns the tokens' numbers."""
        try:
            return str(self._tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False))
        except InvalidSpecError:
            return " ".join(map(str, tokens))

    def _tokens(self, text: TextSample, model: Signature, spare: int) -> Values:
        tokenizer, fixed = self._tokenizer, model.inputs["input_ids"].shape[-1] if "input_ids" in model.inputs else None
        limit = int(min(tokenizer.model_max_length, self.most_positions))
        options = {"max_length": fixed or max(limit - spare, limit // 2), "padding": "max_length" if fixed else False}
        has_types = "token_type_ids" in model.inputs
        try:
            found = tokenizer(text.text, text.pair, truncation=True, return_token_type_ids=has_types, **options)
        except Exception as error:  # the library's Rust part raises nothing narrower
            raise InvalidSpecError(f"samples: the folder's tokenizer fails on {text.name}: {error}") from None
        if not found["input_ids"]:
            raise InvalidSpecError(f"samples: the folder's tokenizer finds no token in {text.name}")
        feed = {name: np.array([values], "int64") for name, values in found.items()}
        return {"attention_mask": np.ones_like(feed["input_ids"]), "position_ids": _positions(feed["input_ids"])} | feed

    def _features(self, file: MediaFile) -> Values:
        is_image = file.name.lower().endswith(_IMAGES)
        processor = self._image_processor if is_image else self._feature_extractor
        try:
            found = _process_image(processor, file.path) if is_image else _process_recording(processor, file.path)
        except (InvalidSpecError, MemoryError):
            raise
        except Exception as error:  # each decoder has errors of its own
            reason = str(error).replace(str(file.path), file.name)
            raise InvalidSpecError(f"samples: {file.name} cannot be read: {reason}") from None
        return {name: np.asarray(values) for name, values in found.items()}

    def _class_of(self, one: RawInput) -> Array:
        if one.label is None:
            raise InvalidSpecError(f"samples: {one.name} has no label, which compress.metric needs")
        names = found if isinstance(found := self.config.get("id2label"), dict) else {}
        numbers = {str(name).casefold(): key for key, name in names.items()}
        try:
            number = float(numbers.get(one.label.casefold(), one.label))
        except ValueError:
            number = np.nan
        if not (f"{number:g}" in names if numbers else abs(number) < 2**53):
            classes = f"the classes in config.json: {dict(islice(names.items(), 10))}"
            raise InvalidSpecError(
                f"samples: the label {one.label!r} of {one.name} is "
                + (f"none of {classes}" if numbers else "no number, and config.json names no classes in `id2label`")
            )
        return np.array([int(number) if number.is_integer() else number])

    @cached_property
    def _tokenizer(self) -> Any:
        return self._load("AutoTokenizer", "tokenizer", "tokenizer.json", "tokenizer_config.json", "vocab.txt")

    @cached_property
    def _image_processor(self) -> Any:
        return self._load("AutoImageProcessor", "image processor", "preprocessor_config.json", "processor_config.json")

    @cached_property
    def _feature_extractor(self) -> Any:
        return self._load(
            "AutoFeatureExtractor", "audio processor", "preprocessor_config.json", "processor_config.json"
        )

    def _load(self, loader: str, what: str, *needed: str) -> Any:
        if self._files.keys().isdisjoint(needed):
            raise InvalidSpecError(f"samples: the folder has no {what} to prepare them: add its {needed[0]}")
        transformers, folder = _library("transformers"), self._plain_copy
        try:
            return getattr(transformers, loader).from_pretrained(folder, local_files_only=True, trust_remote_code=False)
        except Exception as error:  # it raises many kinds for a file that it does not understand
            reason = " ".join(str(error).replace(str(folder), "the folder").split())[:400]
            raise InvalidSpecError(
                f"samples: the folder's {what} cannot be loaded, so save feeds with `graphmill record`: {reason}"
            ) from None

    @cached_property
    def _plain_copy(self) -> Path:
        """A configuration may name code to run and other files to read. The copy's names neither."""
        folder = Path(mkdtemp(dir=self._scratch))
        for name, path in self._files.items():
            if name.endswith(_CONFIGURATIONS):
                config = self._json(name).items()
                kept = {key: one for key, one in config if not _names_code_or_file(key, one)}
                (folder / name).write_text(json.dumps(kept))
            elif name.endswith(_PLAIN_DATA):
                shutil.copyfile(path, folder / name)
        return folder

    def _json(self, name: str) -> dict[str, Any]:
        try:
            found = json.loads(self._files[name].read_bytes()) if name in self._files else {}
        except (ValueError, RecursionError) as error:
            raise InvalidGraphError(f"{name} is not valid JSON: {error}") from None
        return found if isinstance(found, dict) else {}


def _names_code_or_file(key: str, value: object) -> bool:
    is_path = isinstance(value, str) and key in ("vocab", "merges", "source_spm", "target_spm")
    return is_path or key in ("auto_map", "init_inputs") or key.endswith(("_file", "_files", "_path", "_dir"))


def _positions(tokens: Array) -> Array:
    return np.arange(tokens.shape[1], dtype="int64")[None]


def _process_image(processor: Any, path: Path) -> Any:
    with _library("PIL.Image").open(path, formats=_IMAGE_FORMATS) as image:
        upright = _library("PIL.ImageOps").exif_transpose(image)
    # Converting to RGB would clip deeper pixels at 255.
    if upright.mode.startswith("I;16"):
        upright = _library("PIL.Image").fromarray((np.asarray(upright) >> 8).astype("uint8"))
    elif upright.mode in ("I", "F"):
        raise ValueError("its pixels have 32 bits and no known range, so save it with 8 or 16 bits")
    return processor(upright.convert("RGB"), return_tensors="np")


def _process_recording(processor: Any, path: Path) -> Any:
    channels, rate = _library("soundfile").read(path, dtype="float32", always_2d=True)
    if not channels.size:
        raise ValueError("it holds no sound")
    audio = _library("soxr").resample(channels.mean(axis=1), rate, processor.sampling_rate)
    return processor(audio, sampling_rate=processor.sampling_rate, return_tensors="np")


def _library(name: str) -> Any:
    logger = logging.getLogger(name)
    logger.addFilter(quiet := lambda record: False)  # transformers says that it misses torch, which is not needed
    try:
        return import_module(name)
    except ImportError as error:
        raise InvalidSpecError(f'samples: raw inputs need `pip install "graphmill[hub]"`: {error}') from None
    finally:
        logger.removeFilter(quiet)
