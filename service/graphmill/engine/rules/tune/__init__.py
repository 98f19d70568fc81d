"""Rules that choose between equal forms by what a runtime's kernels do well. They may add nodes."""

ORDER = ("early_cuts", "convolutions", "winograd")
"""The order in which the modules' rules are tried on a node."""
