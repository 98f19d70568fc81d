"""Converts a float32 model to float16, except where measured ranges show that float16 would not hold it."""
