"""What a form is: one way to store a layer's weight, and to compute with it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from graphmill.engine.compress.bases import Basis
from graphmill.engine.compress.calibration import Calibration
from graphmill.engine.compress.editing import LayerEdit
from graphmill.engine.compress.encoding import Encoding
from graphmill.engine.compress.layers import Layer
from graphmill.engine.compress.ranges import Range
from graphmill.engine.ir import Array, Node, Value
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.rewrite.legality import IllegalRewriteError
from graphmill.engine.rules.widening import cast_to
from graphmill.engine.runtime.protocol import Capability
from graphmill.engine.spec.compress import CompressSpec
from graphmill.engine.targets import Target


class Conditions(NamedTuple):
    """What decides the forms of a job."""

    spec: CompressSpec
    target: Target
    capabilities: Capability
    """Those of the runtime that the result is for."""
    has_samples: bool
    weight_bytes: int = 0
    has_times: bool = True
    """False if the device is absent. Each form's `assumed_time` then stands in for a measurement."""

    @property
    def for_speed(self) -> bool:
        return self.spec.goal == "speed"

    @property
    def has_signed_activations(self) -> bool:
        limits = self.target.spec.limits.get("DequantizeLinear")
        return not self.target.has_dtype("uint8") or bool(limits and limits.dtypes and "uint8" not in limits.dtypes)

    def allow(self, form: "Form") -> bool:
        needs_samples = form.rounds_inputs or form.encoding.bits < 8
        return form.encoding.type in self.spec.types and (self.has_samples or not needs_samples)


@dataclass(frozen=True)
class Form:
    """A subclass says which `variants` a job gets, and builds the `weight`. Its other methods are optional.

    The rewriter asks the target about every node that a form adds or changes, so a form need not check that.
    """

    name: str
    encoding: Encoding
    opset: int = 7
    """The lowest opset that has the form's ops. The model's opset is raised to it if that is allowed."""
    rounds_inputs: bool = False
    """Whether the layer computes on rounded activations, and not only with a rounded weight."""

    is_fallback: ClassVar[bool] = False
    """Whether a layer gets the form only if it can have no other of the same name."""
    replaces: ClassVar[tuple[str, ...]] = ()
    """The names of further fallbacks that it is preferred to."""
    is_portable: ClassVar[bool] = True
    """False if it needs vendor ops. With the goal `speed`, such a form is used only where it saves time."""
    is_calibrated: ClassVar[bool] = False
    """Whether its activations have fixed ranges. Convolutions in such a form pass int8 tensors to each other."""
    is_joint: ClassVar[bool] = False
    """Whether a layer and its partner take the form together, or not at all."""
    assumed_time: ClassVar[float] = 1
    """Where the device cannot be timed: about how long a layer takes in this form, as a share of its float time."""

    @classmethod
    def variants(cls, conditions: Conditions) -> Iterable["Form"]:
        return ()

    def takes(self, layer: Layer) -> bool:
        """Checks whether the form can express the layer, in a way that all of its readers can share."""
        return True

    def watched(self, layer: Layer) -> Iterable[Value]:
        """Returns the tensors, besides the layer's inputs, whose peaks `is_safe` needs."""
        return ()

    def is_safe(self, layer: Layer, calibration: Calibration) -> bool:
        """Checks whether what the samples showed of the layer's activations allows the form."""
        return True

    def own_ranges(self, layer: Layer, calibration: Calibration) -> dict[Value, Range]:
        """Returns ranges for the `watched` tensors, which the form then finds in `LayerEdit.ranges`."""
        return {}

    def changes_time(self, layer: Layer) -> bool:
        """False spares timing the layer in this form."""
        return True

    def rounded_input(self, rows: Array, range: Range | None) -> Array:
        """Returns what the layer would see of inputs with the shape (samples, rows, channels)."""
        return rows

    def weight(self, edit: LayerEdit) -> Value:
        """Adds the nodes that give the weight as float32, in its own shape."""
        raise NotImplementedError

    def product(self, edit: LayerEdit, x: Value) -> Value | None:
        """Adds the nodes that multiply `x` by the weight. With None, the layer's own node reads the `weight`."""
        return None

    def rows(self, edit: LayerEdit, indices: Value) -> Value | None:
        """Adds the nodes that give some rows of a table as float32. With None, the Gather reads the `weight`."""
        return None

    def build(self, edit: LayerEdit) -> None:
        """Connects each of the weight's readers to the one stored copy."""
        rewrite, dtype = edit.rewrite, edit.layer.tensor.dtype
        for use, node in edit.readers():
            if use.role == "product" and (product := self.product(edit, node.inputs[0])):
                rewrite.replace(node, [_rest_of_gemm(edit, node, product)])
            elif use.role == "lookup" and (rows := self.rows(edit, node.inputs[1])):
                rewrite.replace(node, [cast_to(rewrite, edit.in_plain_basis(rows), dtype)])
            elif use.role == "lookup" and edit.basis:
                raise IllegalRewriteError("the whole table would have to be restored")
            else:
                weight = cast_to(rewrite, self.weight(edit), dtype)
                rewrite.set_input(node, use.port, edit.transposed(weight) if use.is_transposed else weight)


class Choice(NamedTuple):
    """What is done to one layer."""

    form: Form
    basis: Basis | None = None
    """How its input and its weights are changed before they are rounded."""


def _rest_of_gemm(edit: LayerEdit, node: Node, product: Value) -> Value:
    added = node.input(2)
    alpha, beta = (np.array(node.attrs.get(name, 1), "float32") for name in ("alpha", "beta"))
    if alpha != 1:
        product = edit.op("Mul", product, alpha)
    if added is not ABSENT and beta != 0:
        product = edit.op("Add", product, added if beta == 1 else edit.op("Mul", added, beta))
    return product
