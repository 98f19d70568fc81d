"""An index stores a graph's structure without its weights, and answers queries about it.

Only `from_model` loads a model library, so the API process can import the other modules.
"""
