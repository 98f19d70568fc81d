"""Finds a runtime by its name: a file in `backends/`, or a plug-in of an installed package."""

from importlib.metadata import EntryPoint, entry_points
from pkgutil import iter_modules

from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.runtime import backends
from graphmill.engine.runtime.protocol import Runtime
from graphmill.engine.spec.target import TargetSpec

ENTRY_POINT_GROUP = "graphmill.runtimes"
_BUILT_IN = {
    module.name: EntryPoint(module.name, f"{backends.__name__}.{module.name}:RUNTIME", ENTRY_POINT_GROUP)
    for module in iter_modules(backends.__path__)
}


def known_runtimes() -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group=ENTRY_POINT_GROUP)} | _BUILT_IN


def runtime_of(target: TargetSpec | None) -> Runtime | None:
    """Returns the runtime that a resolved target names, if it names one. A job with no target is for ONNX Runtime."""
    name, options = (target.runtime, target.runtime_options) if target else ("onnxruntime", {})
    if name is None:
        if options:
            raise InvalidSpecError("target.runtime_options: the target names no runtime")
        return None
    entry = _BUILT_IN.get(name) or known_runtimes().get(name)
    if entry is None:
        raise InvalidSpecError(f"target.runtime: there is no runtime {name!r}; they are {', '.join(known_runtimes())}")
    try:
        runtime: Runtime = entry.load()(**options)
    except ImportError as error:
        raise InvalidSpecError(f"target.runtime: {name!r} cannot be imported: {error}") from None
    except (TypeError, ValueError) as error:
        raise InvalidSpecError(f"target.runtime_options: {name!r} does not take {options}: {error}") from None
    return runtime
