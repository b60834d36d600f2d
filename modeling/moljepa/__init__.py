"""The latent world model."""
