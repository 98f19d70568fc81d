"""Optimize, verify, partition and schedule computation graphs."""
