"""Writes the reference of the spec and the report, and the schema of graph JSON. `make docs` runs it."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from graphmill import JobSpec, Report
from graphmill.engine.formats.graph_json.schema import json_schema

Schema = dict[str, Any]
_NOTICE = "<!-- `make docs` writes this page from the docstrings in service/graphmill/engine/{}/. -->"
_FEWEST_SHARED = 5


def generated() -> dict[Path, str]:
    """Returns the content that each generated file must have."""
    folder = Path(__file__).parent
    return {
        folder / "spec.md": _page("The job spec", "spec", JobSpec.model_json_schema(), with_types=True),
        folder / "report.md": _page("The report", "report", Report.model_json_schema(), with_types=False),
        folder / "graph.schema.json": json.dumps(json_schema(), indent=2) + "\n",
    }


def _page(title: str, source: str, root: Schema, *, with_types: bool) -> str:
    """Returns a section for each object. One that occurs in several places is described once, at the shallowest."""
    definitions = root["$defs"]
    own = root.get("$ref", "").rpartition("/")[2]  # a report holds the reports of a folder's models
    root = definitions.get(own, root)
    paths, found = {own: ""}, [("", root)]
    for path, schema in found:
        for key, field in schema["properties"].items():
            for name, suffix in _objects_in(field):
                if name not in paths and "properties" in definitions[name]:
                    paths[name] = f"{path}.{key}{suffix}".lstrip(".")
                    found.append((paths[name], definitions[name]))
    order = list(root["properties"])
    sections = sorted(found[1:], key=lambda item: order.index(item[0].split(".")[0].removesuffix("[]")))

    lines = [f"# {title}", "", _NOTICE.format(source)]
    for path, schema in (found[0], *sections):
        lines += ["", f"{'###' if '.' in path else '##'} `{path}`"] if path else []
        lines += ["", _text(schema), ""]
        fields = dict(schema["properties"])
        for other_path, other in found[: found.index((path, schema))]:
            same = [key for key, field in fields.items() if other["properties"].get(key) == field]
            if len(same) >= _FEWEST_SHARED:
                lines.append(f"- {_names(same)}: as in `{other_path}`.")
                fields = {key: field for key, field in fields.items() if key not in same}
        plain, described = [], []
        for key, field in fields.items():
            facts = _facts(field, with_types)
            elsewhere = [paths[name] for name, _ in _objects_in(field) if paths.get(name)]
            facts += [f"like `{other}`" for other in elsewhere if not other.startswith(f"{path}.{key}".lstrip("."))]
            label = f"`{key}`" + (f" ({'; '.join(facts)})" if facts else "")
            if _text(field):
                described.append(f"- {label}: {_text(field)}")
            elif facts or not elsewhere:
                plain.append(label)
        lines += [f"- {', '.join(plain)}"] if plain else []
        lines += described
    return "\n".join(lines).replace("\n\n\n", "\n\n") + "\n"


def _objects_in(field: Schema, suffix: str = "") -> Iterator[tuple[str, str]]:
    """Yields the names of the definitions that a field holds, each with the path from the field to it."""
    if "$ref" in field:
        yield field["$ref"].rpartition("/")[2], suffix
    for choice in field.get("anyOf", ()):
        yield from _objects_in(choice, suffix)
    for key, step in (("items", "[]"), ("additionalProperties", ".NAME")):
        if isinstance(field.get(key), dict):
            yield from _objects_in(field[key], suffix + step)


def _facts(field: Schema, with_types: bool) -> list[str]:
    choices = field.get("anyOf", [field])
    facts = [_names(choice["enum"]) for choice in choices if "enum" in choice]
    if not with_types:
        return facts
    if not facts:
        types = dict.fromkeys(_type(choice) for choice in choices if choice.get("type") != "null")
        facts.append(" or ".join(types))
    if (
        (default := field.get("default")) not in (None, [], {})
        and not isinstance(default, dict)
        and default is not False
    ):
        facts.append(f"default `{f'{default:g}' if isinstance(default, float) else json.dumps(default)}`")
    return facts


def _type(schema: Schema) -> str:
    return {"array": "list", "string": "text"}.get(kind := schema.get("type", "object"), kind)


def _names(names: list[Any]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _text(schema: Schema) -> str:
    return " ".join(schema.get("description", "").split())


if __name__ == "__main__":
    for path, content in generated().items():
        path.write_text(content, "utf-8")
