"""Checks plans against the graph. These checkers share no algorithm with the planners."""
