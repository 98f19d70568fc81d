"""Finds the parts that ONNX Runtime can load as functions.

The runtime infers types more strictly in a function than in the main graph. It refuses some of its own ops there, such
as QEmbedLayerNormalization, so a part that has one must stay in the main graph.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

from graphmill.engine.ir import Model
from graphmill.engine.ir.model import body_records
from graphmill.engine.ops.schemas import schema_at
from graphmill.engine.runtime.errors import CrashError, StoppedError
from graphmill.engine.runtime.job_runtime import JobRuntime


def has_nonstandard_ops(model: Model) -> bool:
    keys = {(node.domain, node.op, node.overload) for node in model.graph.all_nodes()}
    keys.update(key for function in model.functions.values() for key, _ in body_records(function))
    return any(
        schema_at(op, model.opsets.get(domain, 0), domain) is None for domain, op, _ in keys - model.functions.keys()
    )


def refused_calls(runtime: JobRuntime, count: int, save_with_calls: Callable[[Sequence[int]], Path]) -> dict[int, str]:
    """Returns the runtime's error for each part that it refuses as a function, by the part's number.

    `save_with_calls` saves the model with only the given parts as functions. If the runtime does not load the model
    even without any, the parts are not to blame, and none is returned.
    """
    refused: dict[int, str] = {}
    pending = [range(count)]
    while pending:
        numbers = pending.pop()
        if (error := _load_error(runtime, save_with_calls(numbers))) is None:
            continue
        if len(numbers) == count and _load_error(runtime, save_with_calls(())) is not None:
            break
        if len(numbers) == 1:
            refused[numbers[0]] = error
        else:
            pending += [numbers[len(numbers) // 2 :], numbers[: len(numbers) // 2]]
    return refused


def _load_error(runtime: JobRuntime, path: Path) -> str | None:
    """Returns why a model does not load. Running out of time or memory says nothing about the model."""
    try:
        return next((refusal.reason for refusal in runtime.refusals(path)), None)
    except StoppedError as error:
        return str(error) if isinstance(error, CrashError) else None
