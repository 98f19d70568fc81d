"""Describes a graph for queries and for the dashboard."""
