"""Rules that remove work or make it cheaper."""

ORDER = (
    *("runtime_fusions", "control_flow", "no_ops", "cleanup", "folding", "shape_operands", "shape_sharing", "views"),
    *("algebra", "reductions", "concats", "slices", "transposes", "layouts", "sequences", "broadcasts"),
)
"""The order in which the modules' rules are tried on a node: those that remove it outright come first."""
