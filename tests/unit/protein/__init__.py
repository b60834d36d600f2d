"""Unit tests of `kinemol.protein`."""
