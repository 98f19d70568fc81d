"""Questions about a stored graph, or about a job's input or result, answered from an index that a worker built."""

from collections.abc import Awaitable, Callable, Hashable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Generic, TypeVar

from fastapi import APIRouter, Depends, Query, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel

from graphmill.api import problems
from graphmill.api.context import Cursor, Limit
from graphmill.api.derive import GraphSource, InputGraph, ResultGraph, StoredGraph
from graphmill.engine.dag.orders import OrderKind
from graphmill.engine.formats.graph_json.schema import json_schema
from graphmill.engine.inspect.index.answers import Edge, NodeBrief, NodeDetail, Summary, TensorBrief
from graphmill.engine.inspect.index.queries import GraphView
from graphmill.engine.inspect.index.records import load_index
from graphmill.engine.spec import FormatName

router = APIRouter(tags=["queries"])

_DOT = "text/vnd.graphviz"
_Item = TypeVar("_Item")
_Format = Annotated[FormatName | None, Query(description="The file's format. By default it is detected.")]
_Nodes = Annotated[list[str], Query(description="A node's name. May be repeated.", examples=[["relu"]])]
_Pattern = Annotated[str | None, Query(max_length=1000, description="Exact, or a pattern with `*`, `?` and `[...]`.")]
_Text = Annotated[str, Query(max_length=1000, description="A part of the name, in any letter case.")]


class Found(BaseModel, Generic[_Item]):
    """One page of an answer."""

    items: list[_Item]
    total: int
    next_cursor: str | None


class _Window:
    def __init__(self, cursor: Cursor = None, limit: Limit = 1000) -> None:
        self.start, self.limit = int(cursor or 0), limit

    def of(self, items: Sequence[_Item]) -> Found[_Item]:
        end = self.start + self.limit
        cursor = str(end) if end < len(items) else None
        return Found(items=list(items[self.start : end]), total=len(items), next_cursor=cursor)


def _ordering(
    by: OrderKind = "stable",
    reverse: Annotated[bool, Query(description="With `bfs` or `dfs`: visits successors in reverse order.")] = False,
    input: Annotated[list[str] | None, Query(description="Inputs in the order wanted. May be repeated.")] = None,
) -> dict[str, Any]:
    return {"by": by, "reverse": reverse, "inputs": tuple(input or ())}


_Page = Annotated[_Window, Depends()]
_Ordering = Annotated[dict[str, Any], Depends(_ordering)]


async def view_of(source: GraphSource, format: str | None = None) -> GraphView:
    path = await source.derive("index", format=format)
    return await run_in_threadpool(_cached_view, path)


@lru_cache(maxsize=4)
def _cached_view(path: Path) -> GraphView:
    return GraphView(load_index(path))


@lru_cache(maxsize=8)
def _whole_answer(query: Callable[..., Sequence[Any]], *arguments: Hashable, **options: Hashable) -> Sequence[Any]:
    """Calls a method of a graph's view. The answer is kept, so that each further page costs only its own items."""
    return query(*arguments, **options)


async def _stored(source: StoredGraph, format: _Format = None) -> GraphView:
    return await view_of(source, format)


async def _input(source: InputGraph, format: _Format = None) -> GraphView:
    return await view_of(source, format)


async def _result(source: ResultGraph) -> GraphView:
    return await view_of(source)


def _add_routes(prefix: str, subject: str, source: Callable[..., Awaitable[GraphView]]) -> None:
    """Adds the query routes for one source of graphs: stored graphs, jobs' inputs or jobs' results."""
    the_graph = Depends(source)

    def route(path: str, **options: Any) -> Callable[[Callable[..., Any]], Any]:
        responses = problems.responses(404, 409) | options.pop("responses", {})
        return router.get(f"{prefix}/{path}", name=f"{subject}_{path}", responses=responses, **options)

    @route("summary")
    def summary(graph: GraphView = the_graph) -> Summary:
        """Returns the graph's counts, ops, inputs, outputs and variables."""
        return graph.summary()

    @route("node")
    def node(name: Annotated[str, Query(examples=["relu"])], graph: GraphView = the_graph) -> NodeDetail:
        """Returns one node with its attributes, types and neighbours."""
        return graph.node(name)

    @route("nodes")
    def nodes(
        page: _Page, op: _Pattern = None, name: _Pattern = None, graph: GraphView = the_graph
    ) -> Found[NodeBrief]:
        """Finds nodes by op and name, including those in subgraphs."""
        return page.of(_whole_answer(graph.find, op, name))

    @route("tensors")
    def tensors(page: _Page, containing: _Text = "", graph: GraphView = the_graph) -> Found[TensorBrief]:
        """Finds tensors by a part of their name, including those in subgraphs."""
        return page.of(_whole_answer(graph.tensors, containing))

    @route("starts")
    def starts(page: _Page, graph: GraphView = the_graph) -> Found[NodeBrief]:
        """Lists the nodes of the main graph that have no predecessors."""
        return page.of(_whole_answer(graph.starts))

    @route("ancestors")
    def ancestors(node: _Nodes, page: _Page, graph: GraphView = the_graph) -> Found[NodeBrief]:
        """Lists the nodes that must finish before any of the given nodes can run."""
        return page.of(_whole_answer(graph.ancestors, *node))

    @route("descendants")
    def descendants(node: _Nodes, page: _Page, graph: GraphView = the_graph) -> Found[NodeBrief]:
        """Lists the nodes that must wait for any of the given nodes."""
        return page.of(_whole_answer(graph.descendants, *node))

    @route("order")
    def order(ordering: _Ordering, page: _Page, graph: GraphView = the_graph) -> Found[NodeBrief]:
        """Lists all nodes in topological order. The nodes of a subgraph come right after the node that owns it."""
        return page.of(_whole_answer(graph.order, **ordering))

    @route("edges")
    def edges(ordering: _Ordering, page: _Page, graph: GraphView = the_graph) -> Found[Edge]:
        """Lists all edges, sorted by target node. A node's data edges come first, then its control edges."""
        return page.of(_whole_answer(graph.edges, **ordering))

    @route("dot", response_class=Response, responses={200: {"content": {_DOT: {"schema": {"type": "string"}}}}})
    def dot(graph: GraphView = the_graph) -> Response:
        """The graph for Graphviz, with ports, and with control edges dashed."""
        return Response(graph.dot(), media_type=_DOT, headers={"X-Content-Type-Options": "nosniff"})


_add_routes("/v1/graphs/{graph_id}", "graph", _stored)
_add_routes("/v1/jobs/{job_id}/input", "input", _input)
_add_routes("/v1/jobs/{job_id}/result", "result", _result)


@router.get("/v1/schemas/graph.json")
def graph_json_schema() -> dict[str, Any]:
    """The JSON Schema of graph JSON."""
    return json_schema()
