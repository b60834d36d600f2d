"""Langevin dynamics with a CGSchNet."""
