"""Finds the conditions that a spec means. The built-in targets are JSON files in `builtin/`."""

from collections.abc import Mapping
from difflib import get_close_matches
from functools import cache
from pathlib import Path

from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.job import Job
from graphmill.engine.runtime.job_runtime import JobRuntime, job_runtime
from graphmill.engine.runtime.protocol import Capability
from graphmill.engine.runtime.registry import runtime_of
from graphmill.engine.spec import JobSpec
from graphmill.engine.spec.target import BuiltInTarget, EngineSpec, TargetSpec

FOLDER = Path(__file__).with_name("builtin")


@cache
def built_in_targets() -> dict[str, BuiltInTarget]:
    return {path.stem: BuiltInTarget.model_validate_json(path.read_bytes()) for path in sorted(FOLDER.glob("*.json"))}


def resolve_target(spec: TargetSpec) -> TargetSpec:
    """Returns a target's whole conditions, with those of the target that it extends filled in."""
    if spec.extends is not None:
        base = _built_in(spec.extends).conditions
        given = {key: content for key, content in spec if key in spec.model_fields_set}
        inherited = base.runtime_options if given.get("runtime", base.runtime) == base.runtime else {}
        merged = {
            "exclude_ops": [*base.exclude_ops, *spec.exclude_ops],
            "limits": base.limits | spec.limits,
            "runtime_options": inherited | spec.runtime_options,  # without its `provider`, the CPU would be asked
        }
        spec = base.model_copy(update={"name": spec.extends} | given | merged).with_refused(spec.refused)
    ops = None if spec.ops is None else [*spec.ops, *spec.extra_ops]
    return spec.model_copy(update={"ops": ops, "extends": None, "extra_ops": []})


def own_conditions(spec: TargetSpec) -> TargetSpec:
    """Returns a target without the table of the built-in one that it extends, for when the runtime is asked instead."""
    whole = resolve_target(spec)
    kept = {"name": whole.name, "runtime": whole.runtime, "runtime_options": whole.runtime_options}
    return resolve_target(spec.model_copy(update=kept | {"extends": None}))


def named_runtime(job: Job) -> JobRuntime | None:
    """Returns the runtime that a job's target names. It may be absent only if a built-in target chose it."""
    spec = job.spec.target
    named = runtime_of(spec and resolve_target(spec))
    runtime = job_runtime(job, named) if named else None
    if spec and runtime and (spec.runtime or spec.runtime_options) and runtime.absence:
        raise InvalidSpecError(f"target.runtime: {resolve_target(spec).runtime} cannot be used: {runtime.absence}")
    return runtime


def target_runtime(job: Job, needs: Capability) -> JobRuntime:
    """Returns the runtime that a job's target names, if that has these capabilities here. Otherwise the reference."""
    return runtime if (runtime := named_runtime(job)) and runtime.can(needs) else job_runtime(job)


def wants_float16(spec: TargetSpec | None) -> bool:
    """Returns whether float32 tensors are to become float16 for a target."""
    target = resolve_target(spec or TargetSpec())
    dtypes = ("float16", "float32") if target.dtypes is None else target.dtypes
    if target.precision and "float16" not in dtypes:
        raise InvalidSpecError(f"target.precision: {target.name} does not have float16")
    return bool(target.precision) or (target.approximate and "float16" in dtypes and "float32" not in dtypes)


def with_float32(target: TargetSpec) -> TargetSpec:
    """Returns the conditions of a target as they apply to a model before it is converted to float16."""

    def widened(dtypes: list[str] | None) -> dict[str, list[str]]:
        return {"dtypes": [*dtypes, "float32"]} if dtypes and "float16" in dtypes else {}

    limits = {op: one.model_copy(update=widened(one.dtypes)) for op, one in target.limits.items()}
    return target.model_copy(update={"limits": limits, **widened(target.dtypes)})


def engines_of(spec: JobSpec, refused: Mapping[str, str] | None = None) -> list[EngineSpec]:
    """Returns the engines of a job's partition. The target fills in for a first engine that has no conditions.

    If its runtime was asked, the forms that it `refused` take the place of a built-in table.
    """
    engines = spec.partition.engines if spec.partition else []
    if spec.target is None or not engines or engines[0] != EngineSpec(name=engines[0].name):
        return engines
    target = resolve_target(spec.target) if refused is None else own_conditions(spec.target).with_refused(refused)
    if len(engines) > 1:
        return [target.model_copy(update={"name": engines[0].name}), *engines[1:]]
    return [target] if target.name == engines[0].name else [target, *engines]


def _built_in(name: str) -> BuiltInTarget:
    targets = built_in_targets()
    if name not in targets:
        hint = "".join(f" (did you mean {match!r}?)" for match in get_close_matches(name.lower(), targets, 1))
        raise InvalidSpecError(f"target: there is no built-in target {name!r}{hint}; they are {', '.join(targets)}")
    return targets[name]
