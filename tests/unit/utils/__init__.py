"""Unit tests of `kinemol.utils`."""
