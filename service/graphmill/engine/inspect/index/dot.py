"""Writes a graph in Graphviz's DOT language. Identifiers are numbers, so users' text appears only in labels."""

import re
from collections.abc import Iterator

from graphmill.engine.inspect.index.records import Index, NodeEntry, ValueEntry

_LABEL_CHARS = 1000
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f]")
_QUOTED = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
_IN_RECORD = _QUOTED | str.maketrans({character: f"\\{character}" for character in "{}|<>"})


def to_dot(index: Index) -> str:
    head = [f'digraph "{_escaped(index["graphs"][0]["name"])}" {{', "node [shape=record];"]
    return "\n".join([*head, *_graph(index, 0), *_edges(index), "}", ""])


def _escaped(text: str, table: dict[int, str] = _QUOTED) -> str:
    return _UNPRINTABLE.sub(" ", text[:_LABEL_CHARS]).translate(table)


def _graph(index: Index, number: int) -> Iterator[str]:
    graph, values = index["graphs"][number], index["values"]
    for value in graph["inputs"]:
        if values[value]["producer"] is None:
            yield f'v{value} [shape=ellipse, label="{_escaped(values[value]["name"])}"];'
    for member in graph["nodes"]:
        node = index["nodes"][member]
        yield f'n{member} [label="{_record(node)}"];'
        for key, nested in node["subgraphs"].items():
            yield f'subgraph cluster_{nested} {{ label="{_escaped(node["name"])}: {_escaped(key)}";'
            yield from _graph(index, nested)
            yield "}"
    for place, value in enumerate(graph["outputs"]):
        if _source(values[value], value):
            yield f'g{number}o{place} [shape=ellipse, peripheries=2, label="{_escaped(values[value]["name"])}"];'


def _record(node: NodeEntry) -> str:
    title = f"{_escaped(node['name'], _IN_RECORD)}\\n{_escaped(node['op'], _IN_RECORD)}"
    rows = [_ports("i", len(node["inputs"])), title, _ports("o", len(node["outputs"]))]
    return "{" + "|".join(filter(None, rows)) + "}"


def _ports(side: str, count: int) -> str:
    return "{" + "|".join(f"<{side}{port}>{port}" for port in range(count)) + "}" if count else ""


def _edges(index: Index) -> Iterator[str]:
    """Yields the edges. They must come after all nodes, since DOT puts a node in the cluster that first mentions it."""
    values = index["values"]
    for number, node in enumerate(index["nodes"]):
        for port, value in enumerate(node["inputs"]):
            if value is not None and (source := _source(values[value], value)):
                yield f'{source} -> n{number}:i{port} [label="{_type(values[value])}"];'
        for predecessor in node["after"]:
            yield f"n{predecessor} -> n{number} [style=dashed];"
    for number, graph in enumerate(index["graphs"]):
        for place, value in enumerate(graph["outputs"]):
            if source := _source(values[value], value):
                yield f"{source} -> g{number}o{place};"


def _source(value: ValueEntry, number: int) -> str | None:
    """Returns the DOT identifier that a value's edges start from, or None for an ONNX initializer."""
    if value["producer"] is not None:
        return f"n{value['producer']}:o{value['port']}"
    return f"v{number}" if value["kind"] == "input" else None


def _type(value: ValueEntry) -> str:
    shape = value["shape"]
    dims = "" if shape is None else "[" + ",".join("?" if dim is None else str(dim) for dim in shape) + "]"
    return _escaped((value["dtype"] or "") + dims)
