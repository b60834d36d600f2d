"""One job on many inputs."""
