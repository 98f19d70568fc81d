"""Rules that replace what a target lacks with what it has."""

ORDER: tuple[str, ...] = ()
