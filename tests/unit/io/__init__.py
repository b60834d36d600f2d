"""Unit tests of `kinemol.io`."""
