"""A graph's structure without its weights, for answering questions about it.

Only `build` loads a model library, so the API can use the rest.
"""
