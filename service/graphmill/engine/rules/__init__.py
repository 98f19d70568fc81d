"""The built-in rules, with a folder for each phase."""
