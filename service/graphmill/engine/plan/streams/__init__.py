"""Plans which stream each task runs on, in which order, and which events it waits for."""
