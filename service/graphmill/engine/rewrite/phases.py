"""The phases in which rules run."""

from enum import IntEnum


class Phase(IntEnum):
    """Each phase goes over the whole graph before the next one starts.

    The rules of earlier phases keep running, to tidy up after the later ones, but they may not undo their work.
    """

    SIMPLIFY = 0
    """Removes work, and brings the graph into the forms that fusions look for."""
    FUSE = 1
    """Merges several nodes into one."""
    LOWER = 2
    """Replaces what the target lacks with what it has."""
