"""Rules for graphs with variables and control edges: graph JSON, GE and TensorFlow."""

ORDER = ("pruning", "bypass", "control_edges", "assigns", "merging", "inplace")
"""The order in which the modules' passes run. Buffers are shared last, once no more nodes can be removed."""
