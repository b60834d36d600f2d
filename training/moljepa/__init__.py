"""Training the latent world model."""
