"""Changes a model's inputs and outputs as the spec asks."""
