"""The rows of the op table, in one file for each family of domains."""
