"""Inputs to run a model on: uploaded samples and generated ones."""
