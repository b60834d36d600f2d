"""Unit tests of `kinemol.inference.sampling`."""
