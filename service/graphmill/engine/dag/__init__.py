"""Algorithms on directed acyclic graphs whose nodes are numbers. Importing them loads no model library."""
