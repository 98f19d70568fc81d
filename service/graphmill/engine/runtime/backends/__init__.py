"""A file for each built-in runtime. The file has the runtime's name, and gives its class as `RUNTIME`."""
