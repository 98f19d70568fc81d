"""The `verify` section."""

from graphmill.engine.spec.base import SpecModel


class VerifySpec(SpecModel):
    """How the result is compared with the original."""
