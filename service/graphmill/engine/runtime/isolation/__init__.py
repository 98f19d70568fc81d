"""Runs work that may crash, hang or exhaust memory in a subprocess, where it can be stopped."""
