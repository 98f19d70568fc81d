"""Compiles, runs and times models. No runtime's library is imported until a job needs it."""
