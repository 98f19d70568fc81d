"""The machinery that applies rules to a graph."""
