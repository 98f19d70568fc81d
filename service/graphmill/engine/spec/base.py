"""What every section of the spec has in common."""

from pydantic import BaseModel, ConfigDict

from graphmill.docstrings import describe_fields


class SpecModel(BaseModel):
    """An unknown key is an error, because a misspelt option must never be ignored."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, json_schema_extra=describe_fields)
