"""Training the Cα force field."""
