"""Planners for partitions, streams and memory. They return plain data and leave the graph as it is."""
