"""Feeds the original the inputs that the result no longer has."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from graphmill.engine.formats import load_input
from graphmill.engine.ir import Array
from graphmill.engine.job import Job
from graphmill.engine.rewrite.interface.onnx import pin_and_cut
from graphmill.engine.shapes.sample_sizes import original_sizes


class RemovedInputs:
    """Those are the spec's `constants`, and the inputs of which a cut model needed only the sizes."""

    def __init__(self, job: Job) -> None:
        self._fixed: dict[str, Array] = {}
        self._declared: dict[str, tuple[int | str | None, ...]] = {}
        if job.spec.constants or job.spec.inputs or job.spec.outputs:
            model = load_input(job)
            sizes = original_sizes(model, job.spec)
            for name, given in job.spec.constants.items():
                self._fixed[name] = np.array(given) if isinstance(given, list) else np.full(sizes.get(name, ()), given)
            pin_and_cut(model, job.spec)
            required = [value for value in model.graph.inputs if value.default is None and value.type.dtype]
            self._declared = {value.name: value.type.shape or () for value in required}

    def added_to(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        """Completes a feed that has the original's names. Elements that should not matter are 0."""
        named = {
            dim: size
            for name in self._declared.keys() & feed.keys()
            for dim, size in zip(self._declared[name], np.shape(feed[name]), strict=False)
            if isinstance(dim, str)
        }
        measured = {
            name: np.zeros([dim if isinstance(dim, int) else named.get(dim or "", 1) for dim in dims])
            for name, dims in self._declared.items()
            if name not in feed
        }
        return {**measured, **self._fixed, **feed}
