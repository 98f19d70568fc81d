"""Files and a spec in, files and a report out. Nothing here knows of HTTP, queues or databases."""
