"""How far a lossy model's outputs are from the original's, and whether that keeps a budget."""
