"""The forms that a layer can take. Every subclass of `Form` in this folder is offered to each job."""

from importlib import import_module
from pkgutil import iter_modules

from graphmill.engine.compress.forms.base import Conditions, Form


def offered_forms(conditions: Conditions) -> list[Form]:
    """Returns the forms that a job may use, the preferred ones first."""
    modules = [import_module(f"{__name__}.{module.name}") for module in iter_modules(__path__)]
    members = dict.fromkeys(
        member for module in modules for member in vars(module).values() if isinstance(member, type)
    )
    forms = [form for member in members if issubclass(member, Form) for form in member.variants(conditions)]
    return sorted(filter(conditions.allow, forms), key=lambda form: form.is_fallback)
