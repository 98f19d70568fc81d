"""Checks a changed interface against the original, with none of the code that changed it.

Results are compared with a copy of the original that has the new interface. Here that copy is compared with the
original itself: numpy converts each feed to the old names, types and batch size, and converts the outputs back.
"""

from contextlib import suppress
from typing import Any

import numpy as np
from onnx import helper

from graphmill.engine.errors import VerificationError
from graphmill.engine.formats import load_input
from graphmill.engine.formats.onnx.types import DTYPE_CODES
from graphmill.engine.ir import Array, Model, TensorType, Value
from graphmill.engine.ir.dtypes import dtype_named
from graphmill.engine.ir.naming import Names
from graphmill.engine.job import Job
from graphmill.engine.report.warnings import JobWarning
from graphmill.engine.runtime.compare import first_fault
from graphmill.engine.runtime.inputs.cases import Case
from graphmill.engine.runtime.runner import RunError, Runner, Values
from graphmill.engine.runtime.seeding import is_random
from graphmill.engine.verify.onnx.edits import expose, keep_outputs, redirect
from graphmill.engine.verify.onnx.inferred import InferredTypes
from graphmill.engine.verify.onnx.reference import Reference, UnverifiableError
from graphmill.engine.verify.onnx.users_file import users_file


def check_interface(job: Job, reference: Reference) -> list[JobWarning]:
    """Raises unless the reference's outputs are those of the original. Returns what the new types lose."""
    if not job.spec.adapts_interface:
        return []
    try:
        original = _Original(job, reference)
        for case in reference.cases:
            if fault := first_fault(original.outputs(case), case.outputs, reference.spec):
                raise VerificationError(f"with its new interface, the model differs from the original: output {fault}")
    except RunError as error:
        raise UnverifiableError(f"the original does not run on the inputs of the new interface: {error}") from None
    return [
        JobWarning(code="output_out_of_range", message=f"output {name!r} had values that its new type cannot hold")
        for name in original.overflowed
    ]


class _Original:
    """Runs the original on feeds that were made for the new interface."""

    def __init__(self, job: Job, reference: Reference) -> None:
        self._spec, self._model = job.spec, load_input(job)
        self._dtypes = {value.name: value.type.dtype for value in self._model.graph.inputs}
        self._fed = {job.spec.old_name(value.name) for value in reference.model.graph.inputs}
        self._runner = self._open(job, reference)
        self.overflowed: dict[str, None] = {}

    def outputs(self, case: Case) -> Values:
        """Returns what the outputs of a case should be."""
        feed = {self._spec.old_name(name): value for name, value in case.feed.items()}
        found = self._runner.run({name: _as_type(value, self._dtypes[name]) for name, value in feed.items()})
        return {name: self._converted(name, found[self._spec.old_name(name)], case) for name in case.outputs}

    def _converted(self, name: str, value: Any, case: Case) -> Any:
        if name not in self._spec.io_types:
            return value
        converted = _as_type(value, dtype_named(self._spec.io_types[name]))
        if (in_range := _in_range(converted, value)).all() or converted.shape != case.outputs[name].shape:
            return converted
        self.overflowed[name] = None
        return np.where(in_range, converted, case.outputs[name])  # ONNX does not define a Cast that is out of range

    def _open(self, job: Job, reference: Reference) -> Runner:
        if self._spec.inputs or self._spec.outputs:
            return reference.open(self._model, self._cut)
        if not is_random(self._model):
            with suppress(RunError):
                return Runner(users_file(job), reference.spec.run_seconds)
        return reference.open(self._model)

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


def _as_type(value: Any, dtype: str | None) -> Any:
    if dtype is None or not isinstance(value, np.ndarray):
        return value
    with np.errstate(all="ignore"):
        return value.astype(helper.tensor_dtype_to_np_dtype(DTYPE_CODES[dtype]), copy=False)


def _in_range(converted: Array, value: Array) -> Array:
    """Returns for each element whether its new type holds it, apart from rounding."""
    if converted.dtype.kind in "iu":
        return np.asarray(np.abs(converted.astype("float64") - value.astype("float64")) < 1)
    return np.asarray(np.isfinite(converted) | ~np.isfinite(value))
