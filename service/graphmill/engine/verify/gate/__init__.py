"""Checks a result against a baseline, for a release."""
