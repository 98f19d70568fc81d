"""Conversions of a node from one version of its op to the version before. Importing the package declares them all."""

from graphmill.engine.rules.opsets.downgrades import (  # noqa: F401
    arithmetic,
    axes,
    classical_ml,
    containers,
    layers,
    layouts,
    operands,
    quantization,
    sampling,
)
