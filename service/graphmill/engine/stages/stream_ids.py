"""Adds each node's `stream_id` to a result in graph JSON. ONNX has no such field, so its file is not touched.

Streams are planned after the result was verified. The new file therefore replaces the verified one only after a
comparison has shown that the two differ in nothing but `stream_id`. Without verification, this is the first save.
"""

from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from graphmill.engine.errors import VerificationError
from graphmill.engine.formats import save_model
from graphmill.engine.ir import ONNX
from graphmill.engine.job import Job
from graphmill.engine.plan.streams.stream_plan import apply_streams
from graphmill.engine.stages.base import Results, dump


def run(job: Job, earlier: Results) -> Results:
    assert earlier.stream_plan is not None
    apply_streams(earlier.stream_plan)
    if not earlier.saved:
        earlier = replace(earlier, saved=save_model(earlier.model, job.artifacts))
    elif earlier.model.dialect != ONNX:
        (verified,), (marked,) = earlier.saved, save_model(earlier.model, job.scratch)
        _require_same_but_for_stream_ids(verified, marked)
        marked.replace(verified)
    dump(job, "streams", earlier.model)
    return earlier


def _require_same_but_for_stream_ids(verified: Path, marked: Path) -> None:
    """The writer puts each node of the root graph on a line of its own, so neither file is held in memory."""
    with verified.open("rb") as old_lines, marked.open("rb") as new_lines:
        for number, (old, new) in enumerate(zip_longest(old_lines, new_lines, fillvalue=b""), 1):
            if old != new and not _is_same_node(old, new):
                raise VerificationError(f"adding the stream ids changed something else in line {number} of the result")


def _is_same_node(old: bytes, new: bytes) -> bool:
    try:
        return _without_stream_ids(old) == _without_stream_ids(new)
    except ValueError:  # the line does not hold a node
        return False


def _without_stream_ids(line: bytes) -> dict[str, Any]:
    record: dict[str, Any] = from_json(line.rstrip(b",\n"))
    nodes = [record]
    for node in nodes:
        node.pop("stream_id", None)
        for subgraph in node.get("subgraphs", {}).values():
            nodes += subgraph["nodes"]
    return record
