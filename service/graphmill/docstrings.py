"""Puts the docstrings of a pydantic model's fields into its JSON Schema.

pydantic's own `use_attribute_docstrings` parses the source of every class when it is imported, which would slow the
start of every command. This reads it only when a schema is asked for.
"""

import ast
import inspect
import sys
from functools import cache
from itertools import pairwise
from typing import Any


def describe_fields(schema: dict[str, Any], model: type) -> None:
    """Serves as `json_schema_extra` in a model's configuration."""
    docstrings: dict[str, str | None] = {}
    for base in reversed(model.__mro__):
        if base.__module__.startswith("graphmill."):
            docstrings |= _classes_in(base.__module__).get(base.__name__, {})
    for name, described in schema.get("properties", {}).items():
        if docstring := docstrings.get(name):
            described["description"] = docstring


@cache
def _classes_in(module: str) -> dict[str, dict[str, str | None]]:
    """Returns the docstring of each field, by the names of its class and itself."""
    tree = ast.parse(inspect.getsource(sys.modules[module]))
    return {
        found.name: {
            ast.unparse(field.target): _docstring(following)
            for field, following in pairwise([*found.body, ast.Pass()])
            if isinstance(field, ast.AnnAssign)
        }
        for found in tree.body
        if isinstance(found, ast.ClassDef)
    }


def _docstring(statement: ast.stmt) -> str | None:
    return ast.get_docstring(ast.Module([statement], []))
