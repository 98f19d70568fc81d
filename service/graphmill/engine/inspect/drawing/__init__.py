"""Pictures of a graph. A large one is folded into nested views, so that no single layout is large."""
