"""Questions about a stored graph, or about a job's input or result, answered from an index that a worker built."""

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Generic, TypeVar

from fastapi import APIRouter, Depends, Query, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel

from graphmill.api.context import Cursor, Limit
from graphmill.api.derive import RequestedGraph
from graphmill.engine.dag.orders import OrderKind
from graphmill.engine.inspect.index.answers import Edge, NodeBrief, NodeDetail, Summary, TensorBrief
from graphmill.engine.inspect.index.queries import GraphView
from graphmill.engine.inspect.index.records import load_index

router = APIRouter(tags=["queries"])

_DOT = "text/vnd.graphviz"
_Item = TypeVar("_Item")
_Nodes = Annotated[list[str], Query(description="A node's name. May be repeated.", examples=[["relu"]])]
_Pattern = Annotated[str | None, Query(max_length=1000, description="Exact, or a pattern with `*`, `?` and `[...]`.")]
_Text = Annotated[str, Query(max_length=1000, description="A part of the name, in any letter case.")]


class Found(BaseModel, Generic[_Item]):
    """One page of an answer."""

    items: list[_Item]
    total: int
    next_cursor: str | None


class _Paging:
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


_Page = Annotated[_Paging, Depends()]
_Ordering = Annotated[dict[str, Any], Depends(_ordering)]


async def _index(source: RequestedGraph) -> GraphView:
    path = await source.derive("index")
    return await run_in_threadpool(_cached_view, path)


Index = Annotated[GraphView, Depends(_index)]


@lru_cache(maxsize=4)
def _cached_view(path: Path) -> GraphView:
    return GraphView(load_index(path))


@lru_cache(maxsize=8)
def _whole_answer(query: Callable[..., Sequence[Any]], *arguments: Hashable, **options: Hashable) -> Sequence[Any]:
    """Calls a method of a graph's view. The answer is kept, so that each further page costs only its own items."""
    return query(*arguments, **options)


@router.get("/summary")
def summary(graph: Index) -> Summary:
    """Returns the graph's counts, ops, inputs, outputs and variables."""
    return graph.summary()


@router.get("/node")
def node(graph: Index, name: Annotated[str, Query(examples=["relu"])]) -> NodeDetail:
    """Returns one node with its attributes, types and neighbours."""
    return graph.node(name)


@router.get("/nodes")
def nodes(graph: Index, page: _Page, op: _Pattern = None, name: _Pattern = None) -> Found[NodeBrief]:
    """Finds nodes by op and name, including those in subgraphs."""
    return page.of(_whole_answer(graph.find, op, name))


@router.get("/tensors")
def tensors(graph: Index, page: _Page, containing: _Text = "") -> Found[TensorBrief]:
    """Finds tensors by a part of their name, including those in subgraphs."""
    return page.of(_whole_answer(graph.tensors, containing))


@router.get("/starts")
def starts(graph: Index, page: _Page) -> Found[NodeBrief]:
    """Lists the nodes of the main graph that have no predecessors."""
    return page.of(_whole_answer(graph.starts))


@router.get("/ancestors")
def ancestors(graph: Index, node: _Nodes, page: _Page) -> Found[NodeBrief]:
    """Lists the nodes that must finish before any of the given nodes can run."""
    return page.of(_whole_answer(graph.ancestors, *node))


@router.get("/descendants")
def descendants(graph: Index, node: _Nodes, page: _Page) -> Found[NodeBrief]:
    """Lists the nodes that must wait for any of the given nodes."""
    return page.of(_whole_answer(graph.descendants, *node))


@router.get("/order")
def order(graph: Index, ordering: _Ordering, page: _Page) -> Found[NodeBrief]:
    """Lists all nodes in topological order. The nodes of a subgraph come right after the node that owns it."""
    return page.of(_whole_answer(graph.order, **ordering))


@router.get("/edges")
def edges(graph: Index, ordering: _Ordering, page: _Page) -> Found[Edge]:
    """Lists all edges, sorted by target node. A node's data edges come first, then its control edges."""
    return page.of(_whole_answer(graph.edges, **ordering))


@router.get("/dot", response_class=Response, responses={200: {"content": {_DOT: {"schema": {"type": "string"}}}}})
def dot(graph: Index) -> Response:
    """The graph for Graphviz, with ports, and with control edges dashed."""
    return Response(graph.dot(), media_type=_DOT, headers={"X-Content-Type-Options": "nosniff"})
