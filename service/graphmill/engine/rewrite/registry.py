"""Finds the rules: the built-in ones, those of installed packages, and those registered in this process."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from pkgutil import iter_modules
from types import ModuleType

from graphmill.engine.errors import InvalidSpecError, did_you_mean
from graphmill.engine.rewrite.rule import Phase, Rule
from graphmill.engine.spec.optimize import OptimizeSpec

ENTRY_POINT_GROUP = "graphmill.rules"
_PACKAGE = "graphmill.engine.rules"
_FOLDERS = {
    "simplify": Phase.SIMPLIFY,
    "stateful": Phase.SIMPLIFY,
    "fuse": Phase.FUSE,
    "tune": Phase.TUNE,
    "lower": Phase.LOWER,
}
_registered: list[Rule] = []


def all_rules() -> list[Rule]:
    """Returns every rule, in the order in which they are tried on a node."""
    return _rules_without(())


def phase_of(rule: Rule) -> Phase | None:
    """Returns the phase of a built-in rule, which its folder decides. A plug-in's rule has none, and runs in all."""
    package, _, folder = rule.function.__module__.rpartition(".")[0].rpartition(".")
    return Phase.LOWER if rule.is_lowering else _FOLDERS.get(folder) if package == _PACKAGE else None


def select_rules(spec: OptimizeSpec, unused: Collection[str] = ()) -> list[Rule]:
    """Returns the rules that the spec allows, and raises if it names one that does not exist.

    The rules of the `unused` folders cannot fire in this job. They are imported only if their names must be known.
    """
    needs_names = spec.skip or spec.only or _installed_rules() or _registered
    rules = _rules_without(() if needs_names else unused)
    names = [found.name for found in rules]
    for field, given in (("skip", spec.skip), ("only", spec.only)):
        for name in given:
            if name not in names:
                raise InvalidSpecError(f"optimize.{field}: there is no rule {name!r}{did_you_mean(name, names)}")
    return [found for found in rules if found.name not in spec.skip and (not spec.only or found.name in spec.only)]


@contextmanager
def register(*rules: Rule) -> Iterator[None]:
    """Adds rules in this process, for the length of a `with` block."""
    _registered.extend(rules)
    try:
        yield
    finally:
        for added in rules:
            _registered.remove(added)


def _rules_without(folders: Collection[str]) -> list[Rule]:
    built_in = (found for folder in _FOLDERS if folder not in folders for found in _built_in_rules(folder))
    by_name: dict[str, Rule] = {}
    for found in (*built_in, *_installed_rules(), *_registered):
        if by_name.setdefault(found.name, found) is not found:
            raise ValueError(f"two rules are named {found.name!r}")
    return sorted(by_name.values(), key=lambda found: found.priority)


@cache
def _built_in_rules(folder: str) -> list[Rule]:
    """The modules in the folder's `ORDER` come first. Within a module, rules are in the order of the file."""
    package, rules = import_module(f"{_PACKAGE}.{folder}"), []
    for name in dict.fromkeys([*package.ORDER, *(module.name for module in iter_modules(package.__path__))]):
        module = import_module(f"{package.__name__}.{name}")
        rules += [found for found in _rules_in(module) if found.function.__module__ == module.__name__]
    return rules


@cache
def _installed_rules() -> list[Rule]:
    entries = sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda entry: entry.name)
    return [found for entry in entries for found in _rules_in(entry.load())]


def _rules_in(source: Rule | ModuleType | Iterable[Rule]) -> list[Rule]:
    if isinstance(source, ModuleType):
        return [item for item in vars(source).values() if isinstance(item, Rule)]
    return [source] if isinstance(source, Rule) else list(source)
