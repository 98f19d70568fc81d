"""Checks a changed interface against the original, with none of the code that changed it.

Results are compared with a copy of the original that has the new interface. Here that copy is compared with the
original itself: numpy converts each feed to the old names, types and batch size, and converts the outputs back.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from graphmill.engine.errors import VerificationError
from graphmill.engine.formats import load_input
from graphmill.engine.ir import Array, Model, TensorType, Value
from graphmill.engine.ir.dtypes import dtype_named
from graphmill.engine.ir.naming import Names
from graphmill.engine.job import Job
from graphmill.engine.rewrite.interface import apply_interface
from graphmill.engine.runtime.errors import RunError
from graphmill.engine.runtime.protocol import Values
from graphmill.engine.runtime.real_float16 import computes_in_float16
from graphmill.engine.runtime.seeding import is_random
from graphmill.engine.runtime.stored_values import OutputStore
from graphmill.engine.verify.onnx.edits import InferredTypes, expose, keep_outputs, redirect
from graphmill.engine.verify.onnx.judging import Deviation, Sensitivity, deviations
from graphmill.engine.verify.onnx.reference import Reference
from graphmill.engine.verify.onnx.removed_inputs import RemovedInputs
from graphmill.engine.workload.cases import Case
from graphmill.engine.workload.feeds import as_dtype


def check_interface(job: Job, reference: Reference) -> str | None:
    """Raises if the reference's outputs are not those of the original. Returns a reason if it cannot decide.

    Only a new batch size excuses rounding errors, since it makes the runtime choose other kernels.
    """
    rebatch = job.spec.rebatch
    try:
        if job.spec.io_types and computes_in_float16(reference.model):
            reference = _in_real_float16(reference)
        original, cases = _Original(job, reference), reference.cases
        errors = [reference.differences(original.outputs(case), case.outputs) for case in cases]
    except RunError as error:
        return f"the original does not run on the inputs of the new interface: {error}"
    faults, doubts = deviations(enumerate(errors)), list[Deviation]()
    is_untried = isinstance(rebatch, str) and all(original.rows(case) in (1, original.size) for case in cases)
    del original  # closes its session before jitter opens another
    if faults and rebatch is not None:
        if is_random(reference.model):
            return "the model draws other random numbers for a batch than for its rows one by one"
        faults, doubts = Sensitivity(reference).judge(errors)
    if faults:
        fault = faults[0].error.fault
        raise VerificationError(f"with its new interface, the model differs from the original: output {fault}")
    if doubts:
        return f"output {doubts[0].name!r} differs row by row, but rounding alone moves it as far"
    return "no input with a new batch size above 1 could be run" if is_untried else None


def _in_real_float16(reference: Reference) -> Reference:
    """Runs the cases again, since the runtime otherwise drops a new Cast, and its rounding with it."""
    rounded = replace(reference, is_real_float16=True, is_users_file=False)
    runner, store = rounded.open(rounded.model), OutputStore(reference.scratch)
    rounded.cases = [Case(case.feed, store.keep(runner.run(case.feed))) for case in reference.cases]
    return rounded


class _Original:
    """Runs the original on feeds that were made for the new interface."""

    def __init__(self, job: Job, reference: Reference) -> None:
        self._spec, self._model = job.spec, load_input(job)
        self._dtypes = {value.name: value.type.dtype for value in self._model.graph.inputs}
        self._fed = {job.spec.old_name(value.name) for value in reference.model.graph.inputs} | set(job.spec.constants)
        self._removed = RemovedInputs(job)
        is_cut = job.spec.inputs or job.spec.outputs
        self._runner = reference.open(self._model, self._cut) if is_cut else reference.open_input(job, self._model)[0]
        self.size = 0
        """The original's batch size, if the result has another."""
        self._batched: dict[str, int] = {}
        """The axis of the batch in each input that has one."""
        if job.spec.rebatch is not None:
            self._find_batch(job, reference.model)

    def _find_batch(self, job: Job, rebatched: Model) -> None:
        """Compares the declared inputs with those that the spec gives without `rebatch`."""
        before = load_input(job)
        apply_interface(before, job.spec.model_copy(update={"rebatch": None, "sample_shapes": {}}))
        for old, new in zip(before.graph.inputs, rebatched.graph.inputs, strict=True):
            for axis, (size, dim) in enumerate(zip(old.type.shape or (), new.type.shape or (), strict=False)):
                if size != dim and isinstance(size, int):
                    self._batched[new.name], self.size = axis, size

    def rows(self, case: Case) -> int:
        return len(case.feed[next(iter(self._batched))])

    def outputs(self, case: Case) -> Values:
        """Returns what the outputs of a case should be."""
        found = self._run_row_by_row(case) if self._batched else self._run(case.feed)
        return {name: self._converted(name, found[name]) for name in case.outputs}

    def _run_row_by_row(self, case: Case) -> Values:
        """Runs as many rows at a time as the original takes. The last row is repeated to fill the last run."""
        rows, runs = self.rows(case), []
        for start in range(0, rows, self.size):
            taken = range(start, start + self.size)
            batch = {name: case.feed[name].take(taken, axis, mode="clip") for name, axis in self._batched.items()}
            runs.append(self._run(case.feed | batch))
        return {
            name: _joined([run[name] for run in runs], like, rows, self.size) for name, like in case.outputs.items()
        }

    def _run(self, feed: Values) -> Values:
        old_feed = self._removed.added_to({self._spec.old_name(name): value for name, value in feed.items()})
        found = self._runner.run({name: as_dtype(value, self._dtypes[name]) for name, value in old_feed.items()})
        return {self._spec.rename.get(name, name): value for name, value in found.items()}

    def _converted(self, name: str, value: Any) -> Any:
        """Raises for a value that the output's new type cannot hold, since ONNX does not define such a Cast."""
        if name not in self._spec.io_types:
            return value
        converted = as_dtype(value, dtype_named(self._spec.io_types[name]))
        if (lost := value[~_in_range(converted, value)]).size:
            raise VerificationError(
                f"io_types: output {name!r} has the value {lost[0]:g}, which {converted.dtype} cannot hold. Choose a "
                "wider type, or if real inputs give no such value, upload them and set verify.generate to false"
            )
        return converted

    def _cut(self, model: Model) -> None:
        """Cuts a copy of the original at the tensors that the spec names."""
        graph, spec = model.graph, self._spec
        outputs = spec.outputs or [slot.name for slot in graph.output_slots]
        expose(model, outputs)
        types, names = InferredTypes(model), Names.of(graph)
        for value in list(graph.values()):
            if value.name in (spec.inputs or ()) and value not in graph.inputs:
                added = graph.add_input(Value(value.name, TensorType(types.dtype(value))))
                added.source = None if added.type.dtype else value.source
                redirect(list(value.uses), added)
                value.name = names.fresh(value.name)
                self._dtypes[added.name] = added.type.dtype
        keep_outputs(model, outputs)
        graph.inputs = [value for value in graph.inputs if value.uses or value.name in self._fed]


def _joined(parts: list[Any], like: Any, rows: int, size: int) -> Any:
    """Joins the outputs of several runs of `size` rows each, along the axis in which `like` is longer or shorter."""
    first = parts[0]
    if not isinstance(first, np.ndarray) or first.ndim != like.ndim:
        return first
    axes = [axis for axis in range(first.ndim) if first.shape[axis] != like.shape[axis]]
    if len(axes) != 1 or any(part.shape != first.shape for part in parts):
        # The output does not grow with the batch, so it must be the same in every run.
        return next((part for part in parts if not np.array_equal(part, first)), first)
    return np.concatenate(parts, axes[0]).take(range(first.shape[axes[0]] * rows // size), axes[0])


def _in_range(converted: Array, value: Array) -> Array:
    """Returns for each element whether its new type holds it, apart from rounding."""
    if converted.dtype.kind in "iu":
        return np.asarray(np.abs(converted.astype("float64") - value.astype("float64")) < 1)
    return np.asarray(np.isfinite(converted) | ~np.isfinite(value))
