"""Stores and computes layers with fewer bits, within a budget of accuracy. `search` has the overview."""
