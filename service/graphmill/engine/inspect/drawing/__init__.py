"""Lays out a graph for drawing. A large graph is split into nested views, so that each layout stays small."""
