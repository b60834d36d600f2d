"""Unit tests of `kinemol.inference`."""
