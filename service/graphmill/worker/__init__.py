"""Takes jobs from the queue and runs each in a child process.

This module imports nothing, so that the child process starts quickly.
"""
