"""The Cα force field."""
