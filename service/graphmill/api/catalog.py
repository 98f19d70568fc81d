"""Serves the lists of rules and targets, and the example model. The engine is loaded on the first request."""

from fastapi import APIRouter, Response

from graphmill.api.access import Reader
from graphmill.documents import Document, Page
from graphmill.engine.spec.target import BuiltInTarget

router = APIRouter(prefix="/v1", tags=["engine"])


class Rule(Document):
    """A rewrite rule or whole-graph pass."""

    name: str
    """The name that the report and the spec's `skip` and `only` use."""
    description: str
    ops: list[str]
    dialects: list[str]


@router.get("/passes")
def list_passes(_: Reader) -> Page[Rule]:
    """Every rule."""
    from graphmill.engine.rewrite.registry import all_rules

    return Page[Rule](items=[Rule.model_validate(rule, from_attributes=True) for rule in all_rules()], next_cursor=None)


@router.get("/targets")
def list_targets(_: Reader) -> Page[BuiltInTarget]:
    """Every built-in target, with its conditions."""
    from graphmill.engine.targets.catalog import built_in_targets

    return Page[BuiltInTarget](items=list(built_in_targets().values()), next_cursor=None)


@router.get("/example", response_class=Response, responses={200: {"content": {"application/octet-stream": {}}}})
def get_example(_: Reader) -> Response:
    """A small ONNX model that is worth optimizing."""
    from graphmill.demo import example_model

    headers = {"Content-Disposition": 'attachment; filename="example.onnx"'}
    return Response(example_model().SerializeToString(), headers=headers, media_type="application/octet-stream")
