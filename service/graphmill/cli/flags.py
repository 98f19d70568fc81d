"""The flags that `run` and `submit` share, and the spec that is built from them."""

import functools
import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from graphmill.cli import flag_values
from graphmill.engine.errors import GraphmillError, InvalidSpecError


class Spec(dict[str, Any]):
    """A job spec that remembers which flag set which field."""

    def __init__(self, fields: dict[str, Any]) -> None:
        super().__init__(fields)
        self._flags = {"samples": "--samples"}

    def assign(self, flag: str, path: list[str], value: object) -> None:
        section: dict[str, Any] = self
        for key in path[:-1]:
            if not isinstance(section.get(key), dict):
                section[key] = {}
            section = section[key]
        section[path[-1]] = value
        self._flags[".".join(path)] = flag

    def naming_flags(self, message: str) -> str:
        """Returns an error's message with each field that a flag set replaced by that flag."""

        def flag_for(match: re.Match[str]) -> str:
            field = match[1]
            set_by = {path: flag for path, flag in self._flags.items() if f"{field}.".startswith(f"{path}.")}
            set_by = set_by or {path: flag for path, flag in self._flags.items() if path.startswith(f"{field}.")}
            if not set_by:
                return match[0]
            path, flag = set_by.popitem()
            return f"{flag}: {match[0]}" if flag == "--set" else f"{flag}{field[len(path) :].replace('.', ' ', 1)}: "

        return re.sub(r"(?:^|(?<=; ))(?:spec\.)?([a-z_]+(?:\.\S+?)?): ", flag_for, message)


def _flag(*names: str, help: str, panel: str = "Spec", **options: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel=panel, show_default=False, **options)


_io_flag = functools.partial(_flag, panel="Inputs and outputs")
_gate_flag = functools.partial(_flag, panel="Gate")


def _file(name: str, help: str) -> Any:
    return typer.Option(name, help=help, exists=True, dir_okay=False, metavar="FILE")


Profile = Annotated[Path | None, _file("--profile", "Measured costs of the nodes, for planning.")]
Samples = Annotated[
    Path | None,
    typer.Option(
        "--samples",
        exists=True,
        metavar="PATH",
        help="Your own inputs: an .npz file or, for a model's folder, texts or a folder of images or WAV files.",
    ),
]
Baseline = Annotated[
    Path | None,
    typer.Option(exists=True, metavar="MODEL_OR_FOLDER", help="What the gate compares with, instead of the input."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]
Strict = Annotated[
    bool, typer.Option("--strict", help="Fail unless verification passed, and the target and budget are met.")
]
_Texts = list[str] | None
InputShapes = Annotated[
    _Texts, _io_flag(metavar="NAME:1,3,?,width", help="Pin or name an input's dims. A ? keeps a dim.")
]
Dims = Annotated[_Texts, _io_flag(metavar="batch=1", help="Pin the dims that have this name.")]
SampleShapes = Annotated[
    _Texts, _io_flag(metavar="NAME:1,128", help="An input's shape for verification and cost estimates.")
]
TargetName = Annotated[str | None, _flag(metavar="NAME_OR_FILE", help="The device or runtime that the model must fit.")]
MaxKl = Annotated[float | None, _flag(help="The highest KL divergence of logits and probabilities.")]
MinCosine = Annotated[float | None, _flag(help="The lowest cosine of each float output.")]
MinTop1 = Annotated[float | None, _flag(help="The lowest share of best classes that stay the same.")]


def build_spec(
    spec_file: Annotated[
        str | None, _flag("--spec", metavar="FILE", help="A JSON file, or JSON text. The other flags override it.")
    ] = None,
    input_shape: InputShapes = None,
    dim: Dims = None,
    sample_shape: SampleShapes = None,
    constant: Annotated[_Texts, _io_flag(metavar="sr=16000", help="Give an input a fixed value, as JSON.")] = None,
    rebatch: Annotated[str | None, _io_flag(metavar="NAME_OR_SIZE", help="Free or change a static batch size.")] = None,
    inputs: Annotated[_Texts, _io_flag("--input", metavar="TENSOR", help="Make this tensor an input.")] = None,
    keep: Annotated[_Texts, _io_flag(metavar="TENSOR", help="Keep only what these outputs need.")] = None,
    rename: Annotated[_Texts, _io_flag(metavar="OLD=NEW", help="Rename an input or an output.")] = None,
    io_type: Annotated[_Texts, _io_flag(metavar="NAME=int32", help="Change an input's or output's type.")] = None,
    external_data: Annotated[
        bool | None, _flag("--external-data/--no-external-data", help="Store the weights in a second file.")
    ] = None,
    target: TargetName = None,
    compress: Annotated[str | None, _flag(metavar="speed|size", help="Quantize the model for this goal.")] = None,
    max_kl: MaxKl = None,
    min_cosine: MinCosine = None,
    min_top1: MinTop1 = None,
    benchmark: Annotated[bool, _flag("--benchmark", help="Time the original and the result.")] = False,
    max_time_ratio: Annotated[float | None, _gate_flag(help="Limit the time, over the baseline's.")] = None,
    max_size_ratio: Annotated[float | None, _gate_flag(help="Limit the size, over the baseline's.")] = None,
    max_memory_ratio: Annotated[float | None, _gate_flag(help="Limit the peak memory, over the baseline's.")] = None,
    opset: Annotated[int | None, _flag(help="Convert to this ONNX opset.")] = None,
    skip: Annotated[_Texts, _flag(metavar="RULE,...", help="Do not run these rules.")] = None,
    only: Annotated[_Texts, _flag(metavar="RULE,...", help="Run only these rules.")] = None,
    stages: Annotated[int | None, _flag(help="Partition into this many pipeline stages.")] = None,
    order: Annotated[str | None, _flag(help="Node order: stable, bfs, dfs, rdfs or memory.")] = None,
    streams: Annotated[int | None, _flag(help="Plan for this many streams.")] = None,
    memory: Annotated[bool, _flag("--memory", help="Plan the memory arena.")] = False,
    measure: Annotated[bool, _flag("--measure", help="Plan stages and streams with times measured here.")] = False,
    no_optimize: Annotated[bool, _flag("--no-optimize", help="Run no rules.")] = False,
    no_verify: Annotated[bool, _flag("--no-verify", help="Do not compare the result with the original.")] = False,
    settings: Annotated[_Texts, _flag("--set", metavar="a.b=VALUE", help="Set any spec field to JSON or text.")] = None,
) -> Spec:
    if no_optimize and (skip or only or opset is not None):
        raise InvalidSpecError("--no-optimize contradicts --skip, --only and --opset")
    named_settings: dict[tuple[str, str], list[tuple[str, Any]]] = {
        ("--input-shape", "input_shapes"): [
            flag_values.shape("--input-shape", text, choices=True) for text in input_shape or []
        ],
        ("--sample-shape", "sample_shapes"): [flag_values.shape("--sample-shape", text) for text in sample_shape or []],
        ("--dim", "dims"): [(name, flag_values.number_or_text(size)) for name, size in _pairs("--dim", dim, "batch=1")],
        ("--constant", "constants"): [flag_values.constant(text) for text in constant or []],
        ("--rename", "rename"): _pairs("--rename", rename, "input.1=image"),
        ("--io-type", "io_types"): _pairs("--io-type", io_type, "input_ids=int32"),
    }
    fields: list[tuple[str, str, object]] = [
        ("--rebatch", "rebatch", None if rebatch is None else flag_values.number_or_text(rebatch)),
        ("--input", "inputs", inputs or None),
        ("--keep", "outputs", keep or None),
        ("--external-data" if external_data else "--no-external-data", "external_data", external_data),
        ("--target", "target", None if target is None else flag_values.target(target)),
        ("--compress", "compress.goal", compress),
        ("--max-kl", "compress.max_kl", max_kl),
        ("--min-cosine", "compress.min_cosine", min_cosine),
        ("--min-top1", "compress.min_top1", min_top1),
        ("--benchmark", "benchmark", benchmark or None),
        ("--max-time-ratio", "gate.max_time_ratio", max_time_ratio),
        ("--max-size-ratio", "gate.max_size_ratio", max_size_ratio),
        ("--max-memory-ratio", "gate.max_memory_ratio", max_memory_ratio),
        ("--opset", "optimize.opset", opset),
        ("--skip", "optimize.skip", flag_values.words(skip)),
        ("--only", "optimize.only", flag_values.words(only)),
        ("--stages", "partition.by", None if stages is None else "stages"),
        ("--stages", "partition.count", stages),
        ("--order", "order", order),
        ("--streams", "streams.count", streams),
        ("--no-optimize", "optimize", False if no_optimize else None),
        ("--no-verify", "verify", False if no_verify else None),
    ]
    spec = Spec(flag_values.json_object("--spec", spec_file) if spec_file else {})
    if memory and not spec.get("memory"):
        spec.assign("--memory", ["memory"], {})
    for (flag, key), items in named_settings.items():
        if items:
            spec.assign(flag, [key], (spec[key] if isinstance(spec.get(key), dict) else {}) | dict(items))
    for flag, path, value in fields:
        if value is not None:
            spec.assign(flag, path.split("."), value)
    for text in settings or []:
        spec.assign("--set", *flag_values.setting(text))
    if measure:
        _measure_plans(spec)
    return spec


def _measure_plans(spec: Spec) -> None:
    by_stages = isinstance(partition := spec.get("partition"), dict) and partition.get("by") == "stages"
    has_streams = spec.get("streams") not in (None, False)
    if not by_stages and not has_streams:
        raise InvalidSpecError("--measure needs --stages or --streams")
    for section in ["partition"] * by_stages + ["streams"] * has_streams:
        spec.assign("--measure", [section, "measure"], True)


def _pairs(flag: str, texts: _Texts, example: str) -> list[tuple[str, Any]]:
    return [flag_values.pair(flag, text, example) for text in texts or []]


@contextmanager
def errors_naming_flags(spec: Spec) -> Iterator[None]:
    try:
        yield
    except GraphmillError as error:
        error.args = (spec.naming_flags(str(error)),)
        raise


def with_spec_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Shows `build_spec`'s flags in place of the command's `spec` parameter."""
    flags = inspect.signature(build_spec).parameters
    own = [parameter for name, parameter in inspect.signature(command).parameters.items() if name != "spec"]

    @functools.wraps(command, assigned=("__module__", "__name__", "__doc__"))
    def wrapper(**values: Any) -> None:
        spec = build_spec(**{name: values.pop(name) for name in flags})
        with errors_naming_flags(spec):
            command(spec=spec, **values)

    parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in (*own, *flags.values())]
    wrapper.__dict__["__signature__"] = inspect.Signature(parameters)
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper
