"""What every section of the report has in common."""

from pydantic import BaseModel, ConfigDict

from graphmill.docstrings import describe_fields


class ReportModel(BaseModel):
    """Unknown fields are ignored, so that an older client can read a newer server's report."""

    # A job fills few sections, so each builds its validator when it is first used.
    model_config = ConfigDict(json_schema_extra=describe_fields, defer_build=True)
