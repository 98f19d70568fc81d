"""Rules for graphs with variables and control edges: graph JSON, GE and TensorFlow."""
