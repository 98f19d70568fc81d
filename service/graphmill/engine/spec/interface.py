"""The keys of the spec that choose a model's inputs and outputs."""

from typing import Annotated, Any

from pydantic import (
    BeforeValidator,
    Field,
    JsonValue,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
)
from pydantic_core import PydanticCustomError, ValidationError

from graphmill.engine.spec.base import SpecModel


def _expecting(what: str) -> WrapValidator:
    """Gives a union one error message, where pydantic would give one for each alternative."""

    def validate(value: object, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(value)
        except ValidationError:
            raise PydanticCustomError("dim", "Input should be {what}", {"what": what}) from None

    return WrapValidator(validate)


def _not_bool(value: object) -> object:
    """Keeps `true` from being read as the number 1."""
    return None if isinstance(value, bool) else value


Size = Annotated[int, Field(ge=0, lt=2**63)]
Name = Annotated[str, Field(min_length=1)]
DimName = Annotated[str, Field(pattern=r"[^\s\d.+-]")]
DimChoice = Annotated[Size | DimName | None, _expecting("a whole number from 0, a name, or null to keep the dim")]
Batch = Annotated[
    Annotated[int, Field(ge=1, lt=2**31)] | DimName, BeforeValidator(_not_bool), _expecting("a name or a number from 1")
]


class InterfaceSpec(SpecModel):
    """The inputs and outputs of the result."""

    rename: dict[str, Name] = {}
    """New names for inputs and outputs, by their old names."""
    input_shapes: dict[str, list[DimChoice]] = {}
    """The shapes of these inputs in the result. A number pins a dim, a string names it, and null keeps it."""
    dims: dict[str, Size] = {}
    """Pins the dims with these names, in every input."""
    constants: dict[str, JsonValue] = {}
    """Fixed values for these inputs, which are then inputs no more. Give one value for all elements, or lists."""
    sample_shapes: dict[str, list[Size]] = {}
    """The input shapes at which to verify, estimate costs and plan memory. The result stays dynamic."""
    inputs: Annotated[list[str], Field(min_length=1)] | None = None
    """Makes these tensors inputs, and removes what only they needed."""
    outputs: Annotated[list[str], Field(min_length=1)] | None = None
    """Makes these tensors the outputs, and removes what they do not need."""
    rebatch: Batch | None = None
    """Turns the static first dim of the inputs into a dynamic dim with this name, or into this number."""
    io_types: dict[str, Name] = {}
    """New element types for inputs and outputs, such as `int32` or `float16`."""

    @field_validator("input_shapes", "sample_shapes", "io_types")
    @classmethod
    def _by_new_names(cls, given: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        """A renamed tensor may be given by either name. From here on it has its new one."""
        rename = info.data.get("rename", {})
        return {name if name in rename.values() else rename.get(name, name): item for name, item in given.items()}

    def old_name(self, name: str) -> str:
        """Returns the name that an input or output of the result had in the original."""
        return next((old for old, new in self.rename.items() if new == name), name)

    @property
    def adapts_interface(self) -> bool:
        """Whether the result takes or returns tensors that must be converted before they suit the original."""
        return bool(self.rename or self.constants or self.inputs or self.rebatch or self.io_types)

    @property
    def changes_interface(self) -> bool:
        return bool(self.adapts_interface or self.input_shapes or self.dims or self.outputs)
