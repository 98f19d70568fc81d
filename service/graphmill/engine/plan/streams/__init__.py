"""Streams, events and memory. Planners take a frozen DAG and return plain data; applying it is a separate step."""
