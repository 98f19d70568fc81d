"""The flags that `run` and `submit` share, and the spec that is built from them."""

import functools
import inspect
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from graphmill.engine.errors import InvalidSpecError

Spec = dict[str, Any]


def _flag(*names: str, help: str, **options: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="Spec", show_default=False, **options)


def _file(name: str, help: str) -> Any:
    return typer.Option(name, help=help, exists=True, dir_okay=False, metavar="FILE")


Profile = Annotated[Path | None, _file("--profile", "Measured costs of the nodes, for planning.")]
Samples = Annotated[Path | None, _file("--samples", "Your own inputs to verify on, as an .npz file.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]
_Texts = list[str] | None


def build_spec(
    spec_file: Annotated[
        str | None, _flag("--spec", metavar="FILE", help="A JSON file, or JSON text. The other flags override it.")
    ] = None,
    input_shape: Annotated[_Texts, _flag(metavar="NAME:1,3,224,224", help="Pin an input's dims in the result.")] = None,
    sample_shape: Annotated[
        _Texts, _flag(metavar="NAME:1,128", help="An input's shape for verification and cost estimates.")
    ] = None,
    keep: Annotated[_Texts, _flag(metavar="TENSOR", help="Keep only what these outputs need.")] = None,
    opset: Annotated[int | None, _flag(help="Convert to this ONNX opset.")] = None,
    skip: Annotated[_Texts, _flag(metavar="RULE,...", help="Do not run these rules.")] = None,
    only: Annotated[_Texts, _flag(metavar="RULE,...", help="Run only these rules.")] = None,
    stages: Annotated[int | None, _flag(help="Partition into this many pipeline stages.")] = None,
    order: Annotated[str | None, _flag(help="Node order: stable, bfs, dfs, rdfs or memory.")] = None,
    streams: Annotated[int | None, _flag(help="Plan for this many streams.")] = None,
    memory: Annotated[bool, _flag("--memory", help="Plan the memory arena.")] = False,
    no_optimize: Annotated[bool, _flag("--no-optimize", help="Run no rules.")] = False,
    no_verify: Annotated[bool, _flag("--no-verify", help="Do not compare the result with the original.")] = False,
    settings: Annotated[_Texts, _flag("--set", metavar="a.b=VALUE", help="Set any spec field to JSON or text.")] = None,
) -> Spec:
    if no_optimize and (skip or only or opset is not None):
        raise InvalidSpecError("--no-optimize contradicts --skip, --only and --opset")
    changes: list[tuple[list[str], object]] = [
        *((["input_shapes", name], dims) for name, dims in map(_shape, input_shape or [])),
        *((["sample_shapes", name], dims) for name, dims in map(_shape, sample_shape or [])),
        (["outputs"], keep or None),
        (["optimize", "opset"], opset),
        (["optimize", "skip"], _words(skip)),
        (["optimize", "only"], _words(only)),
        (["partition", "by"], None if stages is None else "stages"),
        (["partition", "count"], stages),
        (["order"], order),
        (["streams", "count"], streams),
        (["optimize"], False if no_optimize else None),
        (["verify"], False if no_verify else None),
    ]
    spec = _read(spec_file) if spec_file else {}
    if memory and not spec.get("memory"):
        spec["memory"] = {}
    for path, value in [*(change for change in changes if change[1] is not None), *map(_setting, settings or [])]:
        _assign(spec, path, value)
    return spec


def with_spec_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Shows `build_spec`'s flags in place of the command's `spec` parameter."""
    flags = inspect.signature(build_spec).parameters
    own = [parameter for name, parameter in inspect.signature(command).parameters.items() if name != "spec"]

    @functools.wraps(command, assigned=("__module__", "__name__", "__doc__"))
    def wrapper(**values: Any) -> None:
        spec = build_spec(**{name: values.pop(name) for name in flags})
        command(spec=spec, **values)

    parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in (*own, *flags.values())]
    wrapper.__dict__["__signature__"] = inspect.Signature(parameters)
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper


def _read(source: str) -> Spec:
    inline = source.lstrip().startswith("{")
    where = "--spec" if inline else source
    try:
        # Given bytes, `json` also reads the UTF-16 and byte-order marks that Windows tools write.
        spec = json.loads(source if inline else Path(source).read_bytes())
    except OSError as error:
        raise InvalidSpecError(f"{where}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise InvalidSpecError(f"{where}: not valid JSON: {error}") from None
    if not isinstance(spec, dict):
        raise InvalidSpecError(f"{where}: a spec is a JSON object")
    return spec


def _shape(text: str) -> tuple[str, list[int]]:
    """The name ends at the last colon or equals sign, since names such as `input:0` are common."""
    match = re.fullmatch(r"(.+)[:=]\s*[\[(]?([0-9\s,xX]*)[\])]?\s*", text)
    dims = re.split(r"\s*[,xX]\s*|\s+", match[2].strip().removesuffix(",")) if match and match[2].strip() else []
    if not match or not all(dims):
        raise InvalidSpecError(
            f"{text!r} is not a shape: write the input's name and whole numbers, as in x:1,3,224,224"
        )
    return match[1].strip(), [int(dim) for dim in dims]


def _words(texts: _Texts) -> list[str] | None:
    return " ".join(texts or []).replace(",", " ").split() or None


def _setting(text: str) -> tuple[list[str], object]:
    path, equals, value = text.partition("=")
    if not equals:
        raise InvalidSpecError(f"--set {text}: write FIELD=VALUE, as in streams.sync_us=2")
    try:
        return path.strip().split("."), json.loads(value)
    except ValueError:
        return path.strip().split("."), value


def _assign(spec: Spec, path: list[str], value: object) -> None:
    for key in path[:-1]:
        if not isinstance(spec.get(key), dict):
            spec[key] = {}
        spec = spec[key]
    spec[path[-1]] = value
