"""A job on a folder of models, such as optimum exports."""
