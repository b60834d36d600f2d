"""Unit tests of `kinemol.modeling`."""
