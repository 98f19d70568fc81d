"""Serves the lists of rules and targets, a schema and the example model. The engine is loaded on the first request."""

from typing import Any

from fastapi import APIRouter, Response

from graphmill.api.access import Reader
from graphmill.documents import Document, Page
from graphmill.engine.formats.graph_json.schema import json_schema
from graphmill.engine.spec.target import BuiltInTarget

router = APIRouter(prefix="/v1", tags=["engine"])


class ListedRule(Document):
    """A rewrite rule or whole-graph pass."""

    name: str
    """The name that the report and the spec's `skip` and `only` use."""
    description: str
    ops: list[str]
    dialects: list[str]


@router.get("/passes")
def list_passes(_: Reader) -> Page[ListedRule]:
    """Every rule."""
    from graphmill.engine.rewrite.registry import all_rules

    rules = [ListedRule.model_validate(rule, from_attributes=True) for rule in all_rules()]
    return Page[ListedRule](items=rules, next_cursor=None)


@router.get("/targets")
def list_targets(_: Reader) -> Page[BuiltInTarget]:
    """Every built-in target, with its conditions."""
    from graphmill.engine.targets.catalog import built_in_targets

    return Page[BuiltInTarget](items=list(built_in_targets().values()), next_cursor=None)


@router.get("/schemas/graph.json")
def graph_json_schema() -> dict[str, Any]:
    """The JSON Schema of graph JSON."""
    return json_schema()


@router.get("/example", response_class=Response, responses={200: {"content": {"application/octet-stream": {}}}})
def get_example(_: Reader) -> Response:
    """A small ONNX model that is worth optimizing."""
    from graphmill.demo import example_model

    headers = {"Content-Disposition": 'attachment; filename="example.onnx"'}
    return Response(example_model().SerializeToString(), headers=headers, media_type="application/octet-stream")
