"""Cuts a graph into parts that run one after another.

The planner groups the tasks into units that must not be cut, and gives each unit a kind, such as an engine or a
pipeline stage. It then groups units of the same kind into clusters, and each cluster becomes one part. Planning does
not change the graph.
"""
