"""What a device or a runtime takes. The rewriter, the partitioner and the report all ask `Target`."""

from graphmill.engine.targets.target import Cause, Obstacle, Target

__all__ = ["Cause", "Obstacle", "Target"]
