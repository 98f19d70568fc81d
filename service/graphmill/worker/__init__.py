"""Takes jobs from the queue and runs each in a child process. Importing this loads nothing, for the child's sake."""
