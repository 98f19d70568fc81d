"""What the engine knows about each op."""
