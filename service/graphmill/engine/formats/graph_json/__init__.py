"""Graph JSON in and out. GE and TensorFlow files are turned into the same records, so one builder checks them all."""
