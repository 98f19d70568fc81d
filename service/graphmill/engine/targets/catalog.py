"""The built-in targets, each a JSON file in `builtin/`."""

from difflib import get_close_matches
from functools import cache
from pathlib import Path

from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.spec.base import SpecModel
from graphmill.engine.spec.target import TargetSpec

FOLDER = Path(__file__).with_name("builtin")


class BuiltInTarget(SpecModel):
    """A target that comes with graphmill."""

    name: str
    description: str
    source: str
    """The published table that the conditions were taken from."""
    version: str
    """The version of the runtime that the table describes."""
    tested: bool
    """Whether results were run on that runtime. If not, the conditions come from the table alone."""
    conditions: TargetSpec


@cache
def built_in_targets() -> dict[str, BuiltInTarget]:
    return {path.stem: BuiltInTarget.model_validate_json(path.read_bytes()) for path in sorted(FOLDER.glob("*.json"))}


def resolve_target(spec: TargetSpec) -> TargetSpec:
    """Returns a target's whole conditions, with those of the target that it extends filled in."""
    if spec.extends is not None:
        base = _built_in(spec.extends).conditions
        # A stored spec has every key, so a key counts as given only if it is not at its default.
        given = {key: content for key, content in spec if content != TargetSpec.model_fields[key].default}
        merged = {"exclude_ops": [*base.exclude_ops, *spec.exclude_ops], "limits": base.limits | spec.limits}
        spec = base.model_copy(update={"name": spec.extends} | given | merged)
    ops = None if spec.ops is None else [*spec.ops, *spec.extra_ops]
    return spec.model_copy(update={"ops": ops, "extends": None, "extra_ops": []})


def _built_in(name: str) -> BuiltInTarget:
    targets = built_in_targets()
    if name not in targets:
        hint = "".join(f" (did you mean {match!r}?)" for match in get_close_matches(name.lower(), targets, 1))
        raise InvalidSpecError(f"target: there is no built-in target {name!r}{hint}; they are {', '.join(targets)}")
    return targets[name]
