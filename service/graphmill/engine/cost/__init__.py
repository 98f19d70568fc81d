"""Estimates and measures how long nodes take."""
