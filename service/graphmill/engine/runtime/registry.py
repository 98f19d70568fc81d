"""Finds a runtime by its name: a file in `backends/`, or a plug-in of an installed package."""

from importlib.metadata import EntryPoint, entry_points
from pkgutil import iter_modules

from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.runtime import backends
from graphmill.engine.runtime.backends.onnxruntime import OnnxRuntime, further_providers
from graphmill.engine.runtime.errors import RunError
from graphmill.engine.runtime.isolation.process import isolated
from graphmill.engine.runtime.protocol import Capability, Runtime
from graphmill.engine.spec.target import InstalledRuntime, TargetSpec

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


def installed_runtimes() -> list[InstalledRuntime]:
    """Starts each runtime in a subprocess, and says what it can do on this machine."""
    return [_installed(name, TargetSpec(runtime=name)) for name in sorted(known_runtimes())]


def announced_runtimes() -> list[InstalledRuntime]:
    """Returns the runtimes that work here, each under its `announced_name`."""
    providers = isolated(further_providers, doing="starting the runtime")
    targets = [TargetSpec(runtime="onnxruntime", runtime_options={"provider": name}) for name in providers]
    found = [*installed_runtimes(), *(_installed(str(announced_name(target)), target) for target in targets)]
    return [runtime for runtime in found if runtime.version]


def announced_name(target: TargetSpec) -> str | None:
    """Returns what a worker needs for a resolved target: None for the reference, and a name for each other provider."""
    if target.runtime != "onnxruntime":
        return target.runtime
    provider = target.runtime_options.get("provider", default := OnnxRuntime().provider)
    return None if provider == default else f"onnxruntime:{provider}"


def _installed(name: str, target: TargetSpec) -> InstalledRuntime:
    try:
        runtime = runtime_of(target)
        assert runtime is not None
        found = isolated(runtime.describe, doing="starting the runtime")
    except (InvalidSpecError, RunError) as error:
        return InstalledRuntime(name=name, reason=str(error))
    can = runtime.capabilities & ~found.missing
    runs, times = Capability.RUN in can, Capability.TIME in can
    return InstalledRuntime(name=name, version=found.version, device=found.device, runs=runs, times=times)
