"""What every section of the report has in common."""

from pydantic import BaseModel, ConfigDict


class ReportModel(BaseModel):
    """Unknown fields are ignored, so that an older client can read a newer server's report."""

    model_config = ConfigDict(use_attribute_docstrings=True)
