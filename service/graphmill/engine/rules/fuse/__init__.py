"""Rules that replace several nodes with one larger op."""

ORDER = ("normalizations", "activations", "rotary", "lookups", "weights", "products", "padding", "scaling", "attention")
"""The order in which the modules' rules are tried on a node: whole patterns come before the rules that move factors."""
