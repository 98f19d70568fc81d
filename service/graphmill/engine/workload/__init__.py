"""What a job feeds its models: the user's samples, and generated inputs."""
