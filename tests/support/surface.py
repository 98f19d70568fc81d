"""Lists the public surface of the installed graphmill, as facts about each name.

What a release's user docs show is pinned with `python -m tests.support.surface > tests/released/RELEASE.json`.
"""

import inspect
import json
import re
from functools import cache
from pathlib import Path

import typer

import graphmill
from graphmill import cli
from graphmill.api.app import create_app
from graphmill.documents import GraphDocument, JobDocument, JobRequest, Worker
from graphmill.engine import ir, passes, shapes
from graphmill.engine.formats.graph_json.schema import json_schema
from graphmill.engine.report.description import ModelDescription
from graphmill.engine.rewrite.registry import all_rules
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.targets.catalog import built_in_targets
from graphmill.settings import ServiceSettings

REQUIRED = "requires "
"""Starts a fact that a later release may drop but not add. All other facts may be added but not dropped."""
DOCUMENTED_MEMBERS = {
    Rewriter: "op like node constant ints replace erase set_input revisit",
    ir.Node: "name op inputs outputs output attrs",
    ir.Value: "producer produced_by sole_reader array",
    type(passes.op.Relu()): "shared node named where",
}
RETURNED_MEMBERS = {"optimize": "model save", "open_parts": "run"}
"""The documented members of what these functions return. The classes themselves may be renamed."""
ERROR_CODES = """
    bad_response conflict crashed damaged_blob failed forbidden internal_error invalid_graph invalid_profile
    invalid_request invalid_settings invalid_spec limit_exceeded not_found out_of_memory queue_full
    range_not_satisfiable timeout too_large unauthorized unavailable unreachable unsupported_media_type
    verification_failed worker_lost
"""
_ROOT = Path(__file__).parents[2]


def surface():
    inputs = {"spec": graphmill.JobSpec, "job request": JobRequest}
    outputs = {"report": graphmill.Report, "job": JobDocument, "graph": GraphDocument, "worker": Worker}
    outputs |= {"inspect": ModelDescription, "compare": _returned_by("compare")}
    schemas = {name: model.model_json_schema() for name, model in (inputs | outputs).items()}
    schemas["graph JSON"] = json_schema()
    found = {
        **dict(_python_names()),
        **dict(_routes()),
        **dict(_commands(typer.main.get_command(cli.app), "graphmill")),
        **{path: facts for name in schemas for path, facts in _fields(name, schemas[name], name not in outputs)},
        "rules": [rule.name for rule in all_rules()],
        "settings": [
            f"{ServiceSettings.model_config['env_prefix']}{name.upper()}" for name in ServiceSettings.model_fields
        ],
        "targets": built_in_targets(),
        "error codes": _texts_in_source().intersection(ERROR_CODES.split()),
    }
    return {name: sorted(set(facts)) for name, facts in found.items()}


def documented(found, root=_ROOT):
    """Keeps the Python names, parameters and rules that the user docs show as code.

    All else is kept whole, since the service's `/docs` and the command's `--help` show it.
    """
    pages = [page for page in (root / "README.md", *root.glob("docs/*.md")) if page.name != "architecture.md"]
    text = re.sub(r"(?s)<!--.*?-->", "", "".join(page.read_text("utf-8") for page in pages))
    code = " ".join(re.findall(r"(?s)```.*?```|`[^`]+`", text))
    words = {*re.findall(r"\w+", code), "__init__", "__enter__", "__exit__"}

    def is_shown(fact):
        return fact.removeprefix("keyword ") in words or re.search(f"^{REQUIRED}|^variadic| at position ", fact)

    python = {name for name in found if re.match(r"(graphmill|[A-Z]\w+|\w+\(\))\.", name)}
    return {
        name: list(filter(is_shown, facts)) if name in python or name == "rules" else facts
        for name, facts in found.items()
        if name not in python or name.rpartition(".")[2] in words
    }


def breaks(released, current):
    """Returns a line for each change that could break a program written against the release."""
    found = [f"{name} is gone" for name in released if name not in current]
    for name in (name for name in released if name in current):
        old, new = released[name], current[name]
        found += [f"{name} lost {fact}" for fact in old if fact not in new and not fact.startswith(REQUIRED)]
        found += [f"{name} now {fact}" for fact in new if fact not in old and fact.startswith(REQUIRED)]
    return found


def _python_names():
    for module in (graphmill, passes, shapes):
        for name in module.__all__:
            item = getattr(module, name)
            yield f"{module.__name__}.{name}", _parameters(item) if inspect.isfunction(item) else []
    graph = _returned_by("open_graph")
    owners = [
        ("Client", graphmill.Client, [*_public_members(graphmill.Client), "__init__", "__enter__", "__exit__"]),
        ("open_graph()", graph, _public_members(graph)),
        *((f"{function}()", _returned_by(function), text.split()) for function, text in RETURNED_MEMBERS.items()),
        *((kind.__name__, kind, text.split()) for kind, text in DOCUMENTED_MEMBERS.items()),
    ]
    for owner, kind, names in owners:
        for name in (name for name in names if hasattr(kind, name)):
            member = getattr(kind, name)
            yield f"{owner}.{name}", _parameters(member) if inspect.isfunction(member) else []


def _returned_by(function):
    return inspect.signature(getattr(graphmill, function), eval_str=True).return_annotation


def _public_members(kind):
    return [name for name in vars(kind) if name[0] != "_"]


def _parameters(function):
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            yield parameter.kind.description
            continue
        if parameter.kind != parameter.POSITIONAL_ONLY:
            yield f"keyword {parameter.name}"
        if parameter.kind != parameter.KEYWORD_ONLY:
            yield f"{parameter.name} at position {position}"
        if parameter.default is parameter.empty:
            yield REQUIRED + parameter.name


def _routes():
    for path, operations in create_app(None).openapi()["paths"].items():
        for method, operation in operations.items():
            parameters = operation.get("parameters", [])
            facts = [f"{parameter['in']} {parameter['name']}" for parameter in parameters]
            facts += [REQUIRED + parameter["name"] for parameter in parameters if parameter.get("required")]
            for media_type, body in operation.get("requestBody", {}).get("content", {}).items():
                facts += [media_type, *(f"form {name}" for name in body["schema"].get("properties", ()))]
            yield f"{method.upper()} {path}", facts


def _commands(command, name):
    shown = [parameter for parameter in command.params if not getattr(parameter, "hidden", False)]
    facts = [flag for parameter in shown for flag in (*parameter.opts, *parameter.secondary_opts)]
    yield name, facts + [REQUIRED + parameter.opts[0] for parameter in command.params if parameter.required]
    for word, subcommand in getattr(command, "commands", {}).items():
        yield from _commands(subcommand, f"{name} {word}")


def _fields(root, schema, is_input):
    """Walks a JSON schema by field path, so that the classes behind it may be renamed."""
    facts, pending = {}, [(root, schema, set())]
    for path, part, enclosing in pending:
        if reference := part.get("$ref"):
            if reference in enclosing:  # a graph may hold graphs
                continue
            part, enclosing = schema["$defs"][reference.rpartition("/")[2]], enclosing | {reference}
        alternatives = [*part.get("anyOf", ()), part.get("items"), part.get("additionalProperties")]
        pending += [(path, inner, enclosing) for inner in alternatives if isinstance(inner, dict)]
        pending += [(f"{path}.{name}", inner, enclosing) for name, inner in part.get("properties", {}).items()]
        own = [*part.get("properties", ()), *(f"value {choice}" for choice in part.get("enum", ()))]
        if own:
            facts.setdefault(path, []).extend(own + [REQUIRED + name for name in part.get("required", ()) if is_input])
    return facts.items()


@cache
def _texts_in_source():
    """Many codes are plain strings where they are raised, so the source is searched for them."""
    source = "".join(path.read_text("utf-8") for path in Path(graphmill.__file__).parent.rglob("*.py"))
    return set(re.findall(r'"([a-z_]+)"', source))


if __name__ == "__main__":
    lines = (f"{json.dumps(name)}: {json.dumps(facts)}" for name, facts in documented(surface()).items())
    print("{\n" + ",\n".join(lines) + "\n}")
