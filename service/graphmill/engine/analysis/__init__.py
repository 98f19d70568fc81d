"""Analyses that prove facts about the values of a model, for any rule to use."""
