"""Rules that replace several nodes with one larger op."""
