"""The HTTP API, a module per resource. It never parses a model."""
