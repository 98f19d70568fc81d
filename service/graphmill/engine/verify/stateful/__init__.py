"""Verifies graphs with variables and control edges by running them in a small interpreter."""
